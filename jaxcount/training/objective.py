"""The loss of one batch: the supervised terms and, with a teacher model, the distillation terms."""

from dataclasses import dataclass
from typing import Any, Self, cast

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxcount.config.schema import Config, LossConfig, NetworkConfig, StageConfig
from jaxcount.errors import InputError
from jaxcount.models import large
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.density_network import flatten_groups
from jaxcount.models.layers import BATCH_STATS
from jaxcount.models.registry import (
    build_network,
    build_training_network,
    flatten_variables,
    get_backbone_spec,
    is_batch_statistic,
    load_pretrained_variables,
    make_variables,
    set_backbone_training,
)
from jaxcount.models.serialization import load_model
from jaxcount.ops.dispatch import ComputeConfig, select_compute_config
from jaxcount.training.batch_loader import Batch
from jaxcount.training.loss_targets import LossTargets
from jaxcount.training.loss_terms import LossTerm, load_loss_terms
from jaxcount.training.losses import (
    compute_density_loss,
    compute_distillation_loss,
    compute_feature_loss,
    compute_size_loss,
)

# Parameters by path, on the host, on a device or traced.
type ParamTree = dict[str, Any]

# The names of the auxiliary parameters, which checkpoints store and models do not.
CAMERA_LAYER = ("cameras/low_rank", "cameras/sparse")
FEATURE_PROJECTION = "distillation/projection"


@dataclass(frozen=True)
class ObjectiveConfig:
    """The settings that determine one stage's loss function. `backbone` and `loss_terms` identify plug-ins' code."""

    network: NetworkConfig
    backbone: BackboneSpec
    compute: ComputeConfig
    loss_weights: LossConfig
    loss_terms: tuple[LossTerm, ...]
    frozen_prefixes: tuple[str, ...]
    task: str
    column: str
    switch_every: int
    batch_size: int
    has_camera_layer: bool
    label_weight: float
    feature_weight: float

    @classmethod
    def from_config(cls, config: Config, stage: StageConfig) -> Self:
        return cls(
            network=config.network,
            backbone=get_backbone_spec(config.network),
            compute=select_compute_config(config.training.precision, training=True),
            loss_weights=config.loss,
            loss_terms=load_loss_terms(config.loss),
            frozen_prefixes=stage.frozen,
            task=stage.loss,
            column=stage.column,
            switch_every=config.training.switch_every,
            batch_size=config.training.batch,
            has_camera_layer=config.camera_layer.enabled,
            label_weight=config.distillation.labels,
            feature_weight=config.distillation.features,
        )


@struct.dataclass
class Constants:
    """The arrays that a step reads, and that are neither trained nor checkpointed."""

    pretrained_variables: dict[str, Any] = struct.field(default_factory=dict)
    teacher_variables: dict[str, Any] = struct.field(default_factory=dict)
    teacher_config: NetworkConfig | None = struct.field(pytree_node=False, default=None)


def load_constants(config: Config) -> Constants:
    """Load the frozen pretrained weights and the teacher. Raise `InputError` if the teacher is incompatible."""
    pretrained_variables = load_pretrained_variables(config.network)
    if not config.distillation.teacher:
        return Constants(pretrained_variables)
    teacher = load_model(config.distillation.teacher)
    _check_teacher(config, teacher.config)
    teacher_variables = make_variables(teacher.weights) | load_pretrained_variables(teacher.config)
    return Constants(pretrained_variables, teacher_variables, teacher.config)


