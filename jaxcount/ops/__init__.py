"""Convolution, bias, pooling and attention operations, and the selection of their implementation."""
