"""What predict adds to its masks: measurements.csv, the cases to check, the page, and clinical formats."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from dicom_samples import Study, save_all
from samples import cli, failure, pixels, predict, read_csv, save_nifti, voxels

from nnunet_emf import Predictor
from nnunet_emf.images.formats import read_image
from nnunet_emf.images.segments import read_segments
from nnunet_emf.prediction.batch import Options, predict_files


def described_as(model, target, **changes):
    graph = onnx.load(model)
    graph.metadata_props[0].value = json.dumps(json.loads(graph.metadata_props[0].value) | changes)
    onnx.save(graph, target)
    return target


def cases_in(output):
    return [row["case"] for row in read_csv(output / "measurements.csv") if row["class"] == "core"]


@pytest.fixture
def named(model, tmp_path):
    labels = {"background": 0, "<b>ring": 1, "core": 2}
    return described_as(model, tmp_path / "named.onnx", labels=labels, label_values=[0, 256, 7])


def test_the_table_python_and_measure_give_the_masks_own_figures(named, scan, tmp_path):
    save_nifti(tmp_path / "in/deep/a.nii.gz", scan, np.diag([-1.1, -1, 1.2, 1]))
    predict(named, tmp_path / "in", tmp_path / "out")
    mask, rows = voxels(tmp_path / "out/deep/a.nii.gz"), read_csv(tmp_path / "out/measurements.csv")
    result = Predictor(named).predict(tmp_path / "in/deep/a.nii.gz")
    assert [(row["case"], row["class"]) for row in rows] == [("deep/a", "<b>ring"), ("deep/a", "core")]
    for row, measurement, value in zip(rows, result.measurements, (256, 7), strict=True):
        assert measurement.volume_ml == pytest.approx(np.sum(mask == value) * 1.1 * 1.2 / 1000)
        assert float(row["volume_ml"]) == pytest.approx(measurement.volume_ml)
        assert float(row["mean_intensity"]) == pytest.approx(scan[mask == value].mean(), rel=1e-5)
        assert 0.8 < float(row["confidence"]) == pytest.approx(result.confidence)
    cli("measure", tmp_path / "out", "-o", tmp_path / "again.csv")
    assert read_csv(tmp_path / "again.csv") == rows


def test_a_photograph_has_pixels_and_colours_but_no_volume(released, tmp_path):
    predict(released / "photo.onnx", released / "scans/photo.png", tmp_path)
    (row,), mask = read_csv(tmp_path / "measurements.csv"), pixels(tmp_path / "photo.png") > 0
    assert (row["volume_ml"], row["area_mm2"], row["voxels"], row["flags"]) == ("", "", str(mask.sum()), "")
    assert float(row["mean_intensity_2"]) == pytest.approx(pixels(released / "scans/photo.png")[mask, 2].mean())


def test_a_heart_models_cine_has_its_function(model, scan, tmp_path):
    heart = described_as(model, tmp_path / "heart.onnx", labels={"background": 0, "MLV": 1, "LVC": 2})
    result = Predictor(heart).predict(
        np.stack([scan.T, np.roll(scan.T, 1, 1), scan.T + np.roll(scan.T, 2, 2)]), (1, 1, 1)
    )
    curve = np.sum(result.labels == 2, axis=(1, 2, 3))
    assert result.cardiac.end_diastolic_frame == curve.argmax() + 1
    assert result.cardiac.ventricles["LV"].ejection_fraction == pytest.approx(100 * (1 - curve.min() / curve.max()))
    assert Predictor(heart).predict(scan.T, (1, 1, 1)).cardiac is None


def test_doubtful_cases_come_first_in_the_summary_and_on_the_page(named, scan, folders, capsys):
    source, output = folders
    noisy = scan + np.random.default_rng(0).normal(0, scan.std() / 2, scan.shape)
    save_nifti(source / "=<i>#noisy.nii", noisy)
    save_nifti(source / "wide.nii", np.tile(scan, (3, 3, 1)))
    predict(named, source, output, "--review")
    summary = capsys.readouterr().out.split("Check first")[1].splitlines()[1:]
    order = [line.split(":")[0].strip() for line in summary]
    assert sorted(order[:2]) == ["=<i>#noisy", "wide"]
    assert "unusual size" in summary[order.index("wide")]
    page = (output / "review.html").read_text("utf-8")
    assert [unquote(link) for link in re.findall(r'src="(.*?)"', page)] == [f"./{case}.overlay.png" for case in order]
    assert [text for text in ("<i>#", "<b>ring", str(output), "http") if text in page] == []
    assert "'=<i>#noisy" in cases_in(output)

    (output / "wide.nii").unlink()
    predict(named, source / "a.nii.gz", output)
    assert "wide" not in (output / "review.html").read_text("utf-8")


def test_shards_at_once_and_later_runs_fill_one_table(named, scan, folders):
    source, output = folders
    for name in "bcdef":
        save_nifti(source / f"{name}.nii", scan)
    predictor = Predictor(named)
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda i: predict_files(predictor, source, output, Options(shard=(i, 3))), range(3)))
    assert [run.failures for run in runs] == [[]] * 3
    assert cases_in(output) == list("abcdef")
    (output / "measurements.csv").unlink()
    predict(named, source / "b.nii", output, "--skip-existing")
    assert cases_in(output) == list("abcdef")


def test_rows_of_an_earlier_model_are_told_apart(model, named, scan, folders):
    source, output = folders
    save_nifti(source / "b.nii", scan)
    predict(model, source, output)
    predict(named, source / "b.nii", output)
    models = {row["case"]: row["model"] for row in read_csv(output / "measurements.csv")}
    assert models == {"a": f"#{Predictor(model).digest()[:8]}", "b": f"#{Predictor(named).digest()[:8]}"}


def test_a_corrected_mask_is_measured_again_and_loses_its_confidence(named, folders):
    source, output = folders
    predict(named, source, output, "--review")
    mask = voxels(output / "a.nii.gz")
    save_nifti(output / "a.nii.gz", np.where(mask > 0, 7, 0).astype(np.uint8))
    assert "was changed" in failure(named, source, output)
    ring, core = read_csv(output / "measurements.csv")
    assert (ring["voxels"], core["voxels"], core["confidence"]) == ("0", str(np.count_nonzero(mask)), "")
    assert "changed after prediction" in core["flags"]
    assert "<img" not in (output / "review.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["measurements.csv", "review.html"])
def test_an_edited_table_or_page_is_kept(named, folders, name):
    source, output = folders
    predict(named, source, output, "--review")
    (output / name).write_text("my notes")
    assert f"{name}: was changed" in failure(named, source, output, "--review")
    assert (output / name).read_text() == "my notes"


@pytest.mark.parametrize(
    ("kind", "file"), [("seg.nrrd", "ct.seg.nrrd"), ("dicom-seg", "ct.seg.dcm"), ("rtstruct", "ct.rtstruct.dcm")]
)
def test_clinical_formats_hold_the_same_mask(named, scan, tmp_path, kind, file):
    source, output = tmp_path / "in", tmp_path / "out"
    stored = np.interp(scan.T, (scan.min(), scan.max()), (0, 1000)).astype(np.int16)
    save_all(source / "ct", replace(Study(), spacing=(1.0, 1.0, 1.0)).series(stored))
    for options in ((), ("--format", kind), ("--format", kind, "--overlays")):
        predict(named, source, output, *options)
    mask = voxels(output / "ct.nii.gz").T
    segments = {each.name: each.mask for each in read_segments(output / file, read_image([source / "ct"]))}
    np.testing.assert_array_equal(256 * segments["<b>ring"] + 7 * segments["core"], mask)
    assert cases_in(output) == ["ct"]
    assert (output / "ct.overlay.png").is_file()
    shutil.copy(output / file, tmp_path / file)
    cli("measure", tmp_path / file, "--images", source, "-o", tmp_path / "table.csv")
    assert read_csv(tmp_path / "table.csv")[1]["voxels"] == str(np.sum(mask == 7))


def test_a_format_that_cannot_be_written_is_refused_by_name(model, scan, folders):
    assert "a.nii.gz: is not DICOM" in failure(model, *folders, "--format", "rtstruct")
    save_nifti(folders[0] / "a.nii", scan)
    assert "would both be written" in failure(model, *folders, "--format", "seg.nrrd", "--overwrite")
    assert not folders[1].exists()


def test_measuring_loads_no_library_that_a_mask_does_not_need(model, folders):
    code = "import sys; from nnunet_emf.cli import main; main(); print(*sys.modules)"
    arguments = ("predict", "-m", model, "-i", folders[0], "-o", folders[1], "--review")
    loaded = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, encoding="utf-8", check=True
    ).stdout
    assert not {"scipy.ndimage", "SimpleITK", "torch", "filelock", "jinja2", "pydicom"} & set(loaded.split())
