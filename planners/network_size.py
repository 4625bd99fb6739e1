"""Choosing the patch, the batch and the network's strides and widths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.networks.base import NetworkConfig
from nnunet_emf.networks.building import build_network
from nnunet_emf.networks.cost import Cost, measure_cost
from nnunet_emf.networks.registry import Family
from nnunet_emf.pipeline.tiles import count_tiles
from nnunet_emf.planners.resolution import round_up

WIDTH_FACTORS = {"tiny": 0.5, "small": 1.0, "large": 2.0}

_COVER_STEP = 16
_MAX_TILE_SIDE = 512
_MAX_WHOLE_SIDE = 1024
_MAX_TRAINING_SIDE = 256
_SMALL_PATCH_SIDE = 96
_THIN_PIXELS = 2.5
_BATCH_OPERATIONS = 0.6e9
_MANY_CLASSES = 32
_CUDA_CONTEXT_BYTES = 0.5e9


@dataclass(frozen=True)
class Task:
    """What the network has to do, on the planned grid."""

    slice_sizes: np.ndarray
    is_square: bool
    """Upright or on its side, a picture should be one pass."""
    thickness: float
    """Of the typical class, in pixels."""
    channels: int
    classes: int


@dataclass(frozen=True)
class Sizing:
    network: NetworkConfig
    patch: list[int]
    training_patch: list[int]
    batch: int
    cost: Cost
    """Of one training patch."""

    @property
    def training_bytes(self) -> float:
        return _CUDA_CONTEXT_BYTES + self.cost.fixed_bytes + self.batch * self.cost.sample_bytes


def _network(family: Family, size: str, task: Task, patch: Sequence[float], backbone: str | None) -> NetworkConfig:
    if size == "paper":
        return family.presets[family.paper_preset]
    stride = 1 if max(patch) <= _SMALL_PATCH_SIDE or task.thickness < _THIN_PIXELS else 2
    levels = int(np.clip(math.log2(min(patch) / stride / 4) + 1, 3, 5))
    # The finest level must have room to tell many classes apart.
    least = 32 if task.classes > _MANY_CLASSES else 0

    def scale_width(width: int) -> int:
        return round_up(max(width, least) * WIDTH_FACTORS[size], 8)

    return family.presets[family.default_preset].fitted(stride, levels, scale_width, backbone)


def _cheapest_cover(sizes: np.ndarray) -> np.ndarray:
    """The patch that segments these slices in the fewest pixels. A slice that overhangs it takes several passes."""

    def pixels(cover: tuple[float, ...]) -> int:
        patch = [round_up(side, _COVER_STEP) for side in cover]
        return math.prod(patch) * sum(count_tiles(size, patch) for size in sizes)

    candidates = [sorted(set(sides[sides >= np.median(sides)].tolist())) for sides in sizes.T]
    return np.array(min(product(*map(reversed, candidates)), key=pixels))


def choose_sizing(family: Family, size: str, task: Task, backbone: str | None, memory_gb: float) -> Sizing:
    cover = np.full(2, task.slice_sizes.max().round()) if task.is_square else _cheapest_cover(task.slice_sizes.round())
    if cover.max() > _MAX_WHOLE_SIDE:
        cover = np.minimum(cover, _MAX_TILE_SIDE)
    is_cropped = cover.prod() > 2 * _MAX_TRAINING_SIDE**2
    seen = np.minimum(cover, _MAX_TRAINING_SIDE) if is_cropped else cover
    while True:
        network = _network(family, size, task, seen.tolist(), backbone)
        patch, training_patch = ([round_up(side, network.total_stride) for side in each] for each in (cover, seen))
        built = build_network(network, task.channels, task.classes, training_patch, deep_supervision=True)
        cost = measure_cost(built, (task.channels, *training_patch))
        fitting = int((memory_gb * 1e9 - _CUDA_CONTEXT_BYTES - cost.fixed_bytes) // cost.sample_bytes)
        if fitting >= 2:
            wanted = int(np.clip(_BATCH_OPERATIONS // cost.operations, 4, 16))
            return Sizing(network, patch, training_patch, min(fitting, wanted), cost)
        if seen.max() <= 2 * network.total_stride:
            raise UserError(f"The {size} network does not fit in a -gpu_memory_target of {memory_gb} GB.")
        seen[seen.argmax()] -= max(network.total_stride, seen.max() // 4)
        cover = seen
