"""`python -m jaxcount.train`."""

from jaxcount.cli import process

if __name__ == "__main__":
    process("train")
