"""The fine-tuning baselines, which `evaluate` compares with calibration."""

from dataclasses import replace

from jaxcount.config.schema import CameraLayerConfig, Config, DistillationConfig
from jaxcount.data.cameras import Camera
from jaxcount.evaluation.few_shot import Retrainer
from jaxcount.evaluation.methods import FINETUNE, LAST_LAYER
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import Model
from jaxcount.training.splits import select_annotated_frames
from jaxcount.training.trainer import Trainer

# One layer needs much larger updates than all layers together.
_LAST_LAYER_LEARNING_RATE_FACTOR = 30


def finetune_model(model: Model, camera: Camera, config: Config) -> Model:
    """Repeat the last stage of a model's training on one camera.

    Args:
        model: The model to start from.
        camera: Its frames are the support set.
        config: The model's recipe. `config.finetune` replaces the step count, batch size and learning rate.

    Returns:
        A copy of `model` with the fine-tuned weights.
    """
    training = replace(
        config.training,
        steps=config.finetune.steps,
        batch=config.finetune.batch,
        learning_rate=config.finetune.learning_rate,
        accumulate=1,
        cached_batches=0,
    )
    finetuning_config = replace(
        config,
        network=model.config,
        training=training,
        stages=(replace(config.stages[-1], patience=0, learning_rate_factor=1.0),),
        # These three refer to the model's own training data.
        camera_layer=CameraLayerConfig(),
        sampling=replace(config.sampling, sources=()),
        distillation=DistillationConfig(),
    )
    trainer = Trainer.from_params(finetuning_config, [select_annotated_frames(camera)], model.weights)
    for _ in trainer.run_steps():
        pass
    return replace(model, weights=trainer.export_params(), directory=None)


def finetune_last_layer(model: Model, camera: Camera, config: Config) -> Model:
    """As `finetune_model`, with every layer but the last frozen, and a higher learning rate."""
    last_layer = "decoder/output" if "decoder/output/kernel" in model.weights else "entry"
    frozen = tuple(name for name in model.weights if not name.startswith(last_layer))
    stage = replace(config.stages[-1], frozen=frozen)
    learning_rate = _LAST_LAYER_LEARNING_RATE_FACTOR * config.finetune.learning_rate
    finetune = replace(config.finetune, learning_rate=learning_rate)
    return finetune_model(model, camera, replace(config, stages=(stage,), finetune=finetune))


def build_retrainers(model: Model, config: Config) -> dict[str, Retrainer]:
    """Build the retraining methods of `evaluate_cameras`.

    Args:
        model: The model that each method starts from.
        config: As for `finetune_model`.

    Returns:
        For each method name, a function from a camera's support set to a predictor.
    """
    return {
        FINETUNE: lambda camera: DensityPredictor(finetune_model(model, camera, config)),
        LAST_LAYER: lambda camera: DensityPredictor(finetune_last_layer(model, camera, config)),
    }
