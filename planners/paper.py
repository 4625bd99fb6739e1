"""The papers' own settings as plans: every image stretched to 256x256, and one split into three parts."""

import os
import random
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from nnunet_emf.errors import UserError
from nnunet_emf.host.folders import PREPROCESSED, folder
from nnunet_emf.host.plans import Json
from nnunet_emf.host.variables import PRESET_VARIABLE
from nnunet_emf.networks.building import architecture_entry
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline import layout
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.planners.planners import LightPlanner
from nnunet_emf.planners.rules import PREPROCESSING
from nnunet_emf.system.files import read_json, write_json

SIDE = 256


def split_file(preprocessed: Path, plans_name: str) -> Path:
    return preprocessed / f"{plans_name}_split.json"


def three_way_split(patients: list[list[str]], shares: tuple[int, int, int], limit: int | None) -> dict[str, list[str]]:
    """Draws up to `limit` patients, in the proportions of `shares`: training, validation, test."""
    drawn = random.Random(12345).sample(sorted(patients), min(len(patients), limit or len(patients)))
    if len(drawn) < 3:
        raise UserError("The papers' split needs three patients or more.")
    val, test = (max(1, round(len(drawn) * share / sum(shares))) for share in shares[1:])
    parts = {"train": drawn[val + test :], "val": drawn[:val], "test": drawn[val : val + test]}
    return {part: sorted(name for cases in members for name in cases) for part, members in parts.items()}


class PaperPlanner(LightPlanner):
    batch_size: ClassVar[int]

    def __init__(self, dataset_name_or_id: str | int, **options: Any):
        options.setdefault("plans_name", f"{FAMILIES[self.family].network}PaperPlans")
        super().__init__(dataset_name_or_id, **options)

    def split(self, patients: list[list[str]]) -> dict[str, list[str]]:
        raise NotImplementedError

    def _patients(self) -> list[list[str]]:
        file, patients = Path(self.raw_dataset_folder, "cases.json"), defaultdict(list)
        details = read_json(file) if file.is_file() else {}
        for name in map(str, self.dataset):
            patients[details.get(name, {}).get("patient", name)].append(name)
        return list(patients.values())

    def fit(self, stock: Json) -> tuple[Json, list[str]]:
        preset = os.environ.get(PRESET_VARIABLE) or FAMILIES[self.family].paper_preset
        choices = FAMILIES[self.family].presets
        if preset not in choices:
            raise UserError(f"{PRESET_VARIABLE} must be one of {', '.join(choices)}, not {preset!r}.")
        configuration = stock["configurations"]["2d"] | PREPROCESSING
        configuration |= {
            "batch_size": self.batch_size,
            "patch_size": [SIDE, SIDE],
            "median_image_size_in_voxels": [SIDE, SIDE],
            "spacing": [1 / SIDE] * 2,
            "architecture": architecture_entry(choices[preset], [SIDE, SIDE]),
            layout.KEY: asdict(Layout(scaling="both sides", mirror_axes=())),
        }
        split = self.split(self._patients())
        write_json(split_file(folder(PREPROCESSED) / self.dataset_name, self.plans_identifier), split)
        sizes = ", ".join(f"{len(names)} {part}" for part, names in split.items())
        reasons = [f"{preset}, on images stretched to {SIDE}x{SIDE}, batch {self.batch_size}", f"Cases: {sizes}"]
        return stock | {"configurations": {"2d": configuration}}, reasons


class EMFformerPaperPlanner(PaperPlanner):
    family, batch_size = "emf", 4

    def split(self, patients: list[list[str]]) -> dict[str, list[str]]:
        """The paper's ACDC split where patients have several scans, and its Hippocampus split elsewhere."""
        shares = (70, 10, 20) if any(len(cases) > 1 for cases in patients) else (50, 10, 20)
        return three_way_split(patients, shares, sum(shares))


class PPANPaperPlanner(PaperPlanner):
    family, batch_size = "ppan", 2

    def split(self, patients: list[list[str]]) -> dict[str, list[str]]:
        return three_way_split(patients, (3, 1, 1), None)

    def determine_normalization_scheme_and_whether_mask_is_used_for_norm(self) -> tuple[list[str], list[bool]]:
        """The paper's range for 8-bit photographs. Other images have no fixed range, and keep nnU-Net's rule."""
        schemes, masks = super().determine_normalization_scheme_and_whether_mask_is_used_for_norm()
        ranges = self.dataset_fingerprint["foreground_intensity_properties_per_channel"].values()
        if len(schemes) == 3 and all(each["min"] >= 0 and each["max"] <= 255 for each in ranges):
            return ["EMFSignedByteNormalization"] * 3, [False] * 3
        return schemes, masks
