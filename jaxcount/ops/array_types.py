"""Array types that the implementations share. Feature maps are NHWC, and kernels are HWIO."""

from collections.abc import Callable

from jaxtyping import Array, Float

type Features = Float[Array, "images rows columns channels"]
type Kernel = Float[Array, "height width input_channels output_channels"]
# An elementwise function of a convolution's output and an optional shortcut, which a backend may fuse.
type Epilogue = Callable[[Features, Features | None], Features]

CONVOLUTION_LAYOUT = ("NHWC", "HWIO", "NHWC")


def return_output(output: Features, _shortcut: Features | None) -> Features:
    """The identity `Epilogue`."""
    return output
