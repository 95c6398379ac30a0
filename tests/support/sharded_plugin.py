"""Saves a plug-in backbone's results on one device and on three. It requires three devices.

Usage: python -m tests.support.sharded_plugin CAMERA_DIRECTORY OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import jax
import numpy as np

import jaxcount
from jaxcount.data.sources import find_cameras
from jaxcount.models.registry import initialize_params
from jaxcount.models.serialization import Model, save_model
from jaxcount.runtime import devices
from jaxcount.training.trainer import Trainer
from tests.support.helpers import load_tiny_config, make_random_image
from tests.support.plugins import PLUGIN_SETTINGS, BatchNormBackbone


def concatenate_leaves(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.device_get(tree))])


def compute_trainer_update(config, cameras, params, device_count):
    trainer = Trainer.from_params(config, cameras, params, devices.make_data_mesh(device_count))
    next(trainer.run_steps())
    return concatenate_leaves(trainer.export_params()) - concatenate_leaves(params)


def compute_module_gradient(module, variables, images):
    def compute_count(variables, images):
        rngs = {"dropout": jax.random.key(0)}
        density_maps, statistics = module.apply(variables, images, train=True, mutable="batch_stats", rngs=rngs)
        return density_maps.sum(), statistics

    gradients, statistics = jax.jit(jax.grad(compute_count, has_aux=True))(variables, images)
    return concatenate_leaves([gradients["params"], statistics])


def main(camera_directory, output_directory):
    jaxcount.register_backbone("batch_norm", BatchNormBackbone)
    # Each microbatch has two groups, so three devices need padding.
    config = load_tiny_config(*PLUGIN_SETTINGS, "training.optimizer=sgd", "training.accumulate=2", "network.streams=1")
    cameras = find_cameras([camera_directory], "train")
    params = initialize_params(config.network, 0)
    results = {f"update_{count}": compute_trainer_update(config, cameras, params, count) for count in (1, 3)}

    save_model(Model(config.network, params), {}, output_directory / "model")
    module, variables = jaxcount.load_network(output_directory / "model")
    images = np.stack([make_random_image((20, 30), seed) for seed in range(3)])
    results["gradient_1"] = compute_module_gradient(module, variables, images)
    with jax.set_mesh(jax.make_mesh((3,), ("batch",))):
        results["gradient_3"] = compute_module_gradient(module, variables, jax.device_put(images, jax.P("batch")))
    np.savez(output_directory / "results.npz", **results)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
