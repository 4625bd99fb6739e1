"""The papers' own training protocols."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from nnunet_emf.errors import UserError
from nnunet_emf.host.plans import Json
from nnunet_emf.host.variables import DICE_LOSS_VARIABLE
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.planners.paper import split_file
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.trainers.augmentation import warp
from nnunet_emf.trainers.loss import PyramidLoss
from nnunet_emf.trainers.paper_loss import THRESHOLDS, CrossEntropy, PPANLoss, as_probability, iou_by_threshold
from nnunet_emf.trainers.slices import SliceStore
from nnunet_emf.trainers.trainers import LightTrainer


class Passes:
    """Batches that go through every slice in every variant, reshuffled for each pass. A variant is (degrees, flip)."""

    def __init__(self, store: SliceStore, variants: Sequence[tuple[int, bool]], trainer: PaperTrainer):
        slices = [(name, z) for name in store.names for z in range(store.index(name).shape[0])]
        self.items, self._store, self._trainer = list(product(slices, variants)), store, trainer
        self._order = self._shuffled()

    def _shuffled(self) -> Iterator[int]:
        while True:
            yield from np.random.default_rng().permutation(len(self.items)).tolist()

    def patch(self, index: int) -> tuple[Tensor, Tensor]:
        (name, z), (degrees, flip) = self.items[index]
        cos, sin, side = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), -1 if flip else 1
        image, labels = torch.tensor(self._store.context(name, z)[0]), torch.tensor(self._store.labels(name, z))
        matrix = np.array([[[side * cos, -sin], [side * sin, cos]]])
        return warp(image[None], labels[None, None].float(), matrix, self._trainer.configuration_manager.patch_size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Tensor]:
        patches = zip(*(self.patch(next(self._order)) for _ in range(self._trainer.batch_size)), strict=True)
        return {
            key: torch.cat(part).to(self._trainer.device) for key, part in zip(("data", "target"), patches, strict=True)
        }


class PaperTrainer(LightTrainer):
    """A constant learning rate, an epoch of one pass, and a final validation on the split's test part."""

    variants: ClassVar[Sequence[tuple[int, bool]]] = [(0, False)]
    max_gradient_norm = math.inf

    def _resolve_plans(self) -> Json:
        network, labels = FAMILIES[self.family].network, self.label_manager
        if not self._split_file.is_file():
            raise UserError(f"Plan with -pl {network}PaperPlanner, then train with -p {network}PaperPlans.")
        if self.fold != 0 or labels.has_regions or labels.has_ignore_label:
            raise UserError("The papers' protocols have one split, fold 0, and neither region nor ignore labels.")
        return self.plans_manager.plans

    @property
    def _split_file(self) -> Path:
        return split_file(Path(self.preprocessed_dataset_folder_base), self.plans_manager.plans_name)

    def do_split(self) -> tuple[list[str], list[str]]:
        return read_json(self._split_file)["train"], read_json(self._split_file)["test"]

    def passes(self, part: str, variants: Sequence[tuple[int, bool]] = ((0, False),)) -> Passes:
        return Passes(self.slice_store(read_json(self._split_file)[part]), variants, self)

    def get_dataloaders(self) -> tuple[Passes, Passes]:
        train = self.passes("train", self.variants)
        self.schedule.steps_per_epoch = math.ceil(len(train.items) / self.batch_size)
        return train, self.passes("val")

    def start_at_priors(self) -> None:
        """The papers start from plain random weights."""

    def choose_patches(self) -> None:
        """Every pass takes every slice."""

    @property
    def learning_rate(self) -> float:
        return self.optimizer.defaults["lr"]


class EMFformerPaperTrainer(PaperTrainer):
    family, protocol_epochs = "emf", 200

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        # Not fused: that kernel leaves its momentum unset when a gradient scaler skips the first step.
        return torch.optim.SGD(self.network.parameters(), 0.0015, momentum=0.9), None

    def _build_loss(self) -> nn.Module:
        return PyramidLoss(CrossEntropy())


class PPANPaperTrainer(PaperTrainer):
    family, protocol_epochs = "ppan", 50
    variants = tuple(product((0, 10, 20, 30), (False, True)))

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        return torch.optim.Adam(self.network.parameters(), 0.0002, betas=(0.5, 0.999), fused=True), None

    def _build_loss(self) -> nn.Module:
        switch = os.environ.get(DICE_LOSS_VARIABLE, "1")
        if switch not in ("0", "1"):
            raise UserError(f"{DICE_LOSS_VARIABLE} must be 0 or 1, not {switch!r}.")
        return PPANLoss(dice_weight=2 * int(switch))

    @torch.no_grad()
    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        """Adds the paper's mean IoU over ten thresholds, at 256x256."""
        super().perform_actual_validation(save_probabilities)
        if not self.is_first_rank:
            return
        test, rows = self.passes("test"), []
        for image, labels in map(test.patch, range(len(test.items))):
            maps = as_probability(self.network(image.to(self.device)))[0].cpu().numpy()
            rows += [iou_by_threshold(maps[label], labels.numpy() == label) for label in range(1, len(maps))]
        means = np.mean(rows, axis=0)
        result = {"max_mean_iou": means.max(), "average_mean_iou": means.mean()}
        write_json(
            self.fold_folder / "thresholds.json",
            result | {"thresholds": THRESHOLDS.tolist(), "mean_iou": means.tolist()},
        )
        self.print_to_log_file(f"Mean IoU over ten thresholds: maximum {means.max():.4f}, average {means.mean():.4f}")
