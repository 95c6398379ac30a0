"""Inference: applies a model and a camera's calibration to images. `pipeline.py` runs the stages in order."""
