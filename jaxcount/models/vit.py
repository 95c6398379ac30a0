"""DINOv2 ViT-S with registers (Oquab et al., 2023; Darcet et al., 2023), frozen, with low-rank adapters."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxcount.models.layers import NO_PADDING, PRETRAINED, PaddingMask
from jaxcount.ops.array_types import Features
from jaxcount.ops.dispatch import ComputeConfig
from jaxcount.runtime.devices import get_float32_matmul_precision

REPOSITORY = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
PATCH_SIZE = 16
WIDTH = 384
# Attention spans a square window of this many patches a side, which is the size of a training crop.
WINDOW = 24

_MIN_WINDOW_OVERLAP = 4
_SOURCE_PATCH_SIZE = 14
_SOURCE_GRID = 37
_DEPTH = 12
# The tokens after each of this many equal runs of blocks are returned: blocks 5 and 11.
_OUTPUT_COUNT = 2
_HEAD_COUNT = 6
_LAYER_NORM_EPSILON = 1e-6
# Each dense layer's name in timm, input width and output width.
_DENSE_LAYERS = {
    "qkv": ("attn.qkv", WIDTH, 3 * WIDTH),
    "projection": ("attn.proj", WIDTH, WIDTH),
    "fc1": ("mlp.fc1", WIDTH, 4 * WIDTH),
    "fc2": ("mlp.fc2", 4 * WIDTH, WIDTH),
}

type Params = dict[str, Any]
type Tokens = Float[Array, "images tokens width"]


class VisionTransformer(nn.Module):
    """Maps normalised images to the concatenated tokens of blocks 5 and 11, at stride `PATCH_SIZE`.

    The frozen weights are read from the collection `PRETRAINED`. With `adapter_rank` above 0, each dense kernel is
    `W + down @ up` (LoRA; Hu et al., 2021), and `down` and `up` are the only parameters.
    """

    adapter_rank: int = 0
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, images: Features, mask: PaddingMask = NO_PADDING) -> Features:
        updates = {name: self._compute_kernel_update(name) for name in _DENSE_LAYERS if self.adapter_rank}
        patches = _extract_patches(images)
        if self.is_initializing():
            return jnp.zeros((*patches.shape[:3], _OUTPUT_COUNT * WIDTH))
        params = dict(self.get_variable(PRETRAINED, "weights"))
        for name, update in updates.items():
            params[f"blocks/{name}/kernel"] += update
        dtype = self.compute.dtype
        params = {name: value.astype(dtype) if name.endswith("kernel") else value for name, value in params.items()}
        if mask.valid_size is None and max(patches.shape[1:3]) <= WINDOW:
            return _encode_window(params, patches, None, self.compute)
        return _encode_windows(params, patches, mask, self.compute)

    def _compute_kernel_update(self, name: str) -> Array:
        _, input_width, output_width = _DENSE_LAYERS[name]
        down_initializer = nn.initializers.normal(input_width**-0.5)
        down = self.param(f"{name}_down_kernel", down_initializer, (_DEPTH, input_width, self.adapter_rank))
        up = self.param(f"{name}_up_kernel", nn.initializers.zeros, (_DEPTH, self.adapter_rank, output_width))
        return jnp.matmul(down, up, precision=get_float32_matmul_precision())


def _extract_patches(images: Features) -> Features:
    image_count, height, width, channel_count = images.shape
    rows = height // PATCH_SIZE
    columns = width // PATCH_SIZE
    patches = images.reshape(image_count, rows, PATCH_SIZE, columns, PATCH_SIZE, channel_count)
    return patches.swapaxes(2, 3).reshape(image_count, rows, columns, -1)


def _count_windows(length: Any) -> Any:
    """Return the number of windows along an axis of `length` patches. A Python integer gives a Python integer."""
    return (length - _MIN_WINDOW_OVERLAP - 1) // (WINDOW - _MIN_WINDOW_OVERLAP) + 1 + (length <= _MIN_WINDOW_OVERLAP)


def _locate_window(index: Array, length: Any, side: int) -> tuple[Array, Bool[Array, " side"], Bool[Array, " side"]]:
    """Return a window's start along one axis, its positions inside the image, and those that it overwrites.

    Windows are evenly spaced, and each overwrites the far half of its overlap with the previous one.
    """
    last_start = jnp.maximum(length - WINDOW, 0)
    gap_count = jnp.maximum(_count_windows(length) - 1, 1)
    start = index * last_start // gap_count
    previous_stop = (index - 1) * last_start // gap_count + WINDOW
    positions = start + jnp.arange(side)
    return start, positions < length, (index == 0) | (positions >= (start + previous_stop) // 2)


def _encode_windows(params: Params, patches: Features, mask: PaddingMask, compute: ComputeConfig) -> Features:
    """Encode overlapping windows in turn. Their positions depend on the image's size, not on its padding."""
    image_count, rows, columns, _ = patches.shape
    window_shape = image_count, min(WINDOW, rows), min(WINDOW, columns)
    if mask.valid_size is not None:
        rows, columns = (mask.valid_size + PATCH_SIZE - 1) // PATCH_SIZE
    windows_per_row = _count_windows(columns)

    def encode_next_window(index: Array, tokens: Features) -> Features:
        top, valid_rows, written_rows = _locate_window(index // windows_per_row, rows, window_shape[1])
        left, valid_columns, written_columns = _locate_window(index % windows_per_row, columns, window_shape[2])
        origin = 0, top, left, 0
        window = lax.dynamic_slice(patches, origin, (*window_shape, patches.shape[3]))
        key_mask = None if mask.valid_size is None else jnp.outer(valid_rows, valid_columns)
        encoded = _encode_window(params, window, key_mask, compute)
        previous = lax.dynamic_slice(tokens, origin, encoded.shape)
        write_mask = jnp.outer(written_rows, written_columns)[None, :, :, None]
        return lax.dynamic_update_slice(tokens, jnp.where(write_mask, encoded, previous), origin)

    tokens = jnp.zeros_like(patches, shape=(*patches.shape[:3], _OUTPUT_COUNT * WIDTH))
    return lax.fori_loop(0, _count_windows(rows) * windows_per_row, encode_next_window, tokens)


def _encode_window(
    params: Params, patches: Features, key_mask: Bool[Array, "rows columns"] | None, compute: ComputeConfig
) -> Features:
    image_count, rows, columns, _ = patches.shape
    embedded = _apply_dense(params, "patch", patches.reshape(image_count, rows * columns, -1))
    embedded += params["position"][:rows, :columns].reshape(1, -1, WIDTH)
    registers = jnp.broadcast_to(params["registers"], (image_count, *params["registers"].shape))
    tokens = jnp.concatenate([embedded, registers], axis=1)
    if key_mask is not None:
        key_mask = jnp.pad(key_mask.ravel(), (0, registers.shape[1]), constant_values=True)[None, None, None]

    outputs = []
    run_length = _DEPTH // _OUTPUT_COUNT
    for first in range(0, _DEPTH, run_length):
        blocks = {
            name.removeprefix("blocks/"): value[first : first + run_length]
            for name, value in params.items()
            if name.startswith("blocks/")
        }
        tokens, _ = lax.scan(lambda x, block: (_apply_block(block, x, key_mask, compute), None), tokens, blocks)
        outputs.append(_standardize(tokens[:, : rows * columns]))
    return jnp.concatenate(outputs, axis=-1).reshape(image_count, rows, columns, -1)


def _apply_block(params: Params, tokens: Tokens, key_mask: Array | None, compute: ComputeConfig) -> Tokens:
    """One pre-norm block. The residual stream stays float32."""
    qkv = _apply_dense(params, "qkv", _apply_layer_norm(params, "norm1", tokens))
    query, key, value = jnp.unstack(qkv.reshape(*tokens.shape[:2], 3, _HEAD_COUNT, -1), axis=2)
    attended = compute.apply_attention(query, key, value, key_mask).reshape(tokens.shape)
    tokens += _apply_dense(params, "projection", attended) * params["scale1"][None, None]
    hidden = _apply_dense(params, "fc1", _apply_layer_norm(params, "norm2", tokens))
    return tokens + _apply_dense(params, "fc2", jax.nn.gelu(hidden, approximate=False)) * params["scale2"][None, None]


def _apply_dense(params: Params, name: str, tokens: Tokens) -> Tokens:
    kernel = params[f"{name}/kernel"]
    precision = get_float32_matmul_precision() if kernel.dtype == jnp.float32 else None
    product = jnp.matmul(tokens.astype(kernel.dtype), kernel[None], precision=precision)
    return product + params[f"{name}/bias"].astype(kernel.dtype)[None, None]


def _standardize(tokens: Tokens) -> Tokens:
    return jax.nn.standardize(tokens, epsilon=_LAYER_NORM_EPSILON)


def _apply_layer_norm(params: Params, name: str, tokens: Tokens) -> Tokens:
    return _standardize(tokens) * params[f"{name}/scale"][None, None] + params[f"{name}/bias"][None, None]


def _compute_resize_matrix(old_length: int, new_length: int) -> Float[np.ndarray, "new old"]:
    """Return Pillow's antialiased bicubic resize along one axis, as a matrix."""
    from PIL import Image

    identity = Image.fromarray(np.eye(old_length, dtype=np.float32))
    return np.asarray(identity.resize((old_length, new_length), Image.Resampling.BICUBIC))


def convert_weights(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert timm's tensors to the weights that `VisionTransformer` reads.

    A resize from 16 to 14 pixels is folded into the patch embedding, so that tokens align with stride-16 features.
    The position embedding is resized to one window, and each block's weights are stacked along a leading axis.

    Args:
        tensors: The checkpoint of `REPOSITORY`.

    Returns:
        The variable "weights" of the collection `PRETRAINED`.
    """
    patch_resize = _compute_resize_matrix(PATCH_SIZE, _SOURCE_PATCH_SIZE)
    patch_kernel = patch_resize.T @ tensors["patch_embed.proj.weight"] @ patch_resize
    grid_resize = _compute_resize_matrix(_SOURCE_GRID, WINDOW)
    position = grid_resize @ tensors["pos_embed"][0].T.reshape(WIDTH, _SOURCE_GRID, _SOURCE_GRID) @ grid_resize.T

    def stack_blocks(name: str) -> np.ndarray:
        return np.stack([tensors[f"blocks.{index}.{name}"].T for index in range(_DEPTH)])

    weights = {
        "patch/kernel": patch_kernel.transpose(2, 3, 1, 0).reshape(-1, WIDTH),
        "patch/bias": tensors["patch_embed.proj.bias"],
        "position": position.transpose(1, 2, 0),
        "registers": np.concatenate([tensors["cls_token"][0], tensors["reg_token"][0]]),
    }
    for name, (source, _, _) in _DENSE_LAYERS.items():
        weights[f"blocks/{name}/kernel"] = stack_blocks(f"{source}.weight")
        weights[f"blocks/{name}/bias"] = stack_blocks(f"{source}.bias")
    for index in (1, 2):
        weights[f"blocks/norm{index}/scale"] = stack_blocks(f"norm{index}.weight")
        weights[f"blocks/norm{index}/bias"] = stack_blocks(f"norm{index}.bias")
        weights[f"blocks/scale{index}"] = stack_blocks(f"ls{index}.gamma")
    return weights
