"""The CPU backend: kernels written as the operations that XLA runs fastest on a CPU."""
