"""What every converter hands to the writer: a list of cases and the way to read one."""

import hashlib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.system.files import split_ending
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

Finding = TypeVar("Finding")


@dataclass(frozen=True)
class Entry:
    """One image or mask among the user's files: a file, or the files of a DICOM series."""

    files: tuple[Path, ...]
    name: str = ""
    """Its path below the folder that the user gave, without the ending."""
    ending: str = ""
    role: str = ""
    """What tells it from the case's other images or masks, such as t1 or liver."""

    @classmethod
    def of(cls, path: Path, folder: Path | None = None) -> "Entry":
        stem, ending = split_ending(path)
        name = path.relative_to(folder or path.parent).with_name(stem).as_posix()
        return cls((path,), name, path.name[len(stem) :] if ending else "")

    @property
    def path(self) -> Path:
        return self.files[0] if len(self.files) == 1 else self.files[0].parent

    @property
    def shown(self) -> str:
        return self.name + self.ending


@dataclass(frozen=True)
class Case:
    name: str
    images: tuple[Entry, ...]
    masks: tuple[Entry, ...]
    patient: str = ""
    """Cases of one patient stay on one side of every fold. If the source does not say, the names decide."""
    group: str = ""
    """Groups are spread evenly over the folds."""
    is_test: bool = False
    details: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_files(cls, name: str, image: Path, mask: Path | None, is_test: bool) -> "Case":
        return cls(name, (Entry.of(image),), (Entry.of(mask),) if mask else (), is_test=is_test)

    @property
    def files(self) -> list[Path]:
        return [file for entry in (*self.images, *self.masks) for file in entry.files]


@dataclass(frozen=True)
class Written:
    """One written case, for the summary and the contact sheet."""

    labels: np.ndarray | None = None
    preview: Callable[[], tuple[Image.Image, np.ndarray]] | None = None
    checksum: str = ""
    """Of the image's values, so that copies of one image are known as such."""


@dataclass(kw_only=True)
class Source(ABC):
    name: str
    cases: list[Case]
    channels: list[str]
    labels: dict[str, int]
    file_ending: str
    label_values: list[int] = field(default_factory=list)
    """The user's own value for each label, where they differ."""
    patient_pattern: str | None = None
    findings: list[str] = field(default_factory=list)
    """What was concluded from the files, for the user to check."""
    credit: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)
    highlights: set[str] = field(default_factory=set)
    """Corrected cases, which lead the contact sheet."""

    @abstractmethod
    def check(self) -> None:
        """Reads every file, settles what only the whole set can tell, and stops if anything is wrong."""

    @abstractmethod
    def write(self, case: Case, images: list[Path], label: Path) -> Written:
        """Writes one case. `images` offers a path for each channel."""

    def survey(self, inspect: Callable[[Case], Finding]) -> list[Finding]:
        """Inspects all cases in parallel, then raises one error that lists every problem."""

        def attempt(case: Case) -> Finding | UserError:
            try:
                return inspect(case)
            except UserError as error:
                return error

        results = list(progress_bar(map_in_threads(attempt, self.cases), "Checking", total=len(self.cases)))
        problems = [*self.problems, *name_clashes(self.cases), *(str(r) for r in results if isinstance(r, UserError))]
        if not any(not case.is_test for case in self.cases):
            problems.append("there is no training case with both an image and a label")
        if problems:
            raise UserError(listing("Nothing was converted. Mend or remove these:", by_cause(problems)))
        return [result for result in results if not isinstance(result, UserError)]


def read_all(*readers: Callable[[], Any]) -> list[Any]:
    """Runs every reader before it raises, so that a bad image does not hide a bad mask."""
    results, problems = [], []
    for read in readers:
        try:
            results.append(read())
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))
    return results


def case_name(text: str) -> str:
    """A name that nnU-Net and shells take as it is: letters of any script, digits, - and _."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    name = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", bare)).strip("_-") or "case"
    # nnU-Net takes a preprocessed file that ends in _seg for another case's labels.
    return re.sub(r"_seg$", "-seg", name)


def name_clashes(cases: Sequence[Case]) -> list[str]:
    files = defaultdict(list)
    for case in cases:
        files[case.name.casefold(), case.is_test].append(str(case.images[0].path))
    return [f"{' and '.join(each)}: would both be case {name}" for (name, _), each in files.items() if len(each) > 1]


def checksum(voxels: np.ndarray) -> str:
    return hashlib.sha1(np.ascontiguousarray(voxels).data, usedforsecurity=False).hexdigest()
