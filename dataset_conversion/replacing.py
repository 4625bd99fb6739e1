"""Puts a new data set in the place of an old one, without harm to the source or to trained models."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnunet_emf.errors import UserError, listing
from nnunet_emf.host import folders

_MODEL_ENDINGS = (".pth", ".safetensors", ".onnx")


def check_id(dataset_id: int, overwrite: bool) -> None:
    folders.folder(folders.RAW)
    if not 0 < dataset_id < 1000:
        raise UserError(f"--id must be between 1 and 999, not {dataset_id}.")
    taken = folders.folders_with_id(dataset_id)
    if taken and not overwrite:
        heading = (
            f"Id {dataset_id} is taken. Choose another --id, or replace it with --overwrite. "
            f"To check that set and give it folds where it lies, run `nnunet-emf convert raw {dataset_id}`:"
        )
        raise UserError(listing(heading, map(str, taken)))


def _place(path: Path) -> Path:
    """Where a file or link itself lies."""
    return path.parent.resolve() / path.name


def _stops_on_the_way(paths: Iterable[Path]) -> set[Path]:
    """Every folder, link and file that opening these paths goes through."""
    waiting, seen = [path.absolute() for path in paths], set()
    while waiting:
        path = waiting.pop()
        if path not in seen:
            seen.add(path)
            waiting.append(path.parent)
            if path.is_symlink():
                waiting.append(path.parent.resolve() / path.readlink())
    return {_place(path) for path in seen}


def _holds_models(folder: Path) -> bool:
    return any(name.endswith(_MODEL_ENDINGS) for _, _, names in os.walk(folder) for name in names)


def _model_inside(folder: Path, results: Path | None) -> Path | None:
    """A saved model, or a link to one, that removing the folder would take along."""
    for parent, subfolders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*subfolders, *names)):
            if path.suffix in _MODEL_ENDINGS:
                return path
            leads_to_results = path.is_symlink() and results and path.resolve().is_relative_to(results.resolve())
            if leads_to_results or (path.is_symlink() and _holds_models(path)):
                return path
    return None


def _check_expendable(outdated: list[Path], sources: Iterable[Path], results: Path | None) -> None:
    source_stops = _stops_on_the_way(sources)
    model_stops = _stops_on_the_way([results, *results.glob("*"), *results.glob("*/*")] if results else [])
    advice = "which --overwrite would remove. Move it out, or choose another --id."
    for path in outdated:
        if _place(path) in source_stops:
            raise UserError(f"The source lies in {path}, {advice}")
        if _place(path) in model_stops:
            raise UserError(f"The folder of trained models lies in {path}, {advice}")
        if model := _model_inside(path, results):
            raise UserError(f"{model} is a trained model, or a link to models. It lies in {path}, {advice}")


def find_outdated(target: Path, dataset_id: int, sources: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The folders that --overwrite removes, the raw set and what was preprocessed from it, and the models that stay."""
    results = folders.folder(folders.RESULTS) if os.environ.get(folders.RESULTS) else None
    outdated, models = [], []
    for path in folders.folders_with_id(dataset_id):
        if results is None or path.parent.resolve() != results.resolve():
            outdated.append(path)
        elif path.name != target.name or path.parent.resolve() == target.parent.resolve():
            raise UserError(f"{path} holds models under id {dataset_id}. Move it away, or choose another --id.")
        else:
            models.append(path)
    if outdated:
        _check_expendable(outdated, sources, results)
    return outdated, models


def _remove(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path)


def _check_still_free(target: Path, known: list[Path]) -> None:
    """Another conversion may have taken the id while this one ran."""
    dataset_id = folders.dataset_id(target.name)
    for path in folders.folders_with_id(dataset_id):
        if path.parent == target.parent and path not in known:
            raise UserError(f"{path} took id {dataset_id} while this set was being converted. Choose another --id.")


@contextmanager
def staged(target: Path, outdated: list[Path]) -> Iterator[Path]:
    """A hidden folder that takes the place of `target` when the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    raw_sets = [path for path in outdated if path.parent == target.parent]
    derived = [path for path in outdated if path.parent.resolve() != target.parent.resolve()]
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=target.parent) as scratch:
        staging = Path(scratch, "new")
        staging.mkdir()
        yield staging
        _check_still_free(target, raw_sets)
        for path in derived:
            _remove(path)
        try:
            for path in raw_sets:
                path.rename(Path(scratch, path.name))
            staging.rename(target)
        except BaseException:
            for path in raw_sets:
                if not os.path.lexists(path):
                    Path(scratch, path.name).rename(path)
            raise
