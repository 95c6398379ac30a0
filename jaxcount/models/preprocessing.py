"""Input normalisation, which training and inference share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcount.ops.array_types import Features

type Images = Float[Array, "images height width 3"]

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STANDARD_DEVIATION = (0.229, 0.224, 0.225)
# The ITU-R BT.601 weights of red, green and blue.
LUMA = (0.299, 0.587, 0.114)


def preprocess_images(images: Images, pixels: str) -> Features:
    """Convert RGB images to a network's input.

    Args:
        images: RGB values from 0 to 255.
        pixels: The value of `network.pixels`.

    Returns:
        `(images / 255 - mean) / deviation` for "imagenet", or one channel of `round(luma)` for "grey", in float32.
    """
    images = images.astype(jnp.float32)
    if pixels == "grey":
        luma = (images * jnp.array([[[LUMA]]])).sum(axis=-1, keepdims=True)
        # Rounding has no gradient, so the second term, whose value is 0, passes that of `luma` straight through.
        return jnp.floor(luma + 0.5) + (luma - jax.lax.stop_gradient(luma))
    mean = jnp.array([[[_IMAGENET_MEAN]]])
    standard_deviation = jnp.array([[[_IMAGENET_STANDARD_DEVIATION]]])
    return (images - 255 * mean) * (1 / (255 * standard_deviation))
