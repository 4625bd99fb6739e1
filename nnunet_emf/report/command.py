"""Writing the report: one page, the same numbers as CSV and JSON, and its parts for a paper."""

import base64
import json
from importlib.resources import files
from pathlib import Path

import jinja2

from nnunet_emf.errors import UserError
from nnunet_emf.report import PARTS_ENDING, figures, tables
from nnunet_emf.report.models import Study
from nnunet_emf.report.summary import GENERATOR, summarise
from nnunet_emf.report.tables import Summary
from nnunet_emf.system.files import atomic_write, read_json, write_json

_COMPARISONS_PRINTED = 3


def _parts_folder(page: Path) -> Path:
    return page.with_name(page.stem + PARTS_ENDING)


def _earlier_files(page: Path) -> set[Path]:
    """What an earlier report of this name wrote. Nothing else is ever replaced."""
    data = page.with_suffix(".json")
    if not data.is_file() or GENERATOR.encode() not in data.read_bytes()[:100]:
        return set()
    parts = [_parts_folder(page) / Path(name).name for name in read_json(data).get("parts", [])]
    return {page, data, page.with_suffix(".csv"), *parts}


def _check_free(paths: list[Path], earlier: set[Path]) -> None:
    for path in paths:
        if path.exists() and path not in earlier:
            raise UserError(f"{path} exists and is not part of an earlier report. Choose another name with -o.")


def _render(summary: Summary, drawings: figures.Drawings) -> str:
    def data_url(name: str) -> str:
        return "data:image/png;base64," + base64.b64encode(drawings.files[name]).decode()

    template = jinja2.Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(summary, drawings=drawings, data_url=data_url)


def _parts(summary: Summary, drawings: figures.Drawings) -> dict[str, bytes]:
    references = [f"[{number}] {text}" for number, text in enumerate(summary["methods"]["references"], 1)]
    texts = {
        "table.tex": tables.latex_table(summary),
        "methods.txt": "\n".join([summary["methods"]["text"], "", *references, ""]),
    }
    if any(model["clinical"] for model in summary["models"]):
        texts["measures.csv"] = tables.measures_csv(summary)
    return {name: text.encode() for name, text in texts.items()} | drawings.files


def _headline(model: Summary) -> str:
    if not (table := model["overall"]):
        return f"{model['name']}: no finished fold with validation cases"
    if (dice := table["mean"]["dice"]["mean"]) is None:
        return f"{model['name']}: no Dice, since the labels and predictions of its {table['cases']} cases are empty"
    return f"{model['name']}: Dice {dice:.4f} on {table['cases']} cases"


def _comparison(each: Summary) -> str:
    difference = f"Dice {each['difference']['mean']:+.4f} on {each['cases']} shared cases"
    return f"{each['first']} against {each['second']}: {difference}, p = {each['p']:.2g}"


def write_report(study: Study, page: Path) -> str:
    """Returns a summary for the user."""
    if page.suffix.lower() != ".html":
        raise UserError(f"The report is a page, so its name ends in .html, not {page.name}.")
    summary = summarise(study)
    drawings = figures.draw(study, summary["models"])
    plain = json.loads(json.dumps(summary), parse_constant=lambda name: None)  # JSON has no NaN
    parts = _parts(plain, drawings)
    contents = {_parts_folder(page) / name: content for name, content in parts.items()}
    contents[page.with_suffix(".csv")] = tables.cases_csv(plain).encode()
    contents[page] = _render(summary, drawings).encode()

    data, earlier = page.with_suffix(".json"), _earlier_files(page)
    _check_free([data, *contents], earlier)
    _parts_folder(page).mkdir(parents=True, exist_ok=True)
    for outdated in earlier - {data, *contents}:
        outdated.unlink(missing_ok=True)
    write_json(data, plain | {"parts": list(parts)})
    for path, content in contents.items():
        with atomic_write(path) as partial:
            partial.write_bytes(content)

    lines = [*study.notes, *map(_headline, plain["models"])]
    if len(plain["comparisons"]) <= _COMPARISONS_PRINTED:
        lines += map(_comparison, plain["comparisons"])
    return "\n".join([*lines, f"Wrote {page}, with .csv and .json beside it, and its parts in {_parts_folder(page)}"])
