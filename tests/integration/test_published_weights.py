"""Checkpoints that PyTorch wrote, loaded through `Counter.load`."""

import os

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from jaxcount import Counter, InputError
from tests.support.helpers import assert_close, make_random_image

POOL = None
parametrize_torch_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def build_sequential(input_channels, widths, dilation):
    layers = []
    for width in widths:
        if width is POOL:
            layers.append(nn.MaxPool2d(2))
        else:
            layers += [nn.Conv2d(input_channels, width, 3, 1, dilation, dilation), nn.ReLU()]
            input_channels = width
    return nn.Sequential(*layers)


@pytest.fixture(scope="module")
def csrnet():
    torch.manual_seed(0)
    frontend = build_sequential(3, [64, 64, POOL, 128, 128, POOL, 256, 256, 256, POOL, 512, 512, 512], 1)
    backend = build_sequential(512, [512, 512, 512, 256, 128, 64], 2)
    network = nn.ModuleDict({"frontend": frontend, "backend": backend, "output_layer": nn.Conv2d(64, 1, 1)})
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    nn.init.constant_(network["output_layer"].bias, 5)
    return network


def save_legacy_checkpoint(network, path):
    checkpoint = {
        "epoch": 3,
        "best": np.float64(68.2),
        "state_dict": network.state_dict(),
        "optimizer": {"step": torch.ones(1)},
    }
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)


# Each format's output scale, and its writer.
CHECKPOINT_FORMATS = {
    "state_dict": (1, lambda network, path: torch.save(network.state_dict(), path)),
    "parameters": (1, lambda network, path: torch.save({"model": dict(network.named_parameters())}, path)),
    "legacy": (1, save_legacy_checkpoint),
    "safetensors": (1, lambda network, path: safetensors.torch.save_file(network.state_dict(prefix="module."), path)),
    "c3": (100, lambda network, path: torch.save(network.state_dict(prefix="CCN."), path)),
    "c3_data_parallel": (100, lambda network, path: torch.save(network.state_dict(prefix="CCN.module."), path)),
}


@pytest.mark.parametrize("checkpoint_format", CHECKPOINT_FORMATS)
def test_csrnet_matches_pytorch(csrnet, checkpoint_format, tmp_path):
    output_scale, save_checkpoint = CHECKPOINT_FORMATS[checkpoint_format]
    save_checkpoint(csrnet, tmp_path / "weights.pth.tar")
    image = make_random_image((61, 83))
    x = torch.tensor((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 0, 1)
    with torch.inference_mode():
        expected = nn.Sequential(*csrnet.values())(x)[0].numpy() / output_scale

    estimate = Counter.load(tmp_path / "weights.pth.tar", precision="float32").count(image)

    assert_close(estimate.density[:7, :10], expected)
    assert estimate.count == pytest.approx(expected.sum(), rel=1e-4)


def test_another_architecture_is_rejected_with_its_differences(csrnet, tmp_path):
    tensors = csrnet.state_dict() | {"backend.0.weight": torch.zeros(512, 1024, 3, 3), "context.weight": torch.ones(1)}
    del tensors["output_layer.bias"]
    torch.save(tensors, tmp_path / "can.pth")

    with pytest.raises(InputError, match=r"can.pth.*lacks output_layer.bias.*context.weight.*\(512, 1024, 3, 3\)"):
        Counter.load(tmp_path / "can.pth")


@parametrize_torch_formats
def test_pickled_code_is_not_executed(tmp_path, is_zip):
    marker_path = tmp_path / "executed"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    torch.save({"state_dict": FileCreator()}, tmp_path / "code.pth", _use_new_zipfile_serialization=is_zip)

    with pytest.raises(InputError, match=r"code\.pth"):
        Counter.load(tmp_path / "code.pth")
    assert not marker_path.exists()


@parametrize_torch_formats
@pytest.mark.parametrize("byte_count", [0, 40, 100_000])
def test_truncated_file_is_rejected_with_its_name(csrnet, tmp_path, is_zip, byte_count):
    path = tmp_path / "truncated.pth"
    torch.save(csrnet.state_dict(), path, _use_new_zipfile_serialization=is_zip)
    os.truncate(path, byte_count)

    with pytest.raises(InputError, match=r"truncated\.pth"):
        Counter.load(path)


def run_mcnn_in_torch(weights_file, image):
    def apply_layer(name, x):
        weight = torch.tensor(weights_file[f"DME.{name}.conv.weight"][()])
        bias = torch.tensor(weights_file[f"DME.{name}.conv.bias"][()])
        return torch.conv2d(x, weight, bias, padding="same").relu()

    column_outputs = []
    for branch in (1, 2, 3):
        x = torch.tensor(np.asarray(image.convert("L"), np.float32))[None]
        for layer_index in (0, 2, 4, 5):
            x = apply_layer(f"branch{branch}.{layer_index}", x)
            if layer_index < 4:
                x = torch.max_pool2d(x, 2)
        column_outputs.append(x)
    return apply_layer("fuse.0", torch.cat(column_outputs))[0].numpy()


def test_mcnn_matches_pytorch_on_its_published_weights(real_data):
    path = next((real_data / "weights").glob("mcnn*.h5"))
    image = Image.open(real_data / "shanghaitech/part_B_final/test_data/images/IMG_4.jpg")
    with h5py.File(path) as weights_file:
        expected = run_mcnn_in_torch(weights_file, image)

    estimate = Counter.load(path, precision="float32").count(image)

    assert_close(estimate.density, expected)
    assert estimate.count == pytest.approx(64.3, abs=0.05)
