"""Findings as CSV, with a row for each case and class."""

import math
from collections.abc import Iterator, Mapping

from nnunet_emf.measures.cardiac import CardiacFunction, heart_parts
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.structures import Measurement
from nnunet_emf.system.spreadsheets import csv_text

Row = dict[str, str | int | float | None]

_COLUMNS = ("case", "class", "volume_ml", "area_mm2", "voxels", "pieces", "touches_edge", "confidence", "flags")


def measurements_csv(cases: Mapping[str, Findings]) -> bytes:
    """The columns of the model, intensities and cines follow the fixed ones, where a case has them."""
    rows = [row for case, findings in cases.items() for row in _rows(case, findings)]
    columns = list(dict.fromkeys([*_COLUMNS, *(column for row in rows for column in row)]))
    text = csv_text(columns, ([_rounded(row.get(column)) for column in columns] for row in rows))
    return text.encode(errors="backslashreplace")  # a file's name need not be valid text


def _rounded(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    return float(f"{cell:.7g}") if math.isfinite(cell) else None


def _rows(case: str, findings: Findings) -> Iterator[Row]:
    of_case: Row = {"case": case, "confidence": findings.confidence, "flags": "; ".join(findings.flags)}
    if findings.model:
        of_case["model"] = f"#{findings.model}"  # the sign keeps a spreadsheet from reading it as a number
    if not findings.measurements:
        yield of_case
    cardiac = findings.cardiac
    of_heart = _of_heart(cardiac, heart_parts({each.name for each in findings.measurements})) if cardiac else {}
    for each in findings.measurements:
        yield of_case | _of_class(each) | of_heart.get(each.name, {})


def _of_class(measurement: Measurement) -> Row:
    row: Row = {
        "class": measurement.name,
        "volume_ml": measurement.volume_ml,
        "area_mm2": measurement.area_mm2,
        "voxels": measurement.voxels,
        "pieces": measurement.pieces,
        "touches_edge": "yes" if measurement.touches_edge else "no",
    }
    means = measurement.mean_intensities
    for channel, mean in enumerate(means):
        row["mean_intensity" if len(means) == 1 else f"mean_intensity_{channel}"] = mean
    if measurement.frame:
        row["frame"] = measurement.frame
    return row


def _of_heart(cardiac: CardiacFunction, parts: Mapping[str, str]) -> dict[str, Row]:
    """The cells that each of a heart's classes has in all its rows."""
    phases: Row = {"ed_frame": cardiac.end_diastolic_frame, "es_frame": cardiac.end_systolic_frame}
    cells = {}
    for side, ventricle in cardiac.ventricles.items():
        cells[parts[side]] = phases | {
            "ed_volume_ml": ventricle.end_diastolic_ml,
            "es_volume_ml": ventricle.end_systolic_ml,
            "stroke_volume_ml": ventricle.stroke_ml,
            "ejection_fraction_percent": ventricle.ejection_fraction,
        }
    if "myocardium" in parts:
        cells[parts["myocardium"]] = phases | {"myocardial_mass_g": cardiac.myocardial_mass_g}
    return cells
