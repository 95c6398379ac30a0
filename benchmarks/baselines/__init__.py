"""The PyTorch and NumPy implementations that the benchmarks and tests compare against."""
