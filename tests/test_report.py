"""Metrics against values worked out by hand, and the report's files."""

import csv
import math

import numpy as np
import pytest
from PIL import Image
from samples import blob, cli, load_json, save_nifti

from nnunet_emf.report.metrics import pooled_iou_and_accuracy, score
from nnunet_emf.report.summary import estimate


def box(*ranges, shape=(12, 12, 12)):
    mask = np.zeros(shape, bool)
    mask[tuple(slice(*each) for each in ranges)] = True
    return mask


def test_two_plates_three_slices_apart():
    found = score(box((2, 3), (2, 8), (2, 8)), box((5, 6), (2, 8), (2, 8)), (2.5, 1, 1), tolerance=7)
    assert (found.dice, found.hd95, found.nsd) == (0, 7.5, 0)


def test_a_line_and_its_longer_copy():
    # Ten of the longer line's twenty points lie 1 to 10 pixels, of 0.5 mm, past the shorter one's end.
    truth, found = (box((1, 2), (0, end), shape=(3, 30)) for end in (10, 20))
    result = score(truth, found, (1, 0.5), tolerance=2)
    assert (result.dice, result.iou, result.hd95, result.nsd) == pytest.approx((2 / 3, 1 / 2, 9.05 * 0.5, 24 / 30))


def test_empty_masks():
    empty, full = box((0, 0), shape=(3, 4)), box((0, 2), shape=(3, 4))
    both, one = score(empty, empty, (1, 1), 2), score(full, empty, (1, 1), 2)
    assert all(map(math.isnan, (both.dice, both.iou, both.hd95, both.nsd)))
    assert (one.dice, one.iou, one.hd95, one.nsd) == (0, 0, 5, 0)


def test_predicting_only_background_gives_the_papers_convnext_row():
    assert pooled_iou_and_accuracy(np.array([[[998, 2, 0], [0, 0, 2]]])) == pytest.approx((0.499, 0.5))


def test_the_interval_counts_patients_not_scans():
    values = np.random.default_rng(0).normal(0.8, 0.1, (100, 1))
    single, doubled = estimate(values, range(100)), estimate(np.vstack([values] * 2), [*range(100)] * 2)
    assert single["high"] - single["low"] == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert doubled == pytest.approx(single)


def test_cardiac_measures(home):
    """Voxels of 0.04 mL. The ventricle goes from 10 to 4 rows of 4 mL; the prediction finds 5 at systole."""
    patient = home.root / "acdc/patient001"
    (home.root / "found").mkdir()
    for frame, (truth, found) in {1: (10, 10), 2: (4, 5)}.items():
        for rows, file in (
            (truth, patient / f"patient001_frame0{frame}_gt.nii.gz"),
            (found, home.root / f"found/patient001_frame0{frame}.nii.gz"),
        ):
            labels = np.zeros((20, 10, 10), np.uint8)
            labels[:rows], labels[12:14], labels[15:18] = 3, 2, 1
            save_nifti(file, labels, pixdim=(2, 2, 10))
        save_nifti(patient / f"patient001_frame0{frame}.nii.gz", labels + 1, pixdim=(2, 2, 10))
    (patient / "Info.cfg").write_text("ED: 1\nES: 2\n")
    cli("convert", "acdc", patient)
    cli("report", 27, "--predictions", home.root / "found", "--labels", home.raw / "Dataset027_ACDC/labelsTr")
    clinical = load_json(home.root / "found/report.json")["models"][0]["clinical"]
    expected = {
        "LV end-diastolic volume (mL)": (40, 40),
        "LV ejection fraction (%)": (60, 50),
        "Myocardial mass (g)": (8.4, 8.4),
    }
    for measure, pair in expected.items():
        assert tuple(clinical[measure]["subjects"]["patient001"].values()) == pytest.approx(pair)


def test_names_stay_text_and_other_files_stay(tmp_path):
    names = ["=SUM(1,2)", "<img src=x onerror=alert(1)>"]
    for folder, white in (("labels", 255), ("found", 1)):
        (tmp_path / folder).mkdir()
        for name in names:
            Image.fromarray(blob() * np.uint8(white)).save(tmp_path / folder / f"{name}.png")
    arguments = ("report", "--predictions", tmp_path / "found", "--labels", tmp_path / "labels", "-o")
    for _ in range(2):
        cli(*arguments, tmp_path / "out.html")
    assert "<img src=x" not in (page := (tmp_path / "out.html").read_text()) and "&lt;img src=x" in page
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert {row["case"]: row["dice"] for row in rows} == {"'=SUM(1,2)": "1.0", names[1]: "1.0"}

    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(SystemExit, match="not part of an earlier report"):
        cli(*arguments, tmp_path / "mine.html")


def test_run_ends_with_a_report_that_marks_unfinished_folds(photo_model):
    (model,) = load_json(photo_model.parent / "report.json")["models"]
    summary = load_json(photo_model / "fold_0/validation/summary.json")
    assert model["overall"]["mean"]["dice"]["mean"] == pytest.approx(summary["foreground_mean"]["Dice"])
    assert model["unscored_folds"] == dict.fromkeys("1234", "not started")
    assert "without fold 1, 2, 3, 4" in (photo_model.parent / "report.html").read_text()
