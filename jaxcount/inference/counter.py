"""`Counter`, the public interface to the counting pipeline."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from jaxcount.config.schema import Precision, Scale, check_scale
from jaxcount.data.images import ImageInput
from jaxcount.data.zones import Zone, read_zones
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.inference.calibration_file import load_calibration, resolve_model, select_camera
from jaxcount.inference.camera_context import CameraContext, make_default_context
from jaxcount.inference.camera_setup import PairedContextBuilder, resolve_zones
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.pipeline import count_image, count_images, raise_errors
from jaxcount.inference.postprocessing import make_estimate_smoother
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import decode_image, snapshot_image
from jaxcount.models.serialization import load_model

type PathLike = str | os.PathLike[str]


class Counter:
    """Counts people with one model and, optionally, one camera's calibration. Create one with `Counter.load`.

    Threads may share a counter, and it can be pickled. In a forked child process, counting raises `RuntimeError`.

    Example:
        ```
        counter = Counter.load(calibration="lobby.calibration")
        estimate = counter.count("lobby/frames/frame20.jpg")
        print(estimate.count, estimate.interval, estimate.flags)
        ```
    """

    def __init__(self, predictor: DensityPredictor, context: CameraContext | None = None) -> None:
        self._predictor = predictor
        self._context = context or CameraContext()
        self._paired_context_builder = PairedContextBuilder(predictor, self._context)

    def __reduce__(self) -> tuple[type[Self], tuple[DensityPredictor, CameraContext]]:
        return type(self), (self._predictor, self._context)

    @property
    def predictor(self) -> DensityPredictor:
        """The model and its compiled functions. Not part of the stable API."""
        return self._predictor

    @property
    def context(self) -> CameraContext:
        """The camera's state. Not part of the stable API."""
        return self._context

    @classmethod
    def load(
        cls,
        model: PathLike | None = None,
        calibration: PathLike | None = None,
        camera: str | None = None,
        scale: Scale = "auto",
        *,
        precision: Precision = "auto",
    ) -> Self:
        """Load a model and, optionally, one camera's calibration.

        Args:
            model: "light", "large", a model directory, a run directory or a published weights file. The default is
                the bundled model that `calibration` was made with, or else "light".
            calibration: A file that `jaxcount calibrate` wrote.
            camera: The camera's name, if `calibration` has several.
            scale: The factor by which images are resized, or "auto" to select it from the predicted head sizes.
            precision: "auto", "float32" or "bfloat16".

        Returns:
            The counter.

        Raises:
            InputError: An argument is invalid, a file is unreadable, or `calibration` is for another model or scale.

        Example:
            ```
            counter = Counter.load("large", scale=0.5)
            ```
        """
        if calibration is None and camera is not None:
            raise InputError(f"the camera {camera!r} was named, but no calibration file")
        scale = check_scale(scale)
        predictor = DensityPredictor(load_model(resolve_model(model, calibration)), precision)
        if calibration is None:
            return cls(predictor, make_default_context(scale))
        path = Path(calibration)
        return cls(predictor, select_camera(load_calibration(path, predictor.model, scale), camera, path))

    def count(self, image: ImageInput, reference: ImageInput | Sequence[ImageInput] | None = None) -> Estimate:
        """Count one image.

        Args:
            image: A path, a PIL image or an RGB array.
            reference: Another frame of the same camera, or a list of them, in place of the calibration's reference
                frames. The features of the last `reference` are cached. A one-stream model ignores it.

        Returns:
            The count, with its density map, interval, zones and quality flags.

        Raises:
            InputError: An image is unreadable, or has another aspect ratio than the camera's frames.

        Example:
            ```
            counter.count("frame5.jpg", reference=["frame0.jpg", "frame1.jpg"]).count
            ```
        """
        context = self._context
        if reference is not None and self._predictor.model.config.streams == 2:
            is_sequence = isinstance(reference, Sequence) and not isinstance(reference, str)
            references = cast(Sequence[ImageInput], reference if is_sequence else [reference])
            image = decode_image(context, image)
            context = self._paired_context_builder.build_context(image, references)
        return count_image(self._predictor, context, image)

    def count_many(self, images: Iterable[ImageInput]) -> Iterator[Estimate | InputError]:
        """Count a stream of images in constant memory, with prefetching and on every device.

        Args:
            images: Paths, PIL images or RGB arrays. A generator may reuse one buffer or one file for all of them.

        Returns:
            For each image in order, its estimate or, if it is unreadable, its error.

        Example:
            ```
            errors = [result for result in counter.count_many(paths) if isinstance(result, InputError)]
            ```
        """
        if not isinstance(images, list | tuple):
            # Prefetching advances the iterator before an image is counted.
            images = map(snapshot_image, images)
        return count_images(self._predictor, self._context, images)

    def count_all(self, images: Iterable[ImageInput]) -> Iterator[Estimate]:
        """Count a stream of images as `count_many` does, but raise `InputError` at the first unreadable one.

        Example:
            ```
            counts = [estimate.count for estimate in counter.count_all(paths)]
            ```
        """
        return raise_errors(self.count_many(images))

    def with_zones(self, zones: PathLike | Sequence[Zone], size: Size | None = None) -> Self:
        """Return a counter whose estimates report `zones`.

        Args:
            zones: Zones, or the path of a zones file. They replace the calibration's.
            size: The (height, width) of the image in whose pixels the file is given. The default is the camera's.

        Example:
            ```
            left = Zone("left", [(0, 0), (0.5, 0), (0.5, 1), (0, 1)])
            counter.with_zones([left]).count("frame5.jpg").zones["left"].count
            ```
        """
        if isinstance(zones, str | os.PathLike):
            zones = read_zones(Path(zones), size or self._context.size)
        context = replace(self._context, zones=resolve_zones(self._context, override=zones))
        return type(self)(self._predictor, context)

    def smoother(self) -> Callable[[Estimate], Estimate]:
        """Return a stateful function that smooths one camera's estimates, which it takes in time order.

        Raises:
            InputError: The counter has no calibration.

        Example:
            ```
            smoothed_estimates = map(counter.smoother(), counter.count_all(paths))
            ```
        """
        return make_estimate_smoother(self._context)
