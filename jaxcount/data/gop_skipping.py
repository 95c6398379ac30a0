"""Finds the groups of pictures (GOPs) that need not be decoded when a video is sampled at a low rate."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import av

# A longer GOP is split, which bounds the memory of buffered packets.
_MAX_GOP_PACKET_COUNT = 600

type Gop = list["av.Packet | None"]


def find_unused_gops(
    packets: "Iterable[av.Packet | None]", get_interval_index: Callable[[int], int]
) -> Iterator[tuple[Gop, bool]]:
    """Split a stream into GOPs, and find those that contain no sampled frame and to which no later frame refers.

    Args:
        packets: The stream's packets in decoding order. The last is None.
        get_interval_index: From a presentation timestamp to the index of its sampling interval, whose first frame is
            sampled.

    Yields:
        Each GOP, and whether it is unused. The last never is, nor is any after a missing or decreasing timestamp.
    """
    previous_max_pts = None
    has_valid_timestamps = True
    for gop, next_gop in pairwise(chain(_split_gops(packets), [[None]])):
        timestamps = [packet.pts for packet in gop if packet and packet.pts is not None]
        has_valid_timestamps &= len(timestamps) == len(gop)
        if has_valid_timestamps and previous_max_pts is not None:
            has_valid_timestamps = min(timestamps) > previous_max_pts
        is_unused = (
            has_valid_timestamps
            and previous_max_pts is not None
            and _is_closed_after(next_gop, max(timestamps))
            and get_interval_index(max(timestamps)) == get_interval_index(previous_max_pts)
        )
        previous_max_pts = max(timestamps, default=None)
        yield gop, is_unused


def _split_gops(packets: "Iterable[av.Packet | None]") -> Iterator[Gop]:
    """Stop at None without advancing `packets`, which may raise an error after it."""
    gop: Gop = []
    for packet in packets:
        if gop and packet and (packet.is_keyframe or len(gop) == _MAX_GOP_PACKET_COUNT):
            yield gop
            gop = []
        gop.append(packet)
        if packet is None:
            yield gop
            return


def _is_closed_after(gop: Gop, previous_pts: int) -> bool:
    """Return whether `gop` follows `previous_pts`, and starts with a keyframe that is also displayed first."""
    timestamps = [-math.inf if packet.pts is None else packet.pts for packet in gop if packet]
    return bool(gop[0] and gop[0].is_keyframe and previous_pts < timestamps[0] == min(timestamps))
