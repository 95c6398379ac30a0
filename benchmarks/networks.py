"""Counting and training, against the same networks in PyTorch with the same device, weights and threads."""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import get_args

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import jax
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import harness
from benchmarks.baselines.torch_networks import TorchNetwork
from benchmarks.harness import Row
from jaxcount.config.schema import Config, NetworkConfig, Precision, SamplingConfig, TrainingConfig
from jaxcount.data.cameras import Camera, Frame
from jaxcount.geometry import Size
from jaxcount.inference.camera_context import make_default_context
from jaxcount.inference.camera_setup import encode_camera_references
from jaxcount.inference.counter import Counter
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.registry import initialize_params
from jaxcount.models.serialization import Model
from jaxcount.ops.dispatch import select_compute_config
from jaxcount.runtime import devices
from jaxcount.runtime.process_settings import configure_allocator
from jaxcount.training.batch_loader import Batch
from jaxcount.training.train_step import make_train_step
from jaxcount.training.trainer import Trainer

# This must precede the first query of JAX's backend.
configure_allocator()

NETWORKS = {
    "csrnet": NetworkConfig("csrnet", streams=1),
    "two-stream-csrnet": NetworkConfig("csrnet"),
    "mmcnn": NetworkConfig("mmcnn", streams=1, width=1.4, output="relu"),
    "light": NetworkConfig("light"),
}
IS_CPU = devices.is_cpu_backend()
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TRAINING_BATCH_SIZE = 8
FRAME_COUNT = 4 if IS_CPU else 8
# An accelerator gets this many calls per timing, so that it never waits for the host.
QUEUED_CALL_COUNT = 1 if IS_CPU else 10
FRAME_SIZE = (576, 720)
# On a CPU, one CSRNet training step on whole frames would take a minute.
SMOKE_TEST_SIZE = (32, 32)
CROP_SIZE = (192, 192) if IS_CPU else FRAME_SIZE

type Workload = Callable[[], object]


def build_torch_network(model: Model) -> TorchNetwork:
    return TorchNetwork(model.config, model.weights).to(TORCH_DEVICE, memory_format=torch.channels_last)


def make_torch_variants[Function: Callable](
    make_function: Callable[[torch.dtype], Function], use_compile: bool
) -> dict[str, Function]:
    """Return the function in each dtype that the device supports, eager and, with `use_compile`, compiled."""
    dtype_names = ["float32", "bfloat16"] if harness.has_bfloat16() else ["float32"]
    variants = {}
    for dtype_name in dtype_names:
        function = make_function(getattr(torch, dtype_name))
        variants[f"{dtype_name} eager"] = function
        if use_compile:
            variants[f"{dtype_name} compiled"] = torch.compile(function, dynamic=False)
    return variants


def make_jaxcount_counting_workload(
    model: Model, frames: np.ndarray, reference: np.ndarray, precision: Precision
) -> Workload:
    predictor = DensityPredictor(model, precision)
    context = make_default_context()
    references = encode_camera_references(predictor, context, [reference]) if model.config.streams == 2 else None
    if IS_CPU:
        counter = Counter(predictor, context.with_references(references))
        return lambda: list(counter.count_all(list(frames)))
    batch = jax.device_put(frames)
    reference_features = None if references is None else jax.device_put(references.features[None])
    return lambda: [predictor.predict_batch(batch, reference_features, 1) for _ in range(QUEUED_CALL_COUNT)]


