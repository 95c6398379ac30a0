"""A thread-safe LRU cache of what the batch loader derives from frames, with one size limit in bytes."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from cachetools.keys import hashkey

from jaxcount.config.schema import KernelConfig
from jaxcount.data.cameras import Camera, Frame
from jaxcount.data.density import compute_head_sigmas
from jaxcount.data.perspective import fit_perspective_to_neighbours
from jaxcount.geometry import IntegralMask

# Counted for every entry, so that empty arrays cannot accumulate without limit.
_ENTRY_OVERHEAD_BYTES = 256


class CachedRoi(NamedTuple):
    mask: IntegralMask
    nbytes: int


class FrameCache:
    """Memoised loaders that share one LRU cache. A value larger than the cache is computed and not stored.

    Args:
        kernel: The density kernel's settings.
        max_bytes: The size limit.

    Attributes:
        load_pixels: Returns a frame's RGB array.
        load_roi: Returns the ROI of a camera that has one.
        load_sigmas: Returns the kernel's standard deviations for the heads of a (camera, frame), in its pixels.
    """

    def __init__(self, kernel: KernelConfig, max_bytes: int) -> None:
        self._entries = LRUCache(max_bytes, getsizeof=_get_entry_size)
        self._lock = threading.Lock()
        self.load_pixels = self._memoize("pixels", _load_pixels)
        self.load_roi = self._memoize("roi", _load_roi)
        load_perspective = self._memoize("perspective", partial(_load_perspective, kernel))
        self.load_sigmas = self._memoize("sigmas", partial(_compute_sigmas, kernel, load_perspective))

    @property
    def byte_count(self) -> float:
        return self._entries.currsize

    def _memoize[T](self, name: str, function: Callable[..., T]) -> Callable[..., T]:
        return cached(self._entries, key=partial(hashkey, name), lock=self._lock)(function)


def get_head_points(frame: Frame) -> np.ndarray:
    """Return `frame.points`, or an empty array for an unlabelled frame."""
    return np.empty((0, 2)) if frame.points is None else frame.points


def _get_entry_size(value: Any) -> int:
    return value.nbytes + _ENTRY_OVERHEAD_BYTES


def _load_pixels(frame: Frame) -> np.ndarray:
    return np.asarray(frame.load_image())


def _load_roi(camera: Camera) -> CachedRoi:
    assert camera.roi
    mask = camera.roi(camera.size)
    return CachedRoi(IntegralMask(mask), mask.size * np.dtype(np.int32).itemsize)


def _load_perspective(kernel: KernelConfig, camera: Camera, photo: Frame | None) -> np.ndarray:
    """Return the perspective map of a fixed `camera`, or of one `photo`. Without a stored map, fit one to the heads."""
    if photo is not None:
        camera = camera.with_frames([photo])
    if camera.perspective:
        return camera.perspective(camera.size)
    point_sets = (frame.points for frame in camera.frames if frame.points is not None)
    return fit_perspective_to_neighbours(point_sets, camera.size, kernel.c1, kernel.sigma)


def _compute_sigmas(
    kernel: KernelConfig, load_perspective: Callable[[Camera, Frame | None], np.ndarray], camera: Camera, frame: Frame
) -> np.ndarray:
    perspective_map = None
    if kernel.kind == "perspective":
        perspective_map = load_perspective(camera, None if camera.fixed else frame)
    return compute_head_sigmas(get_head_points(frame), kernel, perspective_map)
