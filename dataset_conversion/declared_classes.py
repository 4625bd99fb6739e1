"""The classes of a set's masks: those that the user names, on the command line or in a table, or else inferred."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import ImageColor

from nnunet_emf.dataset_conversion.class_table import read_class_table
from nnunet_emf.dataset_conversion.classes import BACKGROUND, IGNORE, Classes, Contents, structure_key
from nnunet_emf.dataset_conversion.inferred_classes import classes_of_structures, classes_of_values
from nnunet_emf.dataset_conversion.mask_values import pack
from nnunet_emf.errors import UserError, by_cause, listing, some_of

_NUMBER = re.compile(r"-?\d+")


def _reserved(name: str) -> str:
    """nnU-Net knows the background and the ignore label by their names in lower case."""
    return name.casefold() if name.casefold() in (BACKGROUND, IGNORE) else name


@dataclass(frozen=True)
class Declaration:
    marks: dict[str, list[str]] = field(default_factory=dict)
    """For each class, its values, its colours, or the names of its structures."""
    table: Path | None = None
    option: str = "--labels"

    @classmethod
    def of_table(cls, table: Path, option: str = "--labels") -> Declaration:
        marks: dict[str, list[str]] = {}
        for value, name in sorted(read_class_table(table).items()):
            marks.setdefault(_reserved(name) if value else BACKGROUND, []).append(str(value))
        return cls(marks, table, option)

    @classmethod
    def of(cls, arguments: Sequence[str], option: str = "--labels") -> Declaration:
        """From a table's path, or from arguments such as ["tongue=255,1", "lesion=#800000", "tumour=GTV", "liver"]."""
        if len(arguments) == 1 and Path(arguments[0]).is_file():
            return cls.of_table(Path(arguments[0]), option)
        marks: dict[str, list[str]] = {}
        for argument in arguments:
            name, _, values = argument.rpartition("=") if "=" in argument else (argument, "", "")
            if not name.strip():
                raise UserError(f"{option} takes NAME=VALUE, such as lesion=200 or lesion=#800000, not {argument!r}.")
            marks.setdefault(_reserved(name.strip()), []).extend(filter(None, map(str.strip, values.split(","))))
        return cls(marks, option=option)

    @property
    def names_classes(self) -> bool:
        return bool(self.marks.keys() - {BACKGROUND, IGNORE})

    def _structures(self, name: str) -> list[str]:
        return [structure_key(mark) for mark in (name, *self.marks.get(name, ())) if not _NUMBER.fullmatch(mark)]

    @property
    def wanted_structures(self) -> set[str] | None:
        """None stands for all."""
        keys = {key for name in self.marks if name != BACKGROUND for key in self._structures(name)}
        return keys if self.names_classes else None

    def _values(self, name: str, has_structures: bool) -> list[int]:
        marks = self.marks.get(name, [])
        if has_structures:
            return [int(mark) for mark in marks if _NUMBER.fullmatch(mark)]
        if not marks and name != BACKGROUND:
            raise UserError(f"{self.option} takes NAME=VALUE or a table's file, and {name!r} is neither.")
        try:
            return [_parse_value(mark) for mark in marks]
        except ValueError as error:
            raise UserError(f"{self.option} takes NAME=VALUE, such as a=200 or a=#800000 ({name}: {error}).") from error

    def all_classes(self, masks: Sequence[Contents]) -> Classes:
        """Whether the masks hold them or not."""
        has_structures = any(mask.structures for mask in masks)
        names = sorted({BACKGROUND: [], **self.marks}, key=lambda name: name == IGNORE)  # nnU-Net wants it last
        values = [self._values(name, has_structures) for name in names]
        label_of = {value: label for label, own in enumerate(values) for value in own}
        if len(label_of) < sum(len(set(own)) for own in values):
            raise UserError(f"{self.option} gives one value to two classes.")
        if label_of.get(0, 0) == 0:
            label_of = {0: 0} | label_of
        keys = {key: label for label, name in enumerate(names) if label for key in self._structures(name)}
        return Classes(names, label_of, keys if has_structures else {}).fitted_to(masks)

    def _with_the_rest_inferred(self, masks: Sequence[Contents], object_name: str) -> Classes:
        said = self.all_classes(masks)
        spoken_for = said.label_of.keys() - {0}
        rest = [replace(mask, values=tuple(v for v in mask.values if v not in spoken_for)) for mask in masks]
        if any(mask.structures for mask in masks):
            found = classes_of_structures(rest, self.option)
        else:
            found = classes_of_values([*rest, Contents(Path(), (0,))] if spoken_for else rest, object_name, self.option)
        names = list(dict.fromkeys([*found.names, *said.names]))
        label_of = {value: names.index(said.names[label]) for value, label in said.label_of.items()}
        structures = {key: names.index(said.names[label]) for key, label in said.label_of_structure.items()}
        return Classes(names, found.label_of | label_of, found.label_of_structure | structures)

    def classes(self, masks: Sequence[Contents], object_name: str = "foreground") -> Classes:
        if not self.names_classes:
            return self._with_the_rest_inferred(masks, object_name)
        classes = self.all_classes(masks)
        if strangers := classes.strangers(masks):
            raise UserError(
                listing(f"These masks hold values that {self.table or self.option} lacks:", by_cause(strangers))
            )
        used = _labels_in(masks, classes)
        if self.table:  # A table may list a whole atlas.
            unused = {name for label, name in enumerate(classes.names) if label not in used} - {BACKGROUND}
            marks = {name: own for name, own in self.marks.items() if name not in unused}
            return replace(self, marks=marks).all_classes(masks)
        found = list(dict.fromkeys(structure.name for mask in masks for structure in mask.structures))
        if found and (missing := [name for label, name in enumerate(classes.names) if label and label not in used]):
            raise UserError(f"No mask has the structure {some_of(missing)}. They hold {some_of(found, 30)}.")
        return classes


def _parse_value(text: str) -> int:
    return int(text) if _NUMBER.fullmatch(text) else int(pack(np.array(ImageColor.getrgb(text)[:3])))


def _labels_in(masks: Sequence[Contents], classes: Classes) -> set[int]:
    keys = {structure_key(structure.name) for mask in masks for structure in mask.structures if structure.voxels}
    by_value = {classes.label_of[value] for mask in masks for value in mask.values}
    return by_value | {label for key, label in classes.label_of_structure.items() if key in keys}
