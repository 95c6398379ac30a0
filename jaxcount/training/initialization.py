"""The initial parameters of a new run."""

from collections.abc import Sequence

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Camera
from jaxcount.errors import InputError
from jaxcount.models.backbone import Params
from jaxcount.models.registry import get_param_shapes, initialize_params, load_imagenet_params
from jaxcount.models.serialization import load_model
from jaxcount.training.trainer import Trainer


def create_trainer(config: Config, cameras: Sequence[Camera]) -> Trainer:
    """Create the trainer of a new run.

    Args:
        config: The parameters that `training.start` does not provide are initialised from `seed`.
        cameras: The cameras to train on.

    Returns:
        A trainer at step 0.

    Raises:
        InputError: The config is inconsistent with itself, with the starting weights or with the labels.
    """
    start_params = _load_start_params(config)
    params = initialize_params(config.network, config.seed) | start_params
    trainer = Trainer.from_params(config, cameras, params)
    if config.network.head_sizes and "decoder/size/kernel" not in start_params:
        _check_size_supervision(trainer)
    return trainer


def _load_start_params(config: Config) -> Params:
    """Return the parameters that `training.start` provides, which may be a subset of the network's."""
    start = config.training.start
    if start.lower() == "random":
        return {}
    expected_shapes = get_param_shapes(config.network)
    if start.lower() == "imagenet":
        return load_imagenet_params(config.network)
    model = load_model(start)
    params = model.weights
    if (model.config.output == "softplus") != (config.network.output == "softplus"):
        # A softplus output layer predicts logits and the others predict densities, so it is reinitialised.
        params = {name: value for name, value in params.items() if not name.startswith("decoder/output")}
    for name, value in params.items():
        if expected_shapes.get(name) != value.shape:
            raise InputError(f"{start}: parameter {name}, of shape {value.shape}, does not fit this config's network")
    return params


def _check_size_supervision(trainer: Trainer) -> None:
    """Reject an unsupervised size output, with which automatic scale selection would choose arbitrary scales."""
    teacher_config = trainer.constants.teacher_config
    has_size_teacher = teacher_config is not None and teacher_config.head_sizes
    has_size_labels = any(frame.head_sizes is not None for camera in trainer.loader.cameras for frame in camera.frames)
    if not trainer.config.loss.size or not (has_size_labels or has_size_teacher):
        raise InputError(
            "network.head_sizes = true requires loss.size above 0, and a size column in points.csv "
            "or a teacher that predicts head sizes"
        )
