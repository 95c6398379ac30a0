"""The schema of a training run's config. docs/configuration.md describes each key."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, Literal

from msgspec import Meta

from jaxcount import limits
from jaxcount.errors import InputError

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(ge=1e-12)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]
UnitInterval = Annotated[float, Meta(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16"]
# The keyword arguments of a plug-in. They are plain values, so a config or a model file cannot name code to run.
PluginOptions = dict[str, bool | int | float | str | tuple[bool | int | float | str, ...]]
type Scale = float | Literal["auto"]


def check_scale(scale: object) -> Scale:
    """Return `scale` if it is "auto" or a factor within the limits; raise `InputError` otherwise."""
    if isinstance(scale, str) and scale.lower() == "auto":
        return "auto"
    if isinstance(scale, Real) and limits.MIN_SCALE <= float(scale) <= limits.MAX_SCALE:
        return float(scale)
    raise InputError(f"scale must be auto or a factor from {limits.MIN_SCALE} to {limits.MAX_SCALE}, got {scale!r}")


@dataclass(frozen=True)
class DataConfig:
    known: tuple[str, ...] = ()
    new: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()
    synthetic: bool = False
    validation: tuple[str, ...] = ()
    validation_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.1
    drop_test_duplicates: bool = False
    cache_megabytes: NonNegativeInt = 1024


@dataclass(frozen=True)
class KernelConfig:
    kind: Literal["fixed", "adaptive", "perspective"] = "fixed"
    sigma: PositiveFloat = 6.0
    c1: PositiveFloat = 0.12
    c2: NonNegativeFloat = 0.5


@dataclass(frozen=True)
class SourceConfig:
    """Cameras that share a sampling weight and a scale range. An empty `scale` means `sampling.scale`."""

    cameras: Annotated[tuple[str, ...], Meta(min_length=1)]
    weight: PositiveFloat = 1.0
    scale: tuple[PositiveFloat, ...] = ()


@dataclass(frozen=True)
class SamplingConfig:
    frames: PositiveInt = 2
    crop: tuple[PositiveInt, PositiveInt] = (192, 192)
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.4)
    stretch: UnitInterval = 0.0
    flip: bool = True
    colour: UnitInterval = 0.3
    alone: UnitInterval = 0.25
    blank: UnitInterval = 0.02
    balance_lighting: bool = False
    camera_weight: UnitInterval = 0.5
    photo_weight: PositiveFloat = 1.0
    sources: tuple[SourceConfig, ...] = ()


@dataclass(frozen=True)
class AugmentationConfig:
    """Every field but `max_degrees` is a probability."""

    rotation: UnitInterval = 0.0
    max_degrees: Annotated[float, Meta(ge=0, le=180)] = 15.0
    grey: UnitInterval = 0.0
    dark: UnitInterval = 0.0
    noise: UnitInterval = 0.0
    blur: UnitInterval = 0.0
    compression: UnitInterval = 0.0
    snow: UnitInterval = 0.0


@dataclass(frozen=True)
class NetworkConfig:
    """The architecture. It is stored with the weights."""

    backbone: str = "light"
    streams: Literal[1, 2] = 2
    references: PositiveInt = 4
    width: PositiveFloat = 1.0
    columns: Annotated[tuple[Literal["large", "medium", "small"], ...], Meta(min_length=1)] = (
        "large",
        "medium",
        "small",
    )
    merge: Literal[1, 3] = 3
    rectify_columns: bool = False
    count_head: bool = False
    head_sizes: bool = False
    adapter_rank: Annotated[int, Meta(ge=0, le=384)] = 0
    pixels: Literal["imagenet", "grey"] = "imagenet"
    output: Literal["abs", "relu", "linear", "softplus"] = "abs"
    output_scale: PositiveFloat = 10.0
    partial_cells: bool = True
    options: PluginOptions = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class LossConfig:
    likelihood: NonNegativeFloat = 0.0
    squared: NonNegativeFloat = 10.0
    blocks: NonNegativeFloat = 0.5
    total: NonNegativeFloat = 0.5
    count: NonNegativeFloat = 0.1
    size: NonNegativeFloat = 1.0
    damping_count: NonNegativeFloat = 0.0
    terms: dict[str, NonNegativeFloat] = field(default_factory=dict, hash=False)
    options: dict[str, PluginOptions] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class DistillationConfig:
    teacher: str = ""
    labels: NonNegativeFloat = 0.4
    features: NonNegativeFloat = 30.0


@dataclass(frozen=True)
class CameraLayerConfig:
    enabled: bool = False
    grid: tuple[PositiveInt, PositiveInt] = (3, 4)
    alpha: NonNegativeFloat = 10.0
    beta: NonNegativeFloat = 5.0
    learning_rate_factor: PositiveFloat = 10.0


@dataclass(frozen=True)
class StageConfig:
    name: str = "train"
    share: PositiveFloat = 1.0
    loss: Literal["density", "count", "switch"] = "density"
    column: Literal["all", "large", "medium", "small"] = "all"
    frozen: tuple[str, ...] = ()
    learning_rate_factor: PositiveFloat = 1.0
    patience: NonNegativeInt = 0


@dataclass(frozen=True)
class TrainingConfig:
    start: str = "imagenet"
    steps: PositiveInt = 2000
    batch: PositiveInt = 4
    accumulate: PositiveInt = 1
    cached_batches: NonNegativeInt = 0
    optimizer: Literal["adam", "muon", "sgd"] = "adam"
    learning_rate: PositiveFloat = 3e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat = 50.0
    average_decay: Annotated[float, Meta(ge=0, le=0.999999)] = 0.0
    precision: Precision = "auto"
    stored_as: Literal["float32", "float16"] = "float32"
    switch_every: PositiveInt = 1
    log_every: PositiveInt = 20
    validate_every: PositiveInt = 500
    validation_frames: PositiveInt = 12
    keep: Literal["best", "last"] = "best"
    checkpoint_every: PositiveInt = 200


@dataclass(frozen=True)
class CalibrationConfig:
    zooms: tuple[Annotated[float, Meta(ge=0.1, le=4)], ...] = ()
    known_frames: PositiveInt = 32
    alpha: PositiveFloat = 10.0
    beta: PositiveFloat = 30.0
    solver: Literal["admm", "proximal"] = "admm"
    steps: PositiveInt = 1500


@dataclass(frozen=True)
class EvaluationConfig:
    shots: NonNegativeInt = 5
    draws: PositiveInt = 5
    first: bool = False
    methods: tuple[str, ...] = ()


@dataclass(frozen=True)
class FinetuneConfig:
    steps: PositiveInt = 100
    batch: PositiveInt = 2
    learning_rate: PositiveFloat = 3e-5


@dataclass(frozen=True)
class Config:
    """`inherited` is no key of a config file. It records the settings that the starting model provided, if any."""

    output: str = "runs/default"
    seed: NonNegativeInt = 0
    rows: dict[str, str] = field(default_factory=dict, hash=False)
    data: DataConfig = DataConfig()
    kernel: KernelConfig = KernelConfig()
    sampling: SamplingConfig = SamplingConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    network: NetworkConfig = NetworkConfig()
    loss: LossConfig = LossConfig()
    distillation: DistillationConfig = DistillationConfig()
    camera_layer: CameraLayerConfig = CameraLayerConfig()
    training: TrainingConfig = TrainingConfig()
    stages: Annotated[tuple[StageConfig, ...], Meta(min_length=1)] = (StageConfig(),)
    calibration: CalibrationConfig = CalibrationConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    inherited: dict[str, Any] = field(default_factory=dict, hash=False)
