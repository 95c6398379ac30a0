"""Networks as device-independent Flax modules, and the files that store their weights."""
