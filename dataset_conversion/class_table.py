"""Reads the names of label values from a table: CSV, JSON, or the label file of ITK-SNAP, Slicer or FreeSurfer."""

import csv
import re
from collections import Counter
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.system.files import read_json

USUAL_NAMES = ("dataset.json", "labels.csv", "labels.tsv", "labels.txt", "labels.json", "classes.csv")
_VALUE_HEADINGS = ("value|intensity", "label|class", r"number|index|\bid|id\b|\bno\b")
_NAME_HEADINGS = ("name", "structure|organ|region|description", "label|class")
_WHOLE_NUMBER = re.compile(r"[-+]?\d+(?:[.,]0{1,2})?")

Row = list[str]


def _is_value(cell: str) -> bool:
    return bool(_WHOLE_NUMBER.fullmatch(cell))


def _is_name(cell: str) -> bool:
    return any(character.isalpha() for character in cell)


def _is_entry(row: Row) -> bool:
    return any(map(_is_value, row)) and any(map(_is_name, row))


def _rows(lines: list[str]) -> list[Row]:
    """Split at the first kind of separator that gives about as many entries as any."""

    def split(separator: str) -> list[Row]:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]

    tables = [split(separator) for separator in "\t;,|:="]
    best = max(tables, key=lambda rows: sum(map(_is_entry, rows)))
    spaced = [_split_at_spaces(line) for line in lines]
    return best if 2 * sum(map(_is_entry, best)) >= sum(map(_is_entry, spaced)) else spaced


def _split_at_spaces(line: str) -> Row:
    """A name may be quoted, and is otherwise all words that stand between the value and a colour's numbers."""
    if quoted := re.fullmatch(r'\s*(\d+)\s[^"]*"(.*)"\s*', line):
        return [quoted[1], quoted[2]]
    plain = re.fullmatch(r"\s*(\d+)\s+(.+?)(?:(?:\s+\d+){3,4})?\s*", line)
    return [plain[1], plain[2]] if plain else []


def _column(candidates: list[int], heading: Row, wanted: tuple[str, ...], what: str, path: Path) -> int:
    if not candidates:
        raise UserError(f"{path}: has no column of {what}")
    if len(candidates) == 1 or not heading:
        return candidates[0]
    for pattern in wanted:
        titled = [column for column in candidates if re.search(pattern, heading[column].replace("_", " "), re.I)]
        if titled:
            return titled[0]
    title = wanted[0].split("|")[0]
    raise UserError(f'{path}: has several columns that may hold the {what}; head the right one "{title}"')


def _from_text(path: Path) -> list[tuple[int, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        rows = _rows([line for line in lines if not line.lstrip().startswith("#")])
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path}: cannot be read as UTF-8 text; save it as CSV UTF-8 ({error})") from error
    entries = [row for row in rows if _is_entry(row)]
    if not entries:
        raise UserError(f"{path}: has no row with a label value and a name, such as 1,liver")
    width = max(map(len, entries))
    padded = [row + [""] * (width - len(row)) for row in rows if any(row)]
    entries = [row for row in padded if _is_entry(row)]
    above = padded[: padded.index(entries[0])]
    heading = above[-1] if above and sum(map(bool, above[-1])) > 1 else []
    columns = [[row[column] for row in entries] for column in range(width)]
    values = [column for column in range(width) if sum(map(_is_value, columns[column])) > len(entries) / 2]
    names = [column for column in range(width) if sum(map(_is_name, columns[column])) > len(entries) / 2]
    value = _column(values, heading, _VALUE_HEADINGS, "label values", path)
    name = _column(names, heading, _NAME_HEADINGS, "names", path)
    return [(int(re.split("[.,]", row[value])[0]), row[name]) for row in entries if _is_value(row[value]) and row[name]]


def _from_json(path: Path) -> list[tuple[int, str]]:
    """Names by value, as in the Decathlon, or values by name, as in nnU-Net."""
    content = read_json(path)
    table = content.get("labels", content) if isinstance(content, dict) else None
    pairs = [(str(key), str(item)) for key, item in table.items()] if isinstance(table, dict) else []
    if pairs and all(key.isdecimal() for key, _ in pairs):
        return [(int(value), name) for value, name in pairs]
    if pairs and all(item.isdecimal() for _, item in pairs):
        return [(int(value), name) for name, value in pairs]
    raise UserError(f'{path}: is not a table of label values and names, such as {{"1": "liver"}}')


def read_class_table(path: Path) -> dict[int, str]:
    """Each value's name. Values that share a name stay apart, as "name (3)" and "name (4)"."""
    name_of: dict[int, str] = {}
    for value, text in _from_json(path) if path.suffix.lower() == ".json" else _from_text(path):
        name = " ".join(text.split())
        if name_of.setdefault(value, name) != name:
            raise UserError(f"{path}: calls the value {value} both {name_of[value]!r} and {name!r}")
    uses = Counter(name_of.values())
    return {value: name if uses[name] == 1 else f"{name} ({value})" for value, name in name_of.items()}
