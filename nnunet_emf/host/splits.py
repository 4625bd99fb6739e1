"""A data set's folds. nnU-Net copies them from the raw set once, and users may edit either file."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nnunet_emf.errors import UserError, some_of
from nnunet_emf.host import folders
from nnunet_emf.system.files import read_json, write_json

Split = dict[str, list[str]]

FOLDS = 5
SPLITS_NAME = "splits_final.json"
_LAST_COPIED = ".emf_copied_splits.json"
_HOST_SEED = 12345


def _read(file: Path) -> list[Split] | None:
    if not file.is_file():
        return None
    try:
        return [{part: sorted(split[part]) for part in ("train", "val")} for split in read_json(file)]
    except (KeyError, TypeError) as error:
        raise UserError(f'{file}: must list folds, each with its "train" and "val" cases') from error


def _raw_splits(dataset: str) -> list[Split] | None:
    return _read(folders.raw(dataset) / SPLITS_NAME) if os.environ.get(folders.RAW) else None


def current_splits(dataset: str) -> list[Split] | None:
    """The preprocessed folder's, unless the raw set's have changed since they were copied."""
    raw = _raw_splits(dataset)
    used = _read(folders.preprocessed(dataset) / SPLITS_NAME)
    copied = _read(folders.preprocessed(dataset) / _LAST_COPIED)
    return raw if raw and copied and raw != copied else used or raw


def cases_of(splits: list[Split]) -> set[str]:
    return {name for split in splits for names in split.values() for name in names}


def _host_splits(names: Collection[str]) -> list[Split]:
    """nnU-Net's own; with under five cases, one fold for each."""
    from nnunetv2.utilities.crossval_split import generate_crossval_split

    if len(names) < 2:
        raise UserError("One case cannot be split into folds. Train fold `all`.")
    splits = generate_crossval_split(sorted(names), seed=_HOST_SEED, n_splits=min(FOLDS, len(names)))
    return [{part: sorted(map(str, cases)) for part, cases in split.items()} for split in splits]


def splits_for(dataset: str, names: Collection[str]) -> list[Split]:
    """Folds that nnU-Net dealt are dealt again when the cases change. A user's own are kept."""
    splits = current_splits(dataset)
    if not splits:
        return _host_splits(names)
    dealt = cases_of(splits)
    if dealt != set(names) and not _raw_splits(dataset) and splits == _host_splits(dealt):
        return _host_splits(names)
    if missing := sorted(dealt - set(names)):
        raise UserError(
            f"{SPLITS_NAME} names cases that {dataset} does not have: {some_of(missing)}. Correct it, or make new "
            f"folds with `nnunet-emf convert raw {folders.dataset_id(dataset)} --overwrite`."
        )
    return splits


def settle_splits(dataset: str, names: Collection[str]) -> list[Split]:
    """Puts the folds where nnU-Net reads them. The write is atomic, for folds that start together."""
    base, splits = folders.preprocessed(dataset), splits_for(dataset, names)
    used = _read(base / SPLITS_NAME)
    if used != splits:
        if used:
            write_json(folders.new_earlier_folder(base) / SPLITS_NAME, used)
        write_json(base / SPLITS_NAME, splits)
    raw = _raw_splits(dataset)
    if raw and raw != _read(base / _LAST_COPIED):
        with suppress(OSError):  # training needs no write access here
            write_json(base / _LAST_COPIED, raw)
    if unused := sorted(set(names) - cases_of(splits)):
        print(f"These cases are in no fold of {base / SPLITS_NAME}, so no fold learns from them: {some_of(unused)}")
    return splits


def check_planner_accepts_splits(dataset: str) -> None:
    """nnU-Net's planner fails an assertion where the two files disagree."""
    file = folders.preprocessed(dataset) / SPLITS_NAME
    raw, used = _raw_splits(dataset), _read(file)
    if raw and used and used[: len(raw)] != raw:
        raise UserError(
            f"{file} holds other folds than the raw set's, and nnU-Net plans only where the two agree. "
            f"To keep these folds, copy that file to {folders.raw(dataset)}. To drop them, move it away."
        )


def check_fold_exists(fold: int | str, splits: list[Split]) -> None:
    """nnU-Net would draw a random split, which can put one patient on both sides."""
    if fold != "all" and not 0 <= int(fold) < len(splits):
        raise UserError(f"There is no fold {fold}: this data set has folds 0 to {len(splits) - 1}.")


def distinct_folds(splits: list[Split]) -> list[str]:
    """With under five patients, the converter's folds repeat."""
    return [str(number) for number, split in enumerate(splits) if split not in splits[:number]]
