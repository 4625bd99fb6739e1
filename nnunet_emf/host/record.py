"""What a fold was made from, and how that differs from what is there now."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from nnunet_emf.errors import UserError, listing
from nnunet_emf.host import folders
from nnunet_emf.host.contents import Contents, meaning_of, raw_contents, reference_digests
from nnunet_emf.host.fold_state import checkpoints, is_finished, validated_cases
from nnunet_emf.host.splits import Split, current_splits
from nnunet_emf.host.stamps import cases_folder, drop_outdated_references, plans_digest, stored_contents, write_stamp
from nnunet_emf.system.files import read_json, write_json

RECORD_NAME = "made_from.json"


@dataclass(frozen=True)
class Record:
    contents: Contents
    split: Split | None = None
    """None for fold `all`, and for the papers' protocols, whose split follows from the cases."""
    plans: str | None = None
    length: dict[str, float] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)


def installed_versions() -> dict[str, str]:
    return {name: version(name) for name in ("nnunet-emf", "nnunetv2", "torch")}


def write_record(fold: Path, record: Record) -> None:
    write_json(fold / RECORD_NAME, asdict(record))


def read_record(fold: Path) -> Record | None:
    if not (fold / RECORD_NAME).is_file():
        return None
    stored = read_json(fold / RECORD_NAME)
    return Record(**stored | {"contents": Contents(**stored["contents"])})


def _record_or_traces(fold: Path, dataset: str) -> Record:
    """A stock or released model has no record, but the files around it tell its labels and its validation cases."""
    if record := read_record(fold):
        return record
    description = read_json(fold.parent / "dataset.json")
    contents = Contents(meaning_of(description), {}, reference_digests(dataset, description["file_ending"]))
    follows_folds = fold.name != "fold_all" and "PaperTrainer" not in fold.parent.name
    if not follows_folds or not is_finished(fold):
        return Record(contents)
    return Record(contents, {"val": validated_cases(fold)})


def begun_folds(model: Path) -> list[Path]:
    """Not those that the user has set aside under another name."""
    if not (model / "dataset.json").is_file():
        return []
    return [
        fold for fold in sorted(model.iterdir()) if re.fullmatch(r"fold_(\d+|all)", fold.name) and checkpoints(fold)
    ]


def pin_records(dataset: str) -> None:
    """Writes down the traces of a data set's models that have no record, before those traces are replaced."""
    if not all(os.environ.get(variable) for variable in folders.VARIABLES):
        return
    for model in folders.results(dataset).glob("*"):
        for fold in begun_folds(model):
            if not (fold / RECORD_NAME).is_file():
                write_record(fold, _record_or_traces(fold, dataset))


@contextmanager
def stamping(dataset: str, plans: str, configuration: str) -> Iterator[None]:
    """Around nnU-Net's preprocessing. The raw set is read first, so an edit in the meantime shows as a change."""
    raw, digest = raw_contents(dataset), plans_digest(dataset, plans, configuration)
    if raw and reference_digests(dataset, raw.description["file_ending"]) != raw.labels:
        pin_records(dataset)
        drop_outdated_references(dataset, raw)
    yield
    if raw and (cases := cases_folder(dataset, plans, configuration)):
        description = read_json(folders.preprocessed(dataset) / "dataset.json")
        write_stamp(cases, replace(raw, description=meaning_of(description)), digest)


def _split_has_changed(fold: Path, record: Record, splits: list[Split] | None) -> bool:
    if not record.split or not splits:
        return False
    number = int(fold.name.removeprefix("fold_"))
    if number >= len(splits):
        return "train" in record.split  # a stock trainer draws such a fold by itself
    return any(names != splits[number][part] for part, names in record.split.items())


def model_changes(model: Path, with_plans: bool = True) -> list[str]:
    """What has changed since any of the model's folds began, in words."""
    folds = begun_folds(model)
    if not folds:
        return []
    dataset, configuration = model.parent.name, model.name.rpartition("__")[2]
    plans = read_json(model / "plans.json")["plans_name"]
    contents, splits = raw_contents(dataset), current_splits(dataset)
    if contents is None and (cases := cases_folder(dataset, plans, configuration)):
        contents = stored_contents(dataset, cases)
    digest = plans_digest(dataset, plans, configuration) if with_plans else None
    changes = []
    for fold in folds:
        record = _record_or_traces(fold, dataset)
        if contents:
            changes += record.contents.changes_to(contents)
        if _split_has_changed(fold, record, splits):
            changes.append("the split into folds changed")
        if record.plans and digest and record.plans != digest:
            changes.append(f"the plans changed: {plans}.json")
    return list(dict.fromkeys(changes))


def version_changes(model: Path) -> list[str]:
    """Worth saying, but a model stays valid when its software is upgraded."""
    now = installed_versions()
    records = filter(None, map(read_record, begun_folds(model)))
    used = {(name, number) for record in records for name, number in record.versions.items()}
    return [f"trained with {name} {number}; {now[name]} is installed" for name, number in used if number != now[name]]


def outdated_message(model: Path, changes: Iterable[str]) -> str:
    number = folders.dataset_id(model.parent.name)
    return (
        listing(f"{model} is outdated. Since it was trained:", changes)
        + f"\nTo train it again, add --restart to `nnunet-emf run {number}` or `submit`. That moves the old model "
        "aside, and deletes nothing. With nnU-Net's own commands, move its folder away yourself."
    )


def refuse_if_outdated(model: Path, with_plans: bool = True) -> None:
    if changes := model_changes(model, with_plans):
        raise UserError(outdated_message(model, changes))


def current_models(models: list[Path]) -> list[Path]:
    """Names those that are outdated, and stops if all are."""
    messages = {model: outdated_message(model, changes) for model in models if (changes := model_changes(model))}
    if messages and len(messages) == len(models):
        raise UserError("\n".join(messages.values()))
    for message in messages.values():
        print(f"Left out: {message}")
    return [model for model in models if model not in messages]
