"""nnU-Net's three folders and the data sets in them, without importing nnU-Net."""

import os
import re
from pathlib import Path

from nnunet_emf.errors import UserError, listing

RAW, PREPROCESSED, RESULTS = VARIABLES = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")


def folder(variable: str) -> Path:
    if not os.environ.get(variable):
        exports = [f"export {name}=$HOME/nnunet/{name}" for name in VARIABLES]
        raise UserError(listing(f"{variable} is not set. nnU-Net needs three folders, for example:", exports))
    return Path(os.environ[variable]).absolute()


def raw(dataset: str) -> Path:
    return folder(RAW) / dataset


def preprocessed(dataset: str) -> Path:
    return folder(PREPROCESSED) / dataset


def results(dataset: str) -> Path:
    return folder(RESULTS) / dataset


def new_earlier_folder(parent: Path) -> Path:
    """earlier/1, earlier/2 and so on, for what would otherwise be replaced. No command looks for models that deep."""
    number = 1
    while True:
        try:
            (parent / "earlier" / str(number)).mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return parent / "earlier" / str(number)


def folders_with_id(dataset_id: int) -> list[Path]:
    """Everything that nnU-Net keeps under this id."""
    roots = dict.fromkeys(folder(variable) for variable in VARIABLES if os.environ.get(variable))
    return [path for root in roots for path in sorted(root.glob(f"Dataset{dataset_id:03d}_*"))]


def dataset_id(id_or_name: str) -> int:
    match = re.fullmatch(r"(?:Dataset)?(\d{1,3})(?:_.*)?", id_or_name)
    if match is None:
        raise UserError(f"{id_or_name!r} is neither a data set's id, such as 4, nor its name, such as Dataset004_Name.")
    return int(match[1])


def dataset_name(id_or_name: str) -> str:
    number = dataset_id(id_or_name)
    names = sorted({path.name for path in folders_with_id(number)})
    if not names:
        raise UserError(f"There is no data set {number} in {folder(RAW)}. Make one with `nnunet-emf convert`.")
    if len(names) > 1:
        raise UserError(f"Several data sets have id {number}: {', '.join(names)}.")
    return names[0]
