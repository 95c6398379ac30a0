"""Few-shot calibration: fits the correction that `jaxcount.inference` applies to a camera's density maps."""
