"""Writing the report: one page, and the same numbers as CSV and JSON."""

import csv
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from nnunet_emf.errors import UserError
from nnunet_emf.report import figures
from nnunet_emf.report.models import Study
from nnunet_emf.report.summary import GENERATOR, summarise
from nnunet_emf.system.files import atomic_write, write_json

_COLUMNS = ("model", "fold", "case", "patient", "class", "dice", "iou", "hd95", "nsd", "tp", "fp", "fn")


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _check_output(page: Path) -> None:
    if page.suffix.lower() != ".html":
        raise UserError(f"The report is a page, so its name ends in .html, not {page.name}.")
    data = page.with_suffix(".json")
    earlier_report = data.is_file() and GENERATOR.encode() in data.read_bytes()[:100]
    for path in (page, data, page.with_suffix(".csv")):
        if path.exists() and not earlier_report:
            raise UserError(f"{path} exists and is not part of an earlier report. Choose another name with -o.")


def write_report(study: Study, page: Path) -> str:
    """Returns a summary for the user."""
    _check_output(page)
    summary = summarise(study)
    pictures = [
        {"examples": figures.examples(model), "agreement": figures.bland_altman(numbers["clinical"])}
        for model, numbers in zip(study.models, summary["models"], strict=True)
    ]
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    html = template.render(summary, figures=pictures, overview=figures.cost_and_curves(study, summary["models"]))

    plain = json.loads(json.dumps(summary), parse_constant=lambda name: None)  # JSON has no NaN
    page.parent.mkdir(parents=True, exist_ok=True)
    write_json(page.with_suffix(".json"), plain)
    with atomic_write(page.with_suffix(".csv")) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        rows = [row | {"model": model["name"]} for model in plain["models"] for row in model["cases"]]
        csv.writer(file).writerows([_COLUMNS, *([_as_text(row[column]) for column in _COLUMNS] for row in rows)])
    with atomic_write(page) as partial:
        partial.write_text(html, encoding="utf-8")

    lines = [
        f"{model['name']}: Dice {table['mean']['dice']['mean']:.4f} on {table['cases']} cases"
        if (table := model["overall"])
        else f"{model['name']}: no finished fold with validation cases"
        for model in summary["models"]
    ]
    return "\n".join([*lines, f"Wrote {page}, with .csv and .json beside it"])
