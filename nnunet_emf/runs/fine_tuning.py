"""Handing a trained model's plans and weights over to another data set."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.contents import case_files, file_digest, json_digest, raw_contents
from nnunet_emf.host.fold_state import FINAL, locate_folds
from nnunet_emf.host.plans import Json, channel_names, spec_from_plans
from nnunet_emf.host.record import read_record
from nnunet_emf.images.photos import PHOTO_ENDINGS
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline.layout import KEY
from nnunet_emf.system.files import read_json, write_json


def _inputs(description: Json) -> str:
    """In words. Two sets with the same words can share plans."""
    kinds = ["CT" if name.strip().casefold() == "ct" else "not CT" for name in channel_names(description)]
    kind = "pictures" if description["file_ending"].lower() in PHOTO_ENDINGS else "volumes"
    return f"{kind} with {len(kinds)} channel{'s' * (len(kinds) != 1)} ({', '.join(kinds)})"


def _classes(description: Json) -> tuple[list[tuple[str, object]], object]:
    labels = [(name.strip().casefold(), value) for name, value in description["labels"].items() if name != "ignore"]
    order = description.get("regions_class_order")
    return labels if order else sorted(labels), order


@dataclass(frozen=True)
class Source:
    model: Path
    folds: tuple[Path, ...]
    net: str
    configuration: str
    tag: str
    """Part of the new plans' name, so that models with different starts never share a folder."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        from nnunet_emf.host.results import load_checkpoint
        from nnunet_emf.networks.building import planned_family

        if not folder.is_dir():
            raise UserError(f"--from takes a model's results folder, and {folder} is not a folder.")
        model, folds = locate_folds(folder.absolute())
        name = load_checkpoint(folds[0])["init_args"]["configuration"]
        family = planned_family(read_json(model / "plans.json")["configurations"][name])
        if family is None:
            raise UserError(f"{model} is neither an EMF-former nor a PPAN. `nnunet-emf distill` learns from any model.")
        net = next(net for net, each in FAMILIES.items() if each == family)
        digest = json_digest([file_digest(fold / FINAL) for fold in folds])
        return cls(model, tuple(folds), net, name, f"from_{digest[:8]}")

    def check_fits(self, dataset: str) -> None:
        raw = raw_contents(dataset)
        if raw is None:
            raise UserError(f"{dataset} is not in {folders.folder(folders.RAW)}.")
        ours, theirs = _inputs(raw.description), _inputs(read_json(self.model / "dataset.json"))
        if ours != theirs:
            raise UserError(f"{self.model} takes {theirs}, but {dataset} has {ours}. Train without --from.")
        self._check_scale(dataset)
        records = filter(None, map(read_record, self.folds))
        known = {digest for record in records for digest in record.contents.images.values()}
        if shared := len(known & set(raw.images.values())):
            print(
                f"Note: {shared} of these cases are in the data set of {self.model.name} too, which can flatter Dice."
            )

    def _check_scale(self, dataset: str) -> None:
        """The new model would refuse the same scans as the old one."""
        from nnunet_emf.images.formats import read_image
        from nnunet_emf.pipeline.placement import place

        plans = read_json(self.model / "plans.json")
        spec = spec_from_plans(
            plans, plans["configurations"][self.configuration], read_json(self.model / "dataset.json")
        )
        files = [Path(file) for file in next(iter(case_files(dataset).values()))["images"]]
        image = read_image(files, spec.channels)
        place(image.voxels, image.geometry, spec, files[0])

    def hand_over(self, dataset: str, plans_name: str) -> None:
        from nnunet_emf.host.results import load_checkpoint
        from nnunet_emf.trainers.fine_tuning import START_KEY, save_start

        base = folders.preprocessed(dataset)
        shutil.copyfile(folders.raw(dataset) / "dataset.json", base / "dataset.json")
        save_start(base, plans_name, {fold.name: load_checkpoint(fold)["network_weights"] for fold in self.folds})
        keeps_outputs = _classes(read_json(base / "dataset.json")) == _classes(read_json(self.model / "dataset.json"))
        plans = read_json(self.model / "plans.json")
        configuration = plans["configurations"][self.configuration]
        if not keeps_outputs:
            print("The labels differ from the model's, so its output layers start afresh, and there is no Dice before.")
            configuration[KEY]["usual_labels"] = None
        configuration |= {"data_identifier": f"{plans_name}_2d", START_KEY: {"keeps_outputs": keeps_outputs}}
        plans |= {"dataset_name": dataset, "plans_name": plans_name, "configurations": {"2d": configuration}}
        write_json(base / f"{plans_name}.json", plans)
