"""The ViT against timm, and the training of the large network."""

import jax
import numpy as np
import pytest
import timm
import torch
from torch.nn import functional

from jaxcount import InputError
from jaxcount.config.schema import NetworkConfig
from jaxcount.data.sources import find_cameras
from jaxcount.models import vit
from jaxcount.models.layers import PRETRAINED, PaddingMask
from jaxcount.models.preprocessing import preprocess_images
from jaxcount.models.registry import load_pretrained_variables
from jaxcount.training.trainer import Trainer
from tests.support.helpers import assert_close, load_tiny_config, make_random_image, make_random_params

WINDOW_PIXELS = 384

apply_vit = jax.jit(vit.VisionTransformer().apply)


@pytest.fixture(scope="module")
def variables():
    collections = load_pretrained_variables(NetworkConfig("large"))
    return {PRETRAINED: collections[PRETRAINED]["encoder"]["branch"]["vit"]}


@pytest.fixture(scope="module")
def timm_model():
    return timm.create_model(vit.REPOSITORY.removeprefix("timm/"), pretrained=True, img_size=336).eval()


def make_images(size):
    return np.array(jax.jit(preprocess_images, static_argnums=1)(make_random_image(size)[None], "imagenet"))


def compute_timm_tokens(model, images):
    """Resize each 16-pixel patch of one window to timm's 14 pixels, and return blocks 5 and 11."""
    patches = torch.from_numpy(images[0]).reshape(24, 16, 24, 16, 3).permute(0, 2, 4, 1, 3).reshape(-1, 3, 16, 16)
    resized = functional.interpolate(patches, (14, 14), mode="bicubic", antialias=True)
    resized = resized.reshape(24, 24, 3, 14, 14).permute(2, 0, 3, 1, 4).reshape(1, 3, 336, 336)
    with torch.inference_mode():
        blocks = model.forward_intermediates(resized, [5, 11], output_fmt="NLC", intermediates_only=True)
    normalized = [functional.layer_norm(tokens, (384,), eps=1e-6) for tokens in blocks]
    return torch.cat(normalized, -1).reshape(1, 24, 24, -1).numpy()


def test_tokens_match_timm(variables, timm_model):
    images = make_images((WINDOW_PIXELS, WINDOW_PIXELS))

    assert_close(apply_vit(variables, images), compute_timm_tokens(timm_model, images))


def test_each_token_of_a_wide_image_comes_from_the_nearest_window(variables, timm_model):
    images = make_images((WINDOW_PIXELS, 640))
    left_tokens = compute_timm_tokens(timm_model, images[:, :, :WINDOW_PIXELS])
    right_tokens = compute_timm_tokens(timm_model, images[:, :, -WINDOW_PIXELS:])
    expected = np.concatenate([left_tokens[:, :, :20], right_tokens[:, :, -20:]], axis=2)

    assert_close(apply_vit(variables, images), expected)


def test_padding_does_not_change_tokens(variables):
    images = make_images((48, 416))
    padded_images = np.pad(images, [(0, 0), (0, 32), (0, 96), (0, 0)])

    actual = apply_vit(variables, padded_images, PaddingMask(np.array([48, 416]), (80, 512)))

    assert_close(np.asarray(actual)[:, :3, :26], apply_vit(variables, images))


def make_trainer(dataset_directory, *overrides):
    config = load_tiny_config("network.backbone=large", "sampling.crop=[32,32]", "training.batch=1", *overrides)
    cameras = find_cameras([dataset_directory / "known"], "train")
    return Trainer.from_params(config, cameras, make_random_params(config.network))


def test_training_updates_every_blocks_adapter_and_exports_no_frozen_weights(dataset_directory):
    adapter_path = "encoder/branch/vit/qkv_up_kernel"
    trainer = make_trainer(dataset_directory, "network.adapter_rank=2")
    initial_adapter = trainer.export_params()[adapter_path]

    next(trainer.run_steps())

    params = trainer.export_params()
    assert np.abs(params[adapter_path] - initial_adapter).max(axis=(1, 2)).min() > 0
    assert sum(value.size for value in params.values()) < 500_000


def test_cached_tokens_give_the_same_losses_and_repeat_their_batches(dataset_directory):
    def compute_losses(*overrides):
        trainer = make_trainer(dataset_directory, "training.log_every=1", "training.learning_rate=1e-12", *overrides)
        return [loss for _, loss in trainer.run_steps()]

    cached_losses = compute_losses("training.cached_batches=2")
    uncached_losses = compute_losses()

    assert cached_losses == pytest.approx(2 * uncached_losses[:2], rel=1e-3)
    assert uncached_losses[2] != pytest.approx(uncached_losses[0], rel=1e-2)


def test_token_cache_rejects_adapters(dataset_directory):
    with pytest.raises(InputError, match="adapter_rank = 0"):
        make_trainer(dataset_directory, "network.adapter_rank=2", "training.cached_batches=2")
