"""Third-party CSRNet and MCNN weights, each with the preprocessing that it was trained with."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcount.config.schema import NetworkConfig
from jaxcount.errors import InputError
from jaxcount.models.backbone import Params
from jaxcount.models.csrnet import TORCH_LAYER_INDICES
from jaxcount.models.mmcnn import COLUMNS
from jaxcount.models.registry import get_param_shapes
from jaxcount.models.tensor_files import read_tensors

# These networks were trained with PyTorch's pooling, which drops an odd last row or column.
_CSRNET_CONFIG = NetworkConfig("csrnet", streams=1, output="linear", output_scale=1.0, partial_cells=False)
_MCNN_CONFIG = replace(_CSRNET_CONFIG, backbone="mmcnn", merge=1, rectify_columns=True, pixels="grey", output="relu")
# The C-3 Framework, whose tensor names contain "CCN.", multiplies its density maps by this.
_C3_OUTPUT_SCALE = 100.0
_WRAPPER_PREFIX = re.compile(r"^((CCN|DME|module)\.)+")
_MAX_LISTED_TENSORS = 2

# The prefix of each PyTorch layer's parameter paths.
_CSRNET_LAYERS = {
    **{f"frontend.{torch_index}": f"encoder/conv{index}/" for index, torch_index in enumerate(TORCH_LAYER_INDICES)},
    "backend.0": "entry_",
    **{f"backend.{2 * index + 2}": f"decoder/conv{index}/" for index in range(5)},
    "output_layer": "decoder/output/",
}
_MCNN_LAYERS = {
    **{
        f"branch{branch}.{torch_index}.conv": f"encoder/{column}/conv{index}/"
        for branch, column in enumerate(COLUMNS, start=1)
        for index, torch_index in enumerate((0, 2, 4, 5))
    },
    "fuse.0.conv": "entry_",
}
_ARCHITECTURES = {"CSRNet": (_CSRNET_CONFIG, _CSRNET_LAYERS), "MCNN": (_MCNN_CONFIG, _MCNN_LAYERS)}


def load_published_model(path: Path) -> tuple[NetworkConfig, Params]:
    """Read a published checkpoint, and identify its architecture from the tensors' names.

    Args:
        path: A PyTorch, safetensors or HDF5 file.

    Returns:
        The network's config, and its parameters by path.

    Raises:
        InputError: If the tensors are not exactly those of CSRNet or MCNN, or are not finite.
    """
    stored_tensors = read_tensors(path)
    tensors = {_WRAPPER_PREFIX.sub("", name): tensor for name, tensor in stored_tensors.items()}
    architecture = max(_ARCHITECTURES, key=lambda name: _count_matching_layers(name, tensors))
    config, layers = _ARCHITECTURES[architecture]
    param_paths = {}
    for layer, prefix in layers.items():
        param_paths[f"{layer}.weight"] = f"{prefix}kernel"
        param_paths[f"{layer}.bias"] = f"{prefix}bias"

    param_shapes = get_param_shapes(config)
    expected_shapes = {name: _get_torch_shape(param_shapes[param_path]) for name, param_path in param_paths.items()}
    mismatches = _describe_mismatches(tensors, expected_shapes)
    if mismatches:
        raise InputError(f"{path}: is neither CSRNet nor MCNN. Against {architecture}, it {'; '.join(mismatches)}")

    params = {}
    for name, param_path in param_paths.items():
        tensor = tensors[name]
        if tensor.ndim == 4:
            tensor = tensor.transpose(2, 3, 1, 0)
        params[param_path] = np.ascontiguousarray(tensor, np.float32).reshape(param_shapes[param_path])
        if not np.isfinite(params[param_path]).all():
            raise InputError(f"{path}: {name} contains values that are not finite")
    if architecture == "CSRNet" and any("CCN." in name for name in stored_tensors):
        config = replace(config, output_scale=_C3_OUTPUT_SCALE)
    return config, params


def _count_matching_layers(architecture: str, tensors: dict[str, np.ndarray]) -> int:
    _, layers = _ARCHITECTURES[architecture]
    return sum(f"{layer}.weight" in tensors for layer in layers)


def _get_torch_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """PyTorch's kernels are OIHW, and a dense layer on a feature map is a 1x1 convolution."""
    if len(shape) == 1:
        return shape
    *spatial_shape, input_channels, output_channels = shape
    return output_channels, input_channels, *(spatial_shape or (1, 1))


def _describe_mismatches(tensors: dict[str, np.ndarray], expected_shapes: dict[str, tuple[int, ...]]) -> list[str]:
    missing = [name for name in expected_shapes if name not in tensors]
    unexpected = [name for name in tensors if name not in expected_shapes]
    misshapen = [
        f"{name} of shape {tensors[name].shape}, not {shape}"
        for name, shape in expected_shapes.items()
        if name in tensors and tensors[name].shape != shape
    ]
    groups = {"lacks": missing, "also has": unexpected, "has": misshapen}
    return [f"{verb} {_abbreviate_list(items)}" for verb, items in groups.items() if items]


def _abbreviate_list(items: list[str]) -> str:
    listed = ", ".join(items[:_MAX_LISTED_TENSORS])
    omitted_count = len(items) - _MAX_LISTED_TENSORS
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
