"""The report's numbers as CSV and as LaTeX."""

from typing import Any

from nnunet_emf.report.metrics import METRICS
from nnunet_emf.system.spreadsheets import csv_text

Summary = dict[str, Any]
"""The content of the report's JSON file, in which None stands for a figure that does not exist."""

_CASE_COLUMNS = ("fold", "case", "patient", "class", "dice", "iou", "hd95", "nsd", "tp", "fp", "fn")
_CASE_COLUMNS_OF_VOLUMES = ("reference_ml", "predicted_ml")
_LATEX_TEXT = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def cases_csv(summary: Summary) -> str:
    columns = (*_CASE_COLUMNS, *_CASE_COLUMNS_OF_VOLUMES)
    rows = ([model["name"], *(row[key] for key in columns)] for model in summary["models"] for row in model["cases"])
    return csv_text(("model", *columns), rows)


def measures_csv(summary: Summary) -> str:
    """A heart's measures belong to its patient, and other volumes to one case."""
    rows = []
    for model in summary["models"]:
        patient_of = {row["case"]: row["patient"] for row in model["cases"]}
        for measure, agreement in model["clinical"].items():
            for subject, values in agreement["subjects"].items():
                patient, case = (patient_of[subject], subject) if subject in patient_of else (subject, "")
                rows.append([model["name"], patient, case, measure, values["reference"], values["predicted"]])
    return csv_text(("model", "patient", "case", "measure", "reference", "predicted"), rows)


def _latex_name(name: str) -> str:
    """In braces, since a row that starts with [ or * would be read as part of the line break before it."""
    return "{" + " ".join(name.split()).translate(_LATEX_TEXT) + "}"


def _latex_estimate(estimate: dict[str, float | None], digits: int) -> str:
    mean, low, high = ("--" if value is None else f"{value:.{digits}f}" for value in estimate.values())
    return mean if estimate["low"] is None else f"{mean} ({low}--{high})"


def latex_table(summary: Summary) -> str:
    """The main table. It needs no package."""
    metrics = [f"{title} ({summary['unit']})" if key == "hd95" else title for key, title in METRICS.items()]
    heading = ["Model", "Cases", *metrics, "mIoU", "Acc", "Parameters (M)", "Minutes a fold"]
    rows = []
    for model in (model for model in summary["models"] if model["overall"]):
        overall, cost = model["overall"], model["cost"]
        cells = [_latex_name(model["name"]), str(overall["cases"])]
        cells += [_latex_estimate(overall["mean"][key], 2 if key == "hd95" else 3) for key in METRICS]
        cells += ["--" if overall[key] is None else f"{overall[key]:.3f}" for key in ("miou", "acc")]
        cells.append(f"{cost['parameters'] / 1e6:.2f}" if "parameters" in cost else "--")
        cells.append(f"{cost['minutes']:.1f}" if "minutes" in cost else "--")
        rows.append(cells)
    first, *others = (" & ".join(cells) + r" \\" for cells in (heading, *rows))
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(heading) - 1)}}}", r"\hline", first, r"\hline", *others, r"\hline"]
    return "\n".join(["% Means, with 95% confidence intervals in brackets.", *lines, r"\end{tabular}", ""])
