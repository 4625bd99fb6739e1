"""The neighbouring slices that the network sees with each slice."""

import math
from collections.abc import Callable, Sequence

import numpy as np

SliceReader = Callable[[int], np.ndarray]


def slice_at(read: SliceReader, depth: int, position: float) -> np.ndarray:
    """Between two slices it is their blend. Past an end of the volume, the end slice repeats."""
    position = min(max(position, 0), depth - 1)
    below = math.floor(position)
    share = np.float32(position - below)
    if share == 0:
        return read(below)
    first = read(below)
    return first + share * (read(below + 1) - first)


def context_of(read: SliceReader, depth: int, z: int, offsets: Sequence[float]) -> list[np.ndarray]:
    """The (channels, y, x) slices whose concatenation is the network's input for slice z."""
    return [slice_at(read, depth, z + offset) for offset in offsets]


def network_input(volume: np.ndarray, z: int, offsets: Sequence[float]) -> np.ndarray:
    """From (channels, z, y, x) to (offsets * channels, y, x)."""
    return np.concatenate(context_of(lambda index: volume[:, index], volume.shape[1], z, offsets))
