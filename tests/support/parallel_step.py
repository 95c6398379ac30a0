"""Saves the update of one SGD step under several kinds of data parallelism. It requires four devices.

Usage: python -m tests.support.parallel_step CAMERA_DIRECTORY OUTPUT.npz
"""

import sys

import jax
import numpy as np
import optax

from jaxcount.data.sources import find_cameras
from jaxcount.runtime import devices
from jaxcount.training.batch_loader import BatchLoader
from jaxcount.training.objective import Constants, ObjectiveConfig, compute_loss_and_statistics
from jaxcount.training.optimizers import OptimizerConfig, make_optimizer
from jaxcount.training.trainer import Trainer
from tests.support.helpers import load_tiny_config, make_random_params
from tests.support.training import FAST_SETTINGS

SETTINGS = (*FAST_SETTINGS, "training.optimizer=sgd", "training.batch=8")


def run_trainer_step(cameras, params, device_count, *overrides):
    config = load_tiny_config(*SETTINGS, *overrides)
    trainer = Trainer.from_params(config, cameras, params, devices.make_data_mesh(device_count))
    assert len(trainer.load_sharded_batch(0).images.sharding.device_set) == device_count
    next(trainer.run_steps())
    return trainer.export_params()


def run_pmap_step(cameras, params):
    config = load_tiny_config(*SETTINGS)
    objective = ObjectiveConfig.from_config(config, config.stages[0])
    optimizer = make_optimizer(OptimizerConfig.from_config(config, config.stages[0]))

    def apply_step(params, shard):
        shard_gradients, _ = jax.grad(compute_loss_and_statistics, has_aux=True)(
            params, shard, 0, objective, Constants()
        )
        gradients = jax.lax.psum(shard_gradients, "devices")
        updates, _ = optimizer.update(gradients, optimizer.init(params), params)
        return optax.apply_updates(params, updates)

    batch = BatchLoader(cameras, config).load_batch(0)
    shards = jax.tree.map(lambda array: array.reshape(4, 2, *array.shape[1:]), batch)
    replicas = jax.tree.map(lambda array: np.stack([array] * 4), params)
    return jax.tree.map(lambda array: np.asarray(array)[0], jax.pmap(apply_step, "devices")(replicas, shards))


def main(camera_directory, output_path):
    cameras = find_cameras([camera_directory], "train")
    params = make_random_params(load_tiny_config(*SETTINGS).network)
    results = {
        "one_device": run_trainer_step(cameras, params, 1),
        "four_devices": run_trainer_step(cameras, params, 4),
        "three_devices": run_trainer_step(cameras, params, 3),
        "accumulation": run_trainer_step(cameras, params, 2, "training.accumulate=2"),
        "pmap": run_pmap_step(cameras, params),
    }
    updates = {
        variant: np.concatenate([(new_params[name] - params[name]).ravel() for name in params])
        for variant, new_params in results.items()
    }
    np.savez(output_path, **updates)


if __name__ == "__main__":
    main(*sys.argv[1:])