def compute_loss_and_statistics(
    params: ParamTree, batch: Batch, stage_step: Array, config: ObjectiveConfig, constants: Constants
) -> tuple[Float[Array, ""], ParamTree]:
    """Compute the contribution of `batch` to the mean loss per image.

    Args:
        params: The network's and the auxiliary parameters.
        batch: All of a step's groups, or some of them.
        stage_step: The step's index within its stage, which selects the task of a "switch" stage.
        config: The objective's settings.
        constants: The result of `load_constants`.

    Returns:
        A scalar, whose sum over devices and microbatches is the step's loss; and the updated BatchNorm statistics.
    """
    network = build_training_network(config.network, config.compute, config.column)
    if _is_backbone_training(params, config.frozen_prefixes):
        network = set_backbone_training(network)
    variables = make_variables(params) | constants.pretrained_variables
    if batch.tokens is not None:
        variables |= large.make_token_variables(flatten_groups(batch.tokens))
    images = apply_colour_transforms(batch)
    outputs, features, statistics = _predict_groups(network, variables, images, batch)
    target_maps = flatten_groups(batch.densities)
    target_counts = target_maps.sum(axis=(1, 2))
    valid_fractions = flatten_groups(batch.valid_fractions)
    chex.assert_equal_shape([outputs[..., 0], target_maps, valid_fractions])
    chex.assert_type(outputs, jnp.float32)

    density_maps = outputs[..., 0] * valid_fractions
    if config.has_camera_layer:
        gains = 1 + sum(params[name] for name in CAMERA_LAYER)
        density_maps *= gains.ravel()[flatten_groups(batch.camera_layer_indices)]
    weights = config.loss_weights
    stride = config.backbone.stride
    losses = compute_density_loss(density_maps, target_maps, weights, stride)
    for term in config.loss_terms:
        points = flatten_groups(batch.points)
        targets = LossTargets(target_maps, points, flatten_groups(batch.point_mask), valid_fractions, stride)
        losses += term.compute_losses(density_maps, targets)
    if config.network.head_sizes:
        target_log_sizes = flatten_groups(batch.log_sizes)
        size_weights = flatten_groups(batch.size_weights)
        losses += weights.size * compute_size_loss(outputs[..., 1], target_log_sizes, size_weights)
    if config.task != "density":
        counts = cast(Array, network.apply(variables, density_maps, method="predict_count"))
        count_losses = weights.count * jnp.square(counts - target_counts)
        is_count_step = config.task == "count" or stage_step // config.switch_every % 2 == 1
        losses = jnp.where(is_count_step, count_losses, losses)

    if constants.teacher_config:
        teacher = build_network(constants.teacher_config, config.compute)
        teacher_outputs, teacher_features, _ = _predict_groups(teacher, constants.teacher_variables, images, batch)
        teacher_maps = teacher_outputs[..., 0] * valid_fractions
        frames_per_group = images.shape[1]
        losses *= config.label_weight * batch.is_labelled.repeat(frames_per_group)
        losses += compute_distillation_loss(density_maps, teacher_maps, weights, stride)
        if config.network.head_sizes and constants.teacher_config.head_sizes:
            losses += weights.size * compute_size_loss(outputs[..., 1], teacher_outputs[..., 1], teacher_maps)
        projected = jnp.dot(features, params[FEATURE_PROJECTION].astype(features.dtype))
        losses += config.feature_weight * compute_feature_loss(projected, teacher_features, valid_fractions)

    if weights.damping_count:
        losses *= jax.lax.rsqrt(1 + target_counts / weights.damping_count)
    group_losses = losses.reshape(len(batch.group_weights), -1).mean(axis=1)
    return group_losses @ batch.group_weights / config.batch_size, statistics


def apply_colour_transforms(batch: Batch) -> Float[Array, "groups frames height width 3"]:
    """Return `batch.images` after `batch.colour_transforms`, clipped to [0, 255]."""
    transforms = batch.colour_transforms[:, :, None, None]
    images = sum(batch.images[..., channel, None] * transforms[..., channel, :] for channel in range(3))
    return jnp.clip(images + transforms[..., 3, :], 0, 255)


def _is_backbone_training(params: ParamTree, frozen_prefixes: tuple[str, ...]) -> bool:
    """A backbone is in inference mode if all of its parameters are frozen, or if its statistics are."""
    is_trained = any(name.startswith("encoder/") and not name.startswith(frozen_prefixes) for name in params)
    has_frozen_statistics = any(is_batch_statistic(name) and name.startswith(frozen_prefixes) for name in params)
    return is_trained and not has_frozen_statistics


def _predict_groups(
    network: Any, variables: dict[str, Any], images: Array, batch: Batch
) -> tuple[Array, Array, ParamTree]:
    """Return the outputs and the encoder's features, with one row per image, and the BatchNorm statistics."""
    # Flax derives every stream of random numbers, such as "dropout", from "params" if that is the only one.
    rngs = None if batch.random_seeds is None else {"params": jax.random.key(batch.random_seeds[0])}
    (outputs, features), collections = network.apply(
        variables, images, batch.is_paired, method="predict_groups", rngs=rngs, mutable=BATCH_STATS
    )
    return outputs, features, flatten_variables(collections)


def _check_teacher(config: Config, teacher_config: NetworkConfig) -> None:
    teacher = get_backbone_spec(teacher_config)
    student = get_backbone_spec(config.network)
    if teacher.stride != student.stride:
        raise InputError(
            f"distillation.teacher has stride {teacher.stride}, "
            f"but network.backbone = {config.network.backbone!r} has stride {student.stride}"
        )
    is_divisible = all(side % teacher.size_divisor == 0 for side in config.sampling.crop)
    if teacher.size_divisor > student.size_divisor and not is_divisible:
        raise InputError(f"distillation.teacher requires sampling.crop in multiples of {teacher.size_divisor}")
