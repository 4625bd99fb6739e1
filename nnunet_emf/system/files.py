"""Listing users' folders, and writing files whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_emf.errors import UserError


def is_clutter(name: str) -> bool:
    """Whether an operating system or editor left this file or folder there."""
    return name.startswith(".") or name.casefold() in ("thumbs.db", "desktop.ini", "__macosx")


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without clutter."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        # A link back up the tree would list the same files without end.
        folders[:] = [f for f in folders if not is_clutter(f) and not here.is_relative_to((here / f).resolve())]
        found += [Path(parent, name) for name in names if not is_clutter(name)]
    return sorted(found)


def split_ending(path: Path) -> tuple[str, str]:
    """("scan.v2", ".nii.gz") for scan.v2.NII.GZ."""
    ending = ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
    return path.name[: len(path.name) - len(ending)], ending


@contextmanager
def atomic_write(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields a hidden path with the same ending, which replaces `path` once the block has succeeded.

    `durable` waits for the disk first, so that a power cut cannot leave the new name on an empty file.
    """
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{split_ending(path)[1]}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of the file to write.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read as JSON ({error})") from error


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")
