"""A record of the files that were written into a folder, so that no other file there is ever replaced.

A file's own header cannot serve, because editors keep it.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.system.files import atomic_write
from nnunet_emf.system.locks import locked

FOLDER_NAME = ".nnunet-emf"
_RECORD_ENDING = ".json"


def digest_of(files: Iterable[Path]) -> str:
    """Of the files' bytes, whatever their names and places."""
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total.update(block)
    return total.hexdigest()


@dataclass(frozen=True)
class Origin:
    """What an output was made from, as digests, which name no path or person. A table of many scans has neither."""

    scan: str = ""
    recipe: str = ""


@dataclass(frozen=True)
class Entry:
    """One version of an output."""

    digest: str
    size: int
    modified: int
    origin: Origin
    details: str
    """Whatever the writer wants to know of the file later."""


class Ledger:
    """Each output has a record of its own, so that runs on several machines share no file but the lock."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.records = folder / FOLDER_NAME

    def outputs(self) -> list[Path]:
        """The recorded files that still exist."""
        names = (record.relative_to(self.records).with_suffix("") for record in self.records.rglob("*.json"))
        return sorted(self.folder / name for name in names if (self.folder / name).is_file())

    def entries(self, path: Path) -> list[Entry]:
        """The latest first. A damaged record counts as none, which keeps its file."""
        try:
            stored = json.loads(self._record_of(path).read_bytes())
            return [Entry(**each | {"origin": Origin(**each["origin"])}) for each in stored]
        except FileNotFoundError, ValueError, TypeError, KeyError:
            return []

    def untouched(self, path: Path) -> Entry | None:
        """The entry of a file that is, byte for byte, as it was written."""
        entries = self.entries(path) if path.is_file() else []
        digest = digest_of([path]) if entries else None
        return next((entry for entry in entries if entry.digest == digest), None)

    def seems_untouched(self, path: Path) -> Entry | None:
        """Reads no file that has its recorded size and time. Good for listing, but never for replacing."""
        status = path.stat()
        for entry in self.entries(path):
            if (entry.size, entry.modified) == (status.st_size, status.st_mtime_ns):
                return entry
        return self.untouched(path)

    def check_replaceable(self, path: Path, origin: Origin) -> None:
        if not os.path.lexists(path):
            return
        entry = self.untouched(path)
        if entry and entry.origin.scan == origin.scan:
            return
        if entry:
            reason = "was made from another scan"
        elif self.entries(path):
            reason = "was changed after it was written"
        else:
            reason = "exists and is not a prediction that this folder has a record of"
        raise UserError(f"{path}: {reason}, so it was kept; --overwrite replaces it")

    @contextmanager
    def writing(
        self, origins: Mapping[Path, Origin], overwrite: bool, details: Mapping[Path, str] | None = None
    ) -> Iterator[dict[Path, Path]]:
        """Yields a hidden file for each path. When the block has filled them, they all take their places, or none."""
        for path in origins:
            self._record_of(path).parent.mkdir(parents=True, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as renames:
            unfinished = {path: renames.enter_context(atomic_write(path)) for path in origins}
            yield unfinished
            entries = {
                path: _describe(file, origins[path], (details or {}).get(path, "")) for path, file in unfinished.items()
            }
            with locked(self.records / "outputs.lock"):
                # An editor or another run may have written since the work began.
                for path in () if overwrite else origins:
                    self.check_replaceable(path, origins[path])
                for path, entry in entries.items():
                    self._add(path, entry)
                renames.close()

    def _record_of(self, path: Path) -> Path:
        return self.records / f"{path.relative_to(self.folder)}{_RECORD_ENDING}"

    def _add(self, path: Path, entry: Entry) -> None:
        """The version on disk stays in the record, so a kill before the rename leaves no file unknown."""
        versions = [each for each in (entry, self.untouched(path)) if each]
        with atomic_write(self._record_of(path)) as unfinished:
            unfinished.write_text(json.dumps(versions, default=vars))


def _describe(file: Path, origin: Origin, details: str) -> Entry:
    status = file.stat()
    return Entry(digest_of([file]), status.st_size, status.st_mtime_ns, origin, details)
