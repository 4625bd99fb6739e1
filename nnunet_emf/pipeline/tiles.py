"""nnU-Net's sliding window and mirroring, batched across tiles, slices, mirrors and cases."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import combinations, islice, product
from typing import Protocol, Self

import numpy as np

from nnunet_emf.pipeline.context import network_input


class Backend(Protocol):
    workers: int
    """How many batches run at the same time."""
    batch_pixels: int

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        """From (batch, channels, y, x) to logits, averaged over the folds."""


def tile_starts(size: int, patch: int) -> list[int]:
    """Evenly spread, and at most half a patch apart."""
    return np.linspace(0, size - patch, math.ceil((size - patch) / (patch / 2)) + 1).round().astype(int).tolist()


def count_tiles(shape: Iterable[int], patch: Sequence[int]) -> int:
    return math.prod(len(tile_starts(max(side, tile), tile)) for side, tile in zip(shape, patch, strict=True))


def mirror_flips(mirror_axes: Sequence[int]) -> list[tuple[int, ...]]:
    """The axes to flip for each pass, counted from the end."""
    axes = [axis - 2 for axis in mirror_axes]
    return [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]


def centred(side: int, patch: int) -> slice:
    """Where a slice that is smaller than the patch lies in it."""
    start = max(patch - side, 0) // 2
    return slice(start, start + side)


class Tiler:
    """Several threads may call `logits` at once; their tiles share batches."""

    def __init__(self, backend: Backend, patch: Sequence[int], mirror_axes: Sequence[int]):
        self.network: Callable[[np.ndarray], np.ndarray] = backend
        self._workers, self._patch = backend.workers, tuple(patch)
        self._flips = mirror_flips(mirror_axes)
        self._batch = max(1, backend.batch_pixels // math.prod(patch))
        self._pool = ThreadPoolExecutor(backend.workers)
        self._waiting: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque()
        self._lock = threading.Lock()
        bells = [np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2) for side in patch]
        self._weight = np.outer(*bells).astype(np.float32)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()

    def _run_waiting(self) -> None:
        with self._lock:
            jobs = [self._waiting.popleft() for _ in range(min(self._batch, len(self._waiting)))]
        if not jobs:
            return
        try:
            outputs = self.network(np.stack([tile for tile, _ in jobs]))
        except Exception as error:
            for _, future in jobs:
                future.set_exception(error)
        else:
            for (_, future), output in zip(jobs, outputs, strict=True):
                future.set_result(output)

    def _predict(self, tiles: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Each tile's logits in order, with a bounded number of tiles under way."""
        pending: deque[Future[np.ndarray]] = deque()
        while chunk := [(tile, Future[np.ndarray]()) for tile in islice(tiles, self._batch)]:
            with self._lock:
                self._waiting += chunk
            self._pool.submit(self._run_waiting)
            pending += (future for _, future in chunk)
            while len(pending) > 2 * self._workers * self._batch:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def logits(self, volume: np.ndarray, offsets: Sequence[float]) -> Iterator[np.ndarray]:
        """From a normalised (channels, z, y, x) volume, each slice's (classes, y, x) logits."""
        padded = tuple(map(max, volume.shape[2:], self._patch, strict=True))
        inside = tuple(map(centred, volume.shape[2:], self._patch, strict=True))
        windows = list(product(*map(_spans, padded, self._patch, strict=True)))

        def tiles() -> Iterator[np.ndarray]:
            for z in range(volume.shape[1]):
                canvas = np.zeros((len(volume) * len(offsets), *padded), np.float32)
                canvas[:, *inside] = network_input(volume, z, offsets)
                yield from (np.flip(canvas[:, *window], flip) for window in windows for flip in self._flips)

        outputs = self._predict(tiles())
        if len(windows) == 1:
            for _ in range(volume.shape[1]):
                yield self._unmirrored(outputs)[:, *inside]
            return
        coverage = np.zeros(padded, np.float32)
        for window in windows:
            coverage[window] += self._weight
        for _ in range(volume.shape[1]):
            total = None
            for window in windows:
                tile = self._unmirrored(outputs) * self._weight
                if total is None:
                    total = np.zeros((len(tile), *padded), np.float32)
                total[:, *window] += tile
            assert total is not None
            total /= coverage
            yield total[:, *inside]

    def _unmirrored(self, outputs: Iterator[np.ndarray]) -> np.ndarray:
        """The mean of the next tile's passes."""
        first, *others = (np.flip(next(outputs), flip) for flip in self._flips)
        return sum(others, first) / len(self._flips) if others else first


def _spans(size: int, patch: int) -> list[slice]:
    return [slice(start, start + patch) for start in tile_starts(size, patch)]
