"""Pure functions that tell a frozen image from a real camera on a still scene.

An encoder may remove all sensor noise between keyframes, and may add quantisation noise to a frozen image, so the size
of a difference says nothing. Exact repetition does: each keyframe of a real camera encodes new noise, which changes
nearly every textured block, whereas keyframes of a frozen image repeat blocks bit for bit. Without motion, a stream is
frozen if either of these lasts:

- Each frame repeats the previous one, even across a keyframe.
- Keyframes repeat blocks of earlier keyframes, as they do when rate control varies the quantiser.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from jaxtyping import Bool, Float, UInt8, UInt32

from jaxcount.data.video import DecodedFrame
from jaxcount.geometry import ceil_div

type BlockMask = Bool[np.ndarray, "rows columns"]

_BLOCK_SIZE = 8
_MAX_BLOCKS_PER_SIDE = 80
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=_BLOCK_SIZE, dtype=np.uint64) | np.uint64(1)

# In grey levels: the range within a textured block, and the change of a block's mean that is motion.
_MIN_TEXTURE_RANGE = 12
_MIN_MOTION_LEVEL = 32
# An overlay, such as a clock, covers at most these fractions of the block rows and of the blocks.
_MAX_OVERLAY_ROW_FRACTION = 0.25
_MAX_OVERLAY_AREA_FRACTION = 0.1

# Fractions of the textured blocks.
_MIN_FRAME_MATCH = 0.5
_MIN_KEYFRAME_MATCH = 0.12
# Matches are divided by at least this fraction of all blocks, so that a caption on a blank wall is no evidence.
_MIN_TEXTURED_FRACTION = 0.25

_GOP_HISTORY_LENGTH = 32
_MAX_MISS_COUNT = 8
# A stream with no keyframe for this long, as with periodic intra refresh, is checked as if it were intra-only.
_KEYFRAME_TIMEOUT_SECONDS = 60


class _Signature(NamedTuple):
    """A regular sample of a frame's 8 x 8 luma blocks, which are aligned with the codec's."""

    hashes: UInt32[np.ndarray, "rows columns"]
    mean_levels: Float[np.ndarray, "rows columns"]
    textured_mask: BlockMask


class _GopSample(NamedTuple):
    """The keyframe of a group of pictures (GOP), and the hash of the frame `offset_seconds` after it."""

    keyframe: _Signature
    offset_seconds: float
    frame_hash: int


@dataclass(frozen=True, eq=False)
class FreezeState:
    """The evidence since the last motion.

    Attributes:
        initial_levels: The block means against which motion is measured.
        motion_mask: The blocks that have moved.
        previous_hashes: The block hashes of the most recent frame.
        keyframe: The most recent keyframe.
        keyframe_time: When it was first seen.
        repeat_start_time: Since when each frame has repeated the previous one.
        repeat_spans_keyframe: Whether a keyframe has arrived since then.
        gop_samples: The most recent GOPs.
        match_start_time: Since when GOPs have matched earlier ones, or None.
        miss_count: The number of consecutive keyframes that repeated nothing. Enough of them end a freeze.
        is_frozen: The result.
    """

    initial_levels: np.ndarray
    motion_mask: BlockMask
    previous_hashes: np.ndarray
    keyframe: VideoFrame | None
    keyframe_time: float
    repeat_start_time: float
    repeat_spans_keyframe: bool = False
    gop_samples: tuple[_GopSample, ...] = ()
    match_start_time: float | None = None
    miss_count: int = 0
    is_frozen: bool = False


def update_freeze_state(
    state: FreezeState | None, frame: DecodedFrame, time: float, *, frozen_after: float, is_intra_only: bool
) -> FreezeState:
    """Add one frame to the evidence.

    Args:
        state: The previous result, or None for a camera's first frame.
        frame: The frame, with its keyframe.
        time: The frame's arrival time, in seconds.
        frozen_after: The seconds that the repetition must last.
        is_intra_only: Whether the codec encodes each frame alone. JPEG repeats many blocks of a real camera, and all
            those of a frozen image, so only a complete repeat counts.

    Returns:
        The new state, whose `is_frozen` is the result.
    """
    signature = _compute_signature(frame.frame)
    motion_mask = _compute_motion_mask(state, signature) if state else None
    if state is None or motion_mask is None:
        no_motion = np.zeros_like(signature.textured_mask)
        return FreezeState(
            initial_levels=signature.mean_levels,
            motion_mask=no_motion,
            previous_hashes=signature.hashes,
            keyframe=frame.keyframe,
            keyframe_time=time,
            repeat_start_time=time,
        )

    new_keyframe = frame.keyframe if frame.keyframe is not state.keyframe else None
    if new_keyframe:
        state = replace(state, keyframe=new_keyframe, keyframe_time=time)
    elif time - state.keyframe_time > _KEYFRAME_TIMEOUT_SECONDS:
        new_keyframe = frame.frame
        is_intra_only = True

    is_repeat = _is_overlay_sized(signature.hashes != state.previous_hashes)
    if not is_repeat and not is_intra_only:
        is_repeat = _compute_match_fraction(signature, state.previous_hashes, motion_mask) >= _MIN_FRAME_MATCH
    state = replace(state, previous_hashes=signature.hashes, motion_mask=motion_mask)
    if not is_repeat:
        state = replace(state, repeat_start_time=time, repeat_spans_keyframe=False)
    elif new_keyframe:
        state = replace(state, repeat_spans_keyframe=True)

    is_match = False
    if new_keyframe and not is_intra_only:
        offset = round((frame.frame.time or 0) - (new_keyframe.time or 0), 3)
        sample = _GopSample(_compute_signature(new_keyframe), offset, hash(signature.hashes.tobytes()))
        is_match = any(_is_same_input(sample, earlier, motion_mask) for earlier in state.gop_samples)
        state = replace(state, gop_samples=(*state.gop_samples, sample)[-_GOP_HISTORY_LENGTH:])
    if new_keyframe:
        state = replace(state, miss_count=0 if is_repeat or is_match else state.miss_count + 1)
    if state.miss_count >= _MAX_MISS_COUNT:
        state = replace(state, match_start_time=None, is_frozen=False)
    if is_match and state.match_start_time is None:
        state = replace(state, match_start_time=time)

    has_lasting_repeat = state.repeat_spans_keyframe and time - state.repeat_start_time > frozen_after
    has_lasting_match = is_match and state.match_start_time is not None and time - state.match_start_time > frozen_after
    return replace(state, is_frozen=state.is_frozen or has_lasting_repeat or has_lasting_match)


def _compute_signature(frame: VideoFrame) -> _Signature:
    levels = frame.to_ndarray(format="gray")
    if min(levels.shape) < _BLOCK_SIZE:
        levels = np.pad(levels, (0, _BLOCK_SIZE), mode="edge")
    step = _BLOCK_SIZE * ceil_div(max(levels.shape) // _BLOCK_SIZE, _MAX_BLOCKS_PER_SIDE)
    windows = np.lib.stride_tricks.sliding_window_view(levels, (_BLOCK_SIZE, _BLOCK_SIZE))[::step, ::step]
    blocks = np.ascontiguousarray(windows).reshape(*windows.shape[:2], -1)
    # Multiply-shift hashing, with each row of a block as one 64-bit word.
    hashes = (blocks.view(np.uint64) @ _HASH_MULTIPLIERS >> np.uint64(32)).astype(np.uint32)
    mean_levels = blocks.sum(axis=2, dtype=np.uint16) / np.float32(_BLOCK_SIZE**2)
    return _Signature(hashes, mean_levels, _compute_textured_mask(blocks))


def _compute_textured_mask(blocks: UInt8[np.ndarray, "rows columns 64"]) -> BlockMask:
    """Exclude flat blocks and plain edges, which an encoder reproduces exactly in spite of noise."""
    is_textured = np.ptp(blocks, axis=2) >= _MIN_TEXTURE_RANGE
    for neighbour_offset in (1, _BLOCK_SIZE):
        differs_from_neighbour = blocks[..., neighbour_offset:] != blocks[..., :-neighbour_offset]
        is_textured &= differs_from_neighbour.sum(axis=2, dtype=np.uint8) > differs_from_neighbour.shape[2] // 2
    return is_textured


def _compute_motion_mask(state: FreezeState, signature: _Signature) -> BlockMask | None:
    """Return the blocks that have moved, or None if they are more than an overlay or the frame size has changed."""
    if signature.mean_levels.shape != state.initial_levels.shape:
        return None
    motion_mask = state.motion_mask | (np.abs(signature.mean_levels - state.initial_levels) >= _MIN_MOTION_LEVEL)
    return motion_mask if _is_overlay_sized(motion_mask) else None


def _is_overlay_sized(mask: BlockMask) -> bool:
    return mask.any(axis=1).mean() <= _MAX_OVERLAY_ROW_FRACTION and mask.mean() <= _MAX_OVERLAY_AREA_FRACTION


def _compute_match_fraction(frame: _Signature, other_hashes: np.ndarray, motion_mask: BlockMask) -> float:
    """Return the fraction of the textured blocks of `frame` that the other frame repeats exactly."""
    if frame.hashes.shape != other_hashes.shape:
        return 0.0
    # A clock is drawn without noise, so its static digits repeat on a real camera too.
    overlay_rows = np.convolve(motion_mask.any(axis=1), np.ones(3))[1:-1] > 0
    scene_mask = frame.textured_mask & ~overlay_rows[:, None]
    match_count = np.count_nonzero(scene_mask & (frame.hashes == other_hashes))
    return match_count / max(scene_mask.sum(), _MIN_TEXTURED_FRACTION * frame.hashes.size)


def _is_same_input(sample: _GopSample, earlier: _GopSample, motion_mask: BlockMask) -> bool:
    """Return whether two GOPs are different encodes of one image. A recording in a loop repeats whole GOPs instead."""
    if np.array_equal(sample.keyframe.hashes, earlier.keyframe.hashes):
        return sample.offset_seconds == earlier.offset_seconds and sample.frame_hash != earlier.frame_hash
    return _compute_match_fraction(sample.keyframe, earlier.keyframe.hashes, motion_mask) >= _MIN_KEYFRAME_MATCH
