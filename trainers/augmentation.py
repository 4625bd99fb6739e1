"""Augmentation of a whole batch at once, on the training device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_ZOOM = 1.3
_TILT = math.radians(20)
_TURN_CHANCE = 0.15
_WARP_CHANCE = 0.7
_GAMMA_CHANCE = 0.3
_NOISE_CHANCE = 0.15
_BEND_CHANCE = 0.5
_BEND = 0.02
_BEND_POINTS = 5


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """As float32, without waiting for the GPU, so that the next batch is made while it works on this one."""
    tensor = torch.from_numpy(array).float()
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def random_transforms(
    rng: np.random.Generator, count: int, mirror_axes: Sequence[int], mirror_share: float = 1
) -> np.ndarray:
    """(count, 2, 2) matrices from a patch's (x, y) to the slice's.

    Only `mirror_share` of the patches may be mirrored, or turned far, which swaps sides too.
    """
    warped = rng.random(count) < _WARP_CHANCE
    is_free = rng.random(count) < mirror_share
    turned_far = is_free & (rng.random(count) < _TURN_CHANCE) & (len(mirror_axes) == 2)
    angle = rng.uniform(-1, 1, count) * np.where(turned_far, math.pi, _TILT) * warped
    zoom = _MAX_ZOOM ** (rng.uniform(-1, 1, count) * warped)
    mirrored = is_free[:, None] & (rng.random((count, 2)) < 0.5) & [1 in mirror_axes, 0 in mirror_axes]
    signs = np.where(mirrored, -1, 1)
    cos, sin = np.cos(angle) * zoom, np.sin(angle) * zoom
    return np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2) * signs[:, None, :]


def random_bends(rng: np.random.Generator, count: int, size: Sequence[int]) -> np.ndarray:
    """(count, 2, points, points) shifts in pixels, for an elastic warp."""
    strength = _BEND * max(size) * (rng.random((count, 1, 1, 1)) < _BEND_CHANCE)
    return rng.normal(size=(count, 2, _BEND_POINTS, _BEND_POINTS)) * strength


def warp(
    images: Tensor, labels: Tensor, matrices: np.ndarray, size: Sequence[int], bends: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Samples patches of `size` about the centres of (batch, channels, y, x) canvases."""
    # The grid is linear between a few points, so only these are worked out.
    points = 2 if bends is None else bends.shape[-1]
    y, x = np.meshgrid(*(np.linspace(1 - side, side - 1, points) / 2 for side in size), indexing="ij")
    pixels = np.einsum("bij,jyx->biyx", matrices, [x, y]) + (0 if bends is None else bends)
    shares = pixels * 2 / np.reshape([images.shape[-1], images.shape[-2]], (2, 1, 1))
    grid = F.interpolate(to_device(shares, images.device), tuple(size), mode="bilinear", align_corners=True)
    grid = grid.permute(0, 2, 3, 1)
    return (
        F.grid_sample(images, grid, "bilinear", align_corners=False),
        F.grid_sample(labels, grid, "nearest", align_corners=False),
    )


def _with_gamma(images: Tensor, powers: Tensor) -> Tensor:
    """Keeps each image's mean and spread."""
    axes = (1, 2, 3)
    bent = (images - images.amin(axes, keepdim=True) + 1e-6).log_().mul_(powers).exp_()
    bent -= bent.mean(axes, keepdim=True)
    mean = images.mean(axes, keepdim=True)
    spreads = [each.square().mean(axes, keepdim=True).sqrt() for each in (images - mean, bent)]
    return torch.addcmul(mean, bent, spreads[0] / (spreads[1] + 1e-6))


def vary_intensities(rng: np.random.Generator, images: Tensor, channels: int) -> Tensor:
    """Gamma, gain, offset and noise. Neighbouring slices change alike; the image's `channels` a little apart."""
    count = len(images)
    chosen = np.flatnonzero(rng.random(count) < _GAMMA_CHANCE)
    if len(chosen):
        rows = to_device(chosen, images.device).long()
        powers = to_device(np.exp(rng.uniform(-0.4, 0.4, (len(chosen), 1, 1, 1))), images.device)
        images.index_copy_(0, rows, _with_gamma(images.index_select(0, rows), powers))
    for index in np.flatnonzero(rng.random(count) < _NOISE_CHANCE):
        images[index].add_(torch.randn_like(images[index]), alpha=rng.uniform(0, 0.15))
    changes = rng.uniform(-0.2, 0.2, (2, count, 1)) + rng.uniform(-0.07, 0.07, (2, count, channels))
    gain, offset = to_device(np.tile(changes, images.shape[1] // channels), images.device)[..., None, None]
    return torch.addcmul(offset, images, 1 + gain)
