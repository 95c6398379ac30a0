"""Cameras, their annotations and ground-truth density maps. This package does not import JAX."""
