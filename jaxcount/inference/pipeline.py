"""The counting pipeline: preprocessing, prediction, scale selection and postprocessing, in that order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxcount.data.images import ImageInput
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.postprocessing import postprocess_outputs
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import PreparedImage, get_decoded_size, needs_scale_selection, prepare_image
from jaxcount.inference.scale_selection import compute_head_statistics, select_scale
from jaxcount.runtime.prefetch import map_with_prefetch

# One batch is postprocessed while the next is on the device.
_CONCURRENT_BATCHES = 2


class _BatchKey(NamedTuple):
    """Images with equal keys can share a batch. `max_size`, of the decoded and working sizes, limits its length."""

    max_size: Size
    working_size: Size
    difference_scale: float
    has_references: bool


def count_image(predictor: DensityPredictor, context: CameraContext, image: ImageInput) -> Estimate:
    """Count one image in the calling thread.

    Args:
        predictor: The model.
        context: The image's camera.
        image: A path, a PIL image or an array.

    Returns:
        The image's estimate.

    Raises:
        InputError: `image` is unreadable, or does not match the camera.
    """
    return _count_batch(predictor, [prepare_image(predictor, context, image)])[0]


def count_images(
    predictor: DensityPredictor, context: CameraContext, images: Iterable[ImageInput]
) -> Iterator[Estimate | InputError]:
    """Count images of one camera. See `count_pairs`."""
    return count_pairs(predictor, ((context, image) for image in images))


def count_pairs(
    predictor: DensityPredictor, pairs: Iterable[tuple[CameraContext, ImageInput]]
) -> Iterator[Estimate | InputError]:
    """Count a stream of images in constant memory, with prefetching. Consecutive images of one size share a batch.

    Args:
        predictor: The model.
        pairs: Each image, after its camera's context. An image must not change until its result is yielded.

    Returns:
        Each image's estimate, or its error, in order.
    """

    def prepare_pair(pair: tuple[CameraContext, ImageInput]) -> PreparedImage | InputError:
        try:
            return prepare_image(predictor, *pair)
        except InputError as error:
            return error

    return _count_stream(predictor, map_with_prefetch(prepare_pair, pairs, predictor.decoder_thread_count))


def count_prepared_images(predictor: DensityPredictor, images: Iterable[PreparedImage]) -> Iterator[Estimate]:
    """Count images that `prepare_image` returned. See `count_pairs`."""
    return raise_errors(_count_stream(predictor, images))


def raise_errors(results: Iterable[Estimate | InputError]) -> Iterator[Estimate]:
    """Yield the estimates in `results`, and raise the first error."""
    for result in results:
        if isinstance(result, InputError):
            raise result
        yield result


def predict_batch_outputs(predictor: DensityPredictor, images: Sequence[PreparedImage]) -> np.ndarray:
    """Run the network, and apply each image's ROI.

    Args:
        predictor: The model.
        images: Images that can share a batch, no more than the predictor's batch size.

    Returns:
        An array of shape (images, rows, columns, outputs), whose first output is the density.
    """
    contexts = [image.context for image in images]
    roi_fractions = None
    if len(set(contexts)) == 1:
        contexts = contexts[:1]
        roi_fractions = images[0].roi_fractions
    reference_features = [context.references.features for context in contexts if context.references]
    pixels = [image.pixels for image in images]
    batch_outputs = predictor.predict_outputs(pixels, reference_features, images[0].difference_scale, roi_fractions)
    for image, outputs in zip(images, batch_outputs, strict=True):
        if image.roi_fractions is not None:
            outputs[..., 0] *= image.roi_fractions
    return batch_outputs


def _count_stream(
    predictor: DensityPredictor, items: Iterable[PreparedImage | InputError]
) -> Iterator[Estimate | InputError]:
    def count_items(batch: Sequence[PreparedImage | InputError]) -> Sequence[Estimate | InputError]:
        errors = [item for item in batch if isinstance(item, InputError)]
        return errors or _count_batch(predictor, [item for item in batch if isinstance(item, PreparedImage)])

    for results in map_with_prefetch(count_items, _group_into_batches(predictor, items), _CONCURRENT_BATCHES):
        yield from results


def _group_into_batches(
    predictor: DensityPredictor, items: Iterable[PreparedImage | InputError]
) -> Iterator[Sequence[PreparedImage | InputError]]:
    """Yield batches of consecutive images. An error is a batch of its own."""
    for key, group in itertools.groupby(items, _get_batch_key):
        yield from itertools.batched(group, predictor.get_batch_size(key.max_size) if key else 1)


def _get_batch_key(item: PreparedImage | InputError) -> _BatchKey | None:
    if isinstance(item, InputError):
        return None
    max_size = max(item.size, get_decoded_size(item.decoded))
    return _BatchKey(max_size, item.size, item.difference_scale, item.context.references is not None)


def _count_batch(predictor: DensityPredictor, images: Sequence[PreparedImage]) -> list[Estimate]:
    estimates = []
    for image, outputs in zip(images, predict_batch_outputs(predictor, images), strict=True):
        if needs_scale_selection(predictor, image.context):
            estimates.append(_count_at_selected_scale(predictor, image, outputs))
        else:
            heads = compute_head_statistics(outputs) if predictor.model.config.head_sizes else None
            estimates.append(postprocess_outputs(image, outputs, heads, predictor.stride))
    return estimates


def _count_at_selected_scale(
    predictor: DensityPredictor, initial_image: PreparedImage, initial_outputs: np.ndarray
) -> Estimate:
    """Select the image's scale, which runs the network once for each further candidate."""

    @cache
    def run_network(scale: float) -> tuple[PreparedImage, np.ndarray]:
        if scale == initial_image.scale:
            return initial_image, initial_outputs
        image = prepare_image(predictor, initial_image.context.with_input_scale(scale), initial_image.decoded)
        return image, predict_batch_outputs(predictor, [image])[0]

    selection = select_scale(initial_image.input_size, lambda scale: run_network(scale)[1])
    image, outputs = run_network(selection.scale)
    return postprocess_outputs(image, outputs, selection.heads, predictor.stride)
