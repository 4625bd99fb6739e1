"""Reads the names of label values from a table: CSV, JSON, or the label file of ITK-SNAP, Slicer or FreeSurfer."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.system.files import read_json

USUAL_NAMES = ("dataset.json", "labels.csv", "labels.tsv", "labels.txt", "labels.json", "classes.csv")
_VALUE_HEADINGS = ("value|intensity", "label|class", r"number|index|\bid|id\b|\bno\b")
_NAME_HEADINGS = ("name", "structure|organ|region|description", "label|class")
_WHOLE_NUMBER = re.compile(r"[-+]?\d+(?:[.,]0{1,2})?")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #REF!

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


def _titled(columns: Iterable[int], heading: Row, wanted: tuple[str, ...]) -> list[int]:
    """The columns whose titles match, the likeliest first."""
    titles = {column: heading[column].replace("_", " ") for column in columns if heading}
    return [column for pattern in wanted for column, title in titles.items() if re.search(pattern, title, re.I)]


def _column(candidates: list[int], heading: Row, wanted: tuple[str, ...], path: Path) -> int:
    title = wanted[0].split("|")[0]
    if not candidates:
        raise UserError(f"{path}: has no column of {title}s")
    if len(candidates) == 1 or not heading:
        return candidates[0]
    if titled := _titled(candidates, heading, wanted):
        return titled[0]
    raise UserError(f'{path}: has several columns that may hold the {title}s; head the right one "{title}"')


def _read_rows(path: Path) -> list[Row]:
    """Of one length, and without empty ones."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        rows = _rows([line for line in lines if not _COMMENT.match(line)])
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path}: cannot be read as UTF-8 text; save it as CSV UTF-8 ({error})") from error
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows if any(row)]


def _from_text(path: Path) -> list[tuple[int, str]]:
    rows = _read_rows(path)
    entries = [row for row in rows if _is_entry(row)]
    if not entries:
        raise UserError(f"{path}: has no row with a label value and a name, such as 1,liver")
    everywhere = range(len(rows[0]))
    above = [row for row in rows[: rows.index(entries[0])] if sum(map(bool, row)) > 1]
    heading = max(above, key=lambda row: len(_titled(everywhere, row, _VALUE_HEADINGS + _NAME_HEADINGS)), default=[])

    def mostly(holds: Callable[[str], bool]) -> list[int]:
        return [column for column in everywhere if 2 * sum(holds(row[column]) for row in entries) > len(entries)]

    value = _column(mostly(_is_value), heading, _VALUE_HEADINGS, path)
    name = _column(_titled(everywhere, heading, _NAME_HEADINGS[:1]) or mostly(_is_name), heading, _NAME_HEADINGS, path)
    body = rows[rows.index(heading) + 1 if heading else rows.index(entries[0]) : rows.index(entries[-1]) + 1]
    if odd := [row for row in body if row[name] and not _is_value(row[value]) and row != heading]:
        raise UserError(f"{path}: gives {odd[0][name]!r} the value {odd[0][value]!r}, which is no whole number")
    return [(int(re.split("[.,]", row[value])[0]), row[name]) for row in body if _is_value(row[value])]


def _from_json(path: Path) -> list[tuple[int, str]]:
    """Names by value, as in the Decathlon, or values by name, as in nnU-Net."""
    content = read_json(path)
    table = content.get("labels", content) if isinstance(content, dict) else None
    pairs = (
        [(str(key), "" if item is None else str(item)) for key, item in table.items()]
        if isinstance(table, dict)
        else []
    )
    if pairs and all(key.isdecimal() for key, _ in pairs):
        return [(int(value), name) for value, name in pairs]
    if pairs and all(item.isdecimal() for _, item in pairs):
        return [(int(value), name) for name, value in pairs]
    raise UserError(f'{path}: is not a table of label values and names, such as {{"1": "liver"}}')


def read_class_table(path: Path) -> dict[int, str]:
    """Each value's name. Values that share a name stay apart, as "name (3)" and "name (4)"."""
    name_of: dict[int, str] = {}
    for value, text in _from_json(path) if path.suffix.lower() == ".json" else _from_text(path):
        name = " ".join(text.replace("\0", "").split())
        if not name and value:
            raise UserError(f"{path}: gives the value {value} no name")
        if name_of.setdefault(value, name) != name:
            raise UserError(f"{path}: calls the value {value} both {name_of[value]!r} and {name!r}")
    uses = Counter(name_of.values())
    return {value: name if uses[name] == 1 else f"{name} ({value})" for value, name in name_of.items()}