def make_counting_workloads(model: Model, size: Size, use_compile: bool, precision: Precision) -> dict[str, Workload]:
    """Count `FRAME_COUNT` frames with cached reference features. On an accelerator, they start on the device."""
    images = np.random.default_rng(0).integers(0, 256, (1 + FRAME_COUNT, *size, 3), np.uint8)
    reference = images[0]
    frames = images[1:]
    # A CPU is faster with one frame at a time, which stays in its cache.
    torch_batches = torch.from_numpy(frames).to(TORCH_DEVICE).split(1 if IS_CPU else FRAME_COUNT)

    def make_count_function(dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
        network = build_torch_network(model).to(dtype).eval().requires_grad_(False)
        reference_features = network.encode_images(torch.from_numpy(reference[None]).to(TORCH_DEVICE))
        return lambda batch: network(batch, reference_features).sum(dim=(1, 2))

    def count_frames(count_batch: Callable[[torch.Tensor], torch.Tensor]) -> list[float]:
        with torch.inference_mode():
            return torch.cat([count_batch(batch) for batch in torch_batches * QUEUED_CALL_COUNT]).tolist()

    workloads = {"jaxcount": make_jaxcount_counting_workload(model, frames, reference, precision)}
    for name, count_batch in make_torch_variants(make_count_function, use_compile).items():
        workloads[name] = partial(count_frames, count_batch)
    return workloads


def make_jaxcount_training_workload(
    model: Model, size: Size, device_count: int, precision: Precision = "auto"
) -> tuple[Workload, np.ndarray, np.ndarray]:
    """Return a training step on `device_count` devices, and its images and density maps."""
    pair_count = device_count * TRAINING_BATCH_SIZE // 2
    config = Config(
        network=model.config,
        sampling=SamplingConfig(crop=size),
        training=TrainingConfig(batch=pair_count, precision=precision),
    )
    placeholder_camera = Camera("none", Path(), (Frame(Path(), size),))
    trainer = Trainer.from_params(config, [placeholder_camera], model.weights, devices.make_data_mesh(device_count))

    rng = np.random.default_rng(0)
    group_shape = (1, pair_count)
    images = rng.integers(0, 256, (*group_shape, 2, *size, 3), np.uint8)
    density_maps = rng.random((*group_shape, 2, *np.floor_divide(size, trainer.loader.stride)), np.float32) / 100
    colour_transforms = np.tile(np.eye(4, 3, dtype=np.float32), (*group_shape, 2, 1, 1))
    valid_fractions = np.ones_like(density_maps)
    cell_indices = np.zeros(density_maps.shape, np.int32)
    ones = np.ones(group_shape, np.float32)
    batch = Batch(images, colour_transforms, density_maps, valid_fractions, cell_indices, ones, ones, ones)
    batch = jax.device_put(batch, devices.make_batch_sharding(trainer.mesh, 1))
    train_step = make_train_step(config, config.stages[0], trainer.mesh, TRAINING_BATCH_SIZE)

    def run_steps() -> jax.Array:
        for _ in range(QUEUED_CALL_COUNT):
            trainer.state, loss = train_step(trainer.state, batch, np.int32(0), trainer.constants)
        return loss

    return run_steps, images, density_maps


def make_training_workloads(model: Model, size: Size, use_compile: bool, precision: Precision) -> dict[str, Workload]:
    """Take one Adam step on every parameter, for `TRAINING_BATCH_SIZE` images that start on the device."""
    jaxcount_workload, images, density_maps = make_jaxcount_training_workload(model, size, 1, precision)
    network = build_torch_network(model)
    optimizer = torch.optim.Adam(network.parameters(), 1e-6, fused=True)
    inputs = torch.from_numpy(images).flatten(0, 2).to(TORCH_DEVICE)
    targets = torch.from_numpy(density_maps).flatten(0, 2).to(TORCH_DEVICE)

    def compute_loss(dtype: torch.dtype) -> torch.Tensor:
        with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
            features = network.encode_images(inputs)
            reference_features = None
            if model.config.streams == 2:
                reference_features = features.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            return (network.decode_features(features, reference_features) - targets).square().sum()

    def run_steps(loss_function: Callable[[], torch.Tensor]) -> float:
        for _ in range(QUEUED_CALL_COUNT):
            optimizer.zero_grad()
            loss = loss_function()
            loss.backward()
            optimizer.step()
        return loss.item()

    workloads = {"jaxcount": jaxcount_workload}
    for name, loss_function in make_torch_variants(lambda dtype: partial(compute_loss, dtype), use_compile).items():
        workloads[name] = partial(run_steps, loss_function)
    return workloads


def count_flops(model: Model, size: Size, training: bool) -> int:
    """Return the floating-point operations of the network as published, for one frame or one training step."""
    network = TorchNetwork(model.config, model.weights).to("meta")
    with FlopCounterMode(display=False) as flop_counter:
        density_maps = network(torch.empty((TRAINING_BATCH_SIZE if training else 1, *size, 3), device="meta"))
        if training:
            density_maps.sum().backward()
    return flop_counter.get_total_flops()


def measure_case(name: str, model: Model, size: Size, task: str, use_compile: bool, precision: Precision) -> Row:
    """Time one frame's count or one training step. Utilisation is of the published network's operations."""
    training = task == "train"
    make_workloads = make_training_workloads if training else make_counting_workloads
    workloads = make_workloads(model, size, use_compile, precision)
    repetition_count = QUEUED_CALL_COUNT if training else QUEUED_CALL_COUNT * FRAME_COUNT
    round_count = 1 if "csrnet" in name and IS_CPU else 3

    torch.compiler.reset()
    first_call_seconds = {variant: harness.measure_seconds(workload) for variant, workload in workloads.items()}
    with harness.hold_exclusive_lock():
        call_seconds = harness.measure_interleaved(workloads, round_count)
        peak_flops_per_second = harness.measure_peak_flops(small=size == SMOKE_TEST_SIZE)

    best_seconds = {variant: seconds / repetition_count for variant, seconds in call_seconds.items()}
    seconds = best_seconds["jaxcount"]
    float32_variants = [variant for variant in best_seconds if variant.startswith("float32")]
    baseline = min(float32_variants, key=best_seconds.__getitem__)
    bfloat16_seconds = min(
        (best_seconds[variant] for variant in best_seconds if variant.startswith("bfloat16")), default=None
    )
    compute = select_compute_config(precision, training)
    return harness.make_row(
        f"{task} {name} {size[0]}x{size[1]}",
        seconds,
        f"PyTorch {baseline}",
        best_seconds[baseline],
        precision=compute.dtype,
        algorithm=compute.algorithm,
        peer_bfloat16_seconds=bfloat16_seconds,
        speedup_over_bfloat16=None if bfloat16_seconds is None else bfloat16_seconds / seconds,
        frames_per_second=(TRAINING_BATCH_SIZE if training else 1) / seconds,
        share_of_peak=count_flops(model, size, training) / seconds / peak_flops_per_second,
        peak_megabytes=harness.get_peak_megabytes(),
        compile_seconds=max(first_call_seconds["jaxcount"] - call_seconds["jaxcount"], 0.0),
    )


def measure_weak_scaling(model: Model, size: Size) -> Row:
    """Time a step with one batch per device, against one device that takes those batches in turn."""
    device_count = jax.device_count()
    workloads = {
        "single": make_jaxcount_training_workload(model, size, 1)[0],
        "parallel": make_jaxcount_training_workload(model, size, device_count)[0],
    }
    with harness.hold_exclusive_lock():
        call_seconds = harness.measure_interleaved(workloads, 4)
    parallel_seconds = call_seconds["parallel"] / QUEUED_CALL_COUNT
    serial_seconds = device_count * call_seconds["single"] / QUEUED_CALL_COUNT
    return harness.make_row(f"train on {device_count} devices", parallel_seconds, "one device", serial_seconds)


def measure_networks(
    names: list[str], tasks: list[str], small: bool, use_compile: bool, precision: Precision
) -> Iterator[Row]:
    for task, name in itertools.product(tasks, names):
        config = NETWORKS[name]
        size = CROP_SIZE if task == "train" else FRAME_SIZE
        if small:
            config = replace(config, width=0.1)
            size = SMOKE_TEST_SIZE
        model = Model(config, initialize_params(config, 0))
        yield measure_case(name, model, size, task, use_compile, precision)
        if task == "train" and jax.device_count() > 1:
            yield measure_weak_scaling(model, size)


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--tasks", nargs="+", choices=("count", "train"), default=["count", "train"])
    parser.add_argument("--eager", action="store_true", help="skip torch.compile, which takes minutes")
    parser.add_argument("--precision", choices=get_args(Precision), default="auto", help="jaxcount's precision")
    arguments = parser.parse_args()
    harness.disable_compilation_cache()
    harness.acquire_shared_lock()
    torch.backends.cudnn.benchmark = True
    # Freezing lets torch.compile fold and prepack constant weights.
    import_module("torch._inductor.config").freezing = True
    use_compile = not (arguments.eager or arguments.small)
    rows = measure_networks(arguments.networks, arguments.tasks, arguments.small, use_compile, arguments.precision)
    harness.print_rows(rows, arguments.json)


if __name__ == "__main__":
    main()
