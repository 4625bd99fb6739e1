"""What every converter hands to the writer: a list of cases and the way to read one."""

import hashlib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nnunet_emf.dataset_conversion.classes import Classes
from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import known_ending
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

if TYPE_CHECKING:
    from nnunet_emf.images.dicom.listing import SegmentationFile, Series

LABELS_NOTE = "nnunet-emf raw labels"
"""In a raw set's label files, so that the report can tell copies of them from masks with the user's own values."""


@dataclass(frozen=True)
class Entry:
    """One image or mask among the user's files: a file, or the files of a DICOM series."""

    files: tuple[Path, ...]
    name: str = ""
    """Its path below the folder that the user gave, without the ending."""
    ending: str = ""
    role: str = ""
    """What tells it from the case's other images or masks, such as t1 or liver."""
    dicom: Series | SegmentationFile | None = field(default=None, compare=False)

    @classmethod
    def of(cls, path: Path, folder: Path | None = None) -> Entry:
        length = len(".seg.nrrd" if path.name.lower().endswith(".seg.nrrd") else known_ending(path))
        stem = path.name[: len(path.name) - length]
        name = (path.parent.relative_to(folder or path.parent) / stem).as_posix()
        return cls((path,), name, path.name[len(stem) :])

    @property
    def path(self) -> Path:
        return self.files[0].parent if self.dicom and len(self.files) > 1 else self.files[0]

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
    details: dict[str, str | int] = field(default_factory=dict)

    @classmethod
    def of_files(cls, name: str, image: Path, mask: Path | None, is_test: bool) -> Case:
        return cls(name, (Entry.of(image),), (Entry.of(mask),) if mask else (), is_test=is_test)

    @property
    def files(self) -> list[Path]:
        return [file for entry in (*self.images, *self.masks) for file in entry.files]


@dataclass(frozen=True)
class Written:
    """One written case, for the summary and the contact sheet."""

    labels: np.ndarray | None = None
    preview: Callable[[], tuple[Image.Image, np.ndarray]] | None = None


@dataclass(kw_only=True)
class Source(ABC):
    name: str
    cases: list[Case]
    channels: list[str]
    labels: dict[str, int]
    file_ending: str
    extras: dict[str, object] = field(default_factory=dict)
    """More entries for dataset.json, such as the credit."""
    classes: Classes | None = None
    """How the user's masks became labels, where the source did not hold labels already."""
    origins: list[Path] = field(default_factory=list)
    """The folders, archives and tables that the user named."""
    findings: list[str] = field(default_factory=list)
    """What was concluded from the files, for the user to check."""
    checksums: dict[str, str] = field(default_factory=dict)
    """Of each case's image, so that copies are known as such."""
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

    def remember(self, case: Case, voxels: np.ndarray) -> None:
        self.checksums[case.name] = checksum(voxels)

    def survey[Finding](self, inspect: Callable[[Case], Finding]) -> list[Finding]:
        """Inspects all cases in parallel, then raises one error that lists every problem."""

        def attempt(case: Case) -> Finding | UserError:
            try:
                return inspect(case)
            except UserError as error:
                return error

        results = list(progress_bar(map_in_threads(attempt, self.cases), "Checking", total=len(self.cases)))
        problems = [*self.problems, *name_clashes(self.cases), *(str(r) for r in results if isinstance(r, UserError))]
        if not problems and all(case.is_test for case in self.cases):
            problems.append("there is no training case with both an image and a label")
        if problems:
            raise UserError(listing("Nothing was converted. Mend or remove these:", by_cause(problems)))
        return [result for result in results if not isinstance(result, UserError)]


def checksum(values: np.ndarray) -> str:
    return hashlib.sha1(np.ascontiguousarray(values).data, usedforsecurity=False).hexdigest()


def read_both[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Runs both readers before it raises, so that a bad image does not hide a bad mask."""
    try:
        one = first()
    except UserError as error:
        try:
            second()
        except UserError as another:
            raise UserError(f"{error}\n{another}") from error
        raise
    return one, second()


def case_name(text: str) -> str:
    """A name that nnU-Net and shells take as it is: letters of any script, digits, - and _."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    name = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", bare)).strip("_-") or "case"
    # nnU-Net takes a preprocessed file that ends in _seg for another case's labels.
    return re.sub(r"_seg$", "-seg", name)


def name_clashes(cases: Sequence[Case]) -> list[str]:
    files = defaultdict(list)
    for case in cases:
        files[case.name.casefold()].append(str(case.images[0].path))
    return [f"{' and '.join(each)}: would both be case {name}" for name, each in files.items() if len(each) > 1]


def with_own_test_names(cases: Sequence[Case]) -> list[Case]:
    """Many sets number their test cases from 1 again."""
    trained = {case.name.casefold() for case in cases if not case.is_test}
    if not any(case.is_test and case.name.casefold() in trained for case in cases):
        return list(cases)
    return [replace(case, name=f"test_{case.name}") if case.is_test else case for case in cases]
