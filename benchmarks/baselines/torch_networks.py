"""The same networks in PyTorch: the benchmarks' baseline, and the tests' independent implementation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from jaxcount.config.schema import NetworkConfig

OUTPUT_ACTIVATIONS = {
    "abs": torch.abs,
    "relu": torch.relu,
    "linear": torch.positive,
    "softplus": lambda x: functional.softplus(4 * x - 6),
}
_STRIDED_LAYER_SUFFIXES = ("stem", "shortcut", "stage2_0/conv1", "stage3_0/conv1")


class TorchNetwork(nn.Module):
    """Runs jaxcount's parameters. Two streams are computed as published: `decoder([F1, F1 - F2])`."""

    def __init__(self, config: "NetworkConfig", params: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleDict()
        fusion_kernels = [params[path] for path in ("entry_kernel", "entry_difference") if path in params]
        self._add_layer("fusion", np.concatenate(fusion_kernels, axis=2), params["entry_bias"])
        for path, kernel in params.items():
            name, _, param_name = path.rpartition("/")
            if param_name == "kernel" and not name.startswith(("head", "decoder/size")):
                self._add_layer(name, kernel * params.get(f"{name}/gain", 1), params[f"{name}/bias"])
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("standard_deviation", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, images: Tensor, reference_features: Tensor | None = None) -> Tensor:
        return self.decode_features(self.encode_images(images), reference_features)

    def encode_images(self, images: Tensor) -> Tensor:
        """Map uint8 NHWC `images` to NCHW features."""
        x = (images.permute(0, 3, 1, 2) - self.mean) / self.standard_deviation
        encoders = {"csrnet": self._apply_vgg, "light": self._apply_resnet, "mmcnn": self._apply_columns}
        return encoders[self.config.backbone](x)

    def decode_features(self, features: Tensor, reference_features: Tensor | None) -> Tensor:
        """Map `features` to density maps. Without `reference_features`, the difference stream is zero."""
        if self.config.streams == 2:
            difference = features - (features if reference_features is None else reference_features)
            features = torch.cat([features, difference], 1)
        x = self.layers["fusion"](features)
        for name, layer in self.layers.items():
            if name.startswith("decoder"):
                x = layer(x.relu_())
        return OUTPUT_ACTIVATIONS[self.config.output](x.float()[:, 0]) / self.config.output_scale

    def _add_layer(self, name: str, kernel: np.ndarray, bias: np.ndarray) -> None:
        if kernel.ndim == 2:
            kernel = kernel[None, None]
        size, _, input_channels, output_channels = kernel.shape
        stride = 2 if name.endswith(_STRIDED_LAYER_SUFFIXES) else 1
        dilation = 2 if self.config.backbone == "csrnet" and not name.startswith("encoder") else 1
        layer = nn.Conv2d(input_channels, output_channels, size, stride, size // 2 * dilation, dilation)
        layer.load_state_dict({"weight": torch.tensor(kernel).permute(3, 2, 0, 1), "bias": torch.tensor(bias)})
        self.layers[name] = layer

    def _apply_vgg(self, x: Tensor) -> Tensor:
        for index in range(10):
            if index in (2, 4, 7):
                x = functional.max_pool2d(x, 2, ceil_mode=True)
            x = self.layers[f"encoder/conv{index}"](x).relu_()
        return x

    def _apply_resnet(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.layers["encoder/resnet/stem"](x).relu_(), 3, 2, 1)
        stage_outputs = {}
        for stage in (1, 2, 3):
            for block in (0, 1):
                x = self._apply_residual_block(x, f"encoder/resnet/stage{stage}_{block}")
            stage_outputs[stage] = x
        fine = self.layers["encoder/fine"](stage_outputs[2])
        coarse = functional.interpolate(self.layers["encoder/coarse"](stage_outputs[3]), scale_factor=2)
        return fine.add_(coarse[..., : fine.shape[2], : fine.shape[3]]).relu_()

    def _apply_residual_block(self, x: Tensor, name: str) -> Tensor:
        residual = self.layers[f"{name}/conv2"](self.layers[f"{name}/conv1"](x).relu_())
        shortcut = self.layers[f"{name}/shortcut"](x) if f"{name}/shortcut" in self.layers else x
        return residual.add_(shortcut).relu_()

    def _apply_columns(self, images: Tensor) -> Tensor:
        outputs = []
        for column in self.config.columns:
            x = images
            for index in range(4):
                x = self.layers[f"encoder/{column}/conv{index}"](x)
                if index < 3 or self.config.rectify_columns:
                    x = x.relu_()
                if index < 2:
                    x = functional.max_pool2d(x, 2, ceil_mode=True)
            outputs.append(x)
        return torch.cat(outputs, 1)
