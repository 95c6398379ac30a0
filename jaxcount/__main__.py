"""`python -m jaxcount`."""

from jaxcount.cli import process

if __name__ == "__main__":
    process()
