"""Whole networks against PyTorch, and the training, inference and tiled forms against each other."""

from functools import cache

import jax
import numpy as np
import pytest
import timm
import torch

from benchmarks.baselines.torch_networks import TorchNetwork
from jaxcount.config.schema import NetworkConfig
from jaxcount.inference import tiling
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.csrnet import VGG16
from jaxcount.models.light import ResNet18
from jaxcount.models.registry import build_training_network, get_backbone_spec, load_imagenet_params, make_variables
from jaxcount.ops.dispatch import ComputeConfig
from tests.support.helpers import assert_close, make_random_image
from tests.support.networks import NARROW_CONFIGS, make_counter, make_random_model, parametrize_configs

parametrize_networks = parametrize_configs(NARROW_CONFIGS)
NORMALIZED_IMAGES = np.random.default_rng(0).normal(size=(1, 48, 64, 3)).astype(np.float32)


@cache
def get_training_function(config):
    return jax.jit(build_training_network(config, ComputeConfig()).apply)


def predict_group_maps(config, frames, paired=1):
    variables = make_variables(make_random_model(config).weights)
    density_maps = get_training_function(config)(variables, np.stack(frames)[None], np.full(1, paired, np.float32))
    return np.asarray(density_maps[0])


def make_frames(size, frame_count):
    return [make_random_image(size, seed) for seed in range(frame_count)]


def test_vgg_matches_timm_on_imagenet_weights():
    params = make_variables(load_imagenet_params(NetworkConfig("csrnet")))["params"]["encoder"]
    # Only the convolutions are built and loaded, as the classifier is 90% of the weights.
    with torch.device("meta"):
        torch_encoder = timm.create_model("vgg16.tv_in1k").features[:23]
    tensors = timm.models.load_state_dict_from_hf("timm/vgg16.tv_in1k")
    torch_encoder.load_state_dict(
        {name: tensors[f"features.{name}"] for name in torch_encoder.state_dict()}, assign=True
    )
    with torch.inference_mode():
        expected = torch_encoder(torch.tensor(NORMALIZED_IMAGES).permute(0, 3, 1, 2))

    actual = jax.jit(VGG16().apply)({"params": params}, NORMALIZED_IMAGES)

    assert_close(actual, expected.permute(0, 2, 3, 1).numpy())


def test_resnet_matches_timm_on_imagenet_weights():
    params = make_variables(load_imagenet_params(NetworkConfig()))["params"]["encoder"]["resnet"]
    torch_encoder = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3))
    with torch.inference_mode():
        expected_stages = torch_encoder.eval()(torch.tensor(NORMALIZED_IMAGES).permute(0, 3, 1, 2))

    actual_stages = jax.jit(ResNet18().apply)({"params": params}, NORMALIZED_IMAGES)

    for actual, expected in zip(actual_stages, expected_stages, strict=True):
        assert_close(actual, expected.permute(0, 2, 3, 1).numpy())


@parametrize_networks
@pytest.mark.parametrize("reference_count", [0, 1, 3])
def test_counter_matches_pytorch_at_an_odd_size(config, reference_count):
    frame, *references = make_frames((77, 101), 1 + reference_count)
    model = make_random_model(config)
    torch_network = TorchNetwork(config, model.weights)
    with torch.inference_mode():
        features = None
        if references:
            features = torch_network.encode_images(torch.tensor(np.stack(references))).mean(0, keepdim=True)
        expected = torch_network(torch.tensor(frame[None]), features)[0].numpy()
    counter = make_counter(model)

    first_estimate = counter.count(frame, references or None)
    cached_estimate = counter.count(frame, references or None)

    assert_close(first_estimate.density, expected)
    assert_close(cached_estimate.density, expected)


@parametrize_networks
def test_swapping_a_pair_swaps_its_maps(config):
    frames = make_frames((48, 64), 2)

    assert_close(predict_group_maps(config, frames[::-1]), predict_group_maps(config, frames)[::-1], 1e-5)


@parametrize_networks
def test_pairing_changes_the_maps(config):
    frames = make_frames((48, 64), 2)

    paired_maps = predict_group_maps(config, frames)
    unpaired_maps = predict_group_maps(config, frames, paired=0)

    assert np.abs(unpaired_maps - paired_maps).max() > 0.01 * paired_maps.max()


@parametrize_networks
@pytest.mark.parametrize("frame_count", [2, 3])
def test_inference_matches_training_with_references(config, frame_count):
    frames = make_frames((48, 64), frame_count)
    counter = make_counter(make_random_model(config))

    for index, expected in enumerate(predict_group_maps(config, frames)):
        other_frames = frames[:index] + frames[index + 1 :]
        assert_close(counter.count(frames[index], other_frames).density, expected)
        # A frame that is among its own references is compared with the others only.
        assert_close(counter.count(frames[index], frames).density, expected)


@parametrize_networks
def test_inference_matches_training_without_references(config):
    frames = make_frames((48, 64), 2)

    estimate = make_counter(make_random_model(config)).count(frames[0])

    assert_close(estimate.density, predict_group_maps(config, frames, paired=0)[0])


def predict_large_frame(config, roi_fractions=None):
    frame, reference = make_frames((410, 700), 2)
    predictor = DensityPredictor(make_random_model(config), "float32")
    features = predictor.encode_reference(reference)
    return predictor.predict_outputs([frame], [features], roi_fractions=roi_fractions)[0, ..., 0]


predict_untiled_frame = cache(predict_large_frame)


@parametrize_networks
def test_cropping_to_the_roi_changes_no_cell_inside_it(config):
    expected = predict_untiled_frame(config)
    roi_cells = np.s_[3:9, -21:-4]
    roi_fractions = np.zeros_like(expected)
    roi_fractions[roi_cells] = 0.5

    assert_close(predict_large_frame(config, roi_fractions)[roi_cells], expected[roi_cells])


@parametrize_networks
def test_tiling_changes_no_cell(config, monkeypatch):
    expected = predict_untiled_frame(config)
    monkeypatch.setattr(tiling, "MAX_TILE_PIXELS", 500**2)

    assert len(tiling.plan_tiles((410, 700), get_backbone_spec(config))) > 1
    assert_close(predict_large_frame(config), expected)


def test_tiles_of_a_huge_image_are_bounded_and_cover_each_cell_once():
    backbone = get_backbone_spec(NetworkConfig())
    coverage = np.zeros((6000 // backbone.stride, 8000 // backbone.stride), int)

    for tile in tiling.plan_tiles((6000, 8000), backbone):
        assert np.prod(tile.size) <= 1.05 * tiling.MAX_TILE_PIXELS
        coverage[tile.valid_cells] += 1

    assert (coverage == 1).all()
