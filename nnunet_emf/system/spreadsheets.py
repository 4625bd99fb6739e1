"""CSV text that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def csv_text(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([heading, *([_as_text(cell) for cell in row] for row in rows)])
    return text.getvalue()
