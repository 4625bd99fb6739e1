"""Metrics against values worked out by hand, and the report's files."""

import csv
import math
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import blob, cli, edit_json, load_json, photo_of, save_nifti, write_photos

from nnunet_emf.images.overlay import PALETTE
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


def report(found, labels, *options):
    cli("report", *options, "--predictions", found, "--labels", labels)
    return load_json(found / "report.json")


def dice_by_class(summary, model=0):
    return {name: row["dice"]["mean"] for name, row in summary["models"][model]["overall"]["classes"].items()}


def two_classes(seed):
    labels = blob(seed=seed).astype(np.uint8)
    labels[45:55, 50:70] = 2
    return labels


def coloured(labels, colours):
    picture = Image.fromarray(labels)
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


PICTURE_MASKS = {
    "grey levels": (".png", 2, lambda labels: Image.fromarray(labels * 100)),
    "a palette": (".png", 2, lambda labels: coloured(labels, [(0, 0, 0), (128, 0, 0), (0, 128, 0)])),
    "colours": (".png", 2, lambda labels: coloured(labels, [(0, 0, 0), (0, 0, 255), (255, 0, 0)]).convert("RGB")),
    "JPEG": (".jpg", 1, lambda labels: Image.fromarray(labels * 255)),
    "0 and 1": (".tif", 1, Image.fromarray),
}


@pytest.mark.parametrize("with_dataset", [False, True])
@pytest.mark.parametrize("form", PICTURE_MASKS)
def test_masks_that_convert_takes_give_dice_1(home, form, with_dataset):
    ending, count, make = PICTURE_MASKS[form]
    images, masks, found = (home.root / name for name in ("images", "masks", "found"))
    for folder in (images, masks, found):
        folder.mkdir()
    for n in range(3):
        labels = two_classes(n) * (two_classes(n) <= count)
        Image.fromarray(photo_of(labels, n)).save(images / f"{n}.png")
        make(labels).save(masks / f"{n}_manual{ending}")
        coloured(labels, PALETTE).save(found / f"{n}.png")
    if with_dataset:
        cli("convert", "photos", "--images", images, "--masks", masks, "--id", 1, "--name", "A")
    for _ in range(2):  # The first report's own pictures are no predictions.
        assert list(dice_by_class(report(found, masks, *[1][:with_dataset])).values()) == [1] * count


@pytest.mark.parametrize("with_dataset", [False, True])
def test_an_inverted_reference_is_put_right(home, capsys, with_dataset):
    truths = write_photos(home.root, count=8)
    found = shutil.copytree(home.root / "masks", home.root / "found")
    Image.fromarray(255 - truths["3"] * 255).save(home.root / "masks/3.png")
    cli("convert", "tongue", "--images", home.root / "images", "--masks", home.root / "masks")
    assert list(dice_by_class(report(found, home.root / "masks", *[501][:with_dataset])).values()) == [1]
    assert "Inverted reference masks were put right: 3" in capsys.readouterr().out


def stripes(values):
    labels = np.zeros((12, 8, 4), np.int16)
    for place, value in enumerate(values):
        labels[3 * place : 3 * place + 2] = value
    return labels


def write_stripes(folder, values, name="s{}.nii.gz", count=2):
    for n in range(count):
        save_nifti(folder / name.format(n), stripes(values))
    return folder


@pytest.mark.parametrize("values", [(4, 11, 300), (1, 2, 4), (3, 1, 2)])
def test_the_users_values_and_the_raw_labels_score_alike(home, values):
    for n in range(2):
        save_nifti(home.root / f"images/s{n}.nii.gz", stripes((1, 2, 3)) + n)
    masks, found = (
        write_stripes(home.root / "masks", values, "s{}_gt.nii.gz"),
        write_stripes(home.root / "found", values),
    )
    names = [f"{name}={value}" for name, value in zip("abc", values, strict=True)]
    folders = ("--images", home.root / "images", "--masks", masks)
    cli("convert", "volumes", *folders, "--id", 1, "--name", "A", "--labels", *names)
    raw = home.raw / "Dataset001_A/labelsTr"
    validation = write_stripes(home.results / "Dataset001_A/model/fold_0/validation", (1, 2, 3))
    for predictions in (found, validation):
        for labels in (masks, raw, shutil.copytree(raw, home.root / "copy", dirs_exist_ok=True)):
            assert dice_by_class(report(predictions, labels, 1)) == {"a": 1, "b": 1, "c": 1}


def test_two_numberings_need_the_classes(home):
    masks, found = write_stripes(home.root / "masks", (1, 2, 4)), write_stripes(home.root / "found", (1, 2, 3))
    with pytest.raises(SystemExit, match="numbered without gaps"):
        report(found, masks)
    assert dice_by_class(report(found, masks, "--classes", "a=1", "b=2", "c=4")) == {"a": 1, "b": 1, "c": 1}


def test_a_void_value_in_the_reference(home):
    masks, found = write_stripes(home.root / "masks", (1, 2, 255)), write_stripes(home.root / "found", (1, 2, 1))
    with pytest.raises(SystemExit, match="--classes ignore=255"):
        report(found, masks)
    assert list(dice_by_class(report(found, masks, "--classes", "ignore=255")).values()) == [1, 1]


def test_a_file_for_each_structure_as_the_reference(home):
    write_stripes(home.root / "masks", (1, 0), "s{}/liver.nii.gz")
    write_stripes(home.root / "masks", (0, 1), "s{}/spleen.nii.gz")
    found = write_stripes(home.root / "found", (1, 2))
    assert dice_by_class(report(found, home.root / "masks")) == {"liver": 1, "spleen": 1}


def test_several_folders_are_compared(home):
    masks = write_stripes(home.root / "masks", (1, 1))
    good, half = write_stripes(home.root / "a/out", (1, 1)), write_stripes(home.root / "b/out", (1,), "s{}_pred.nii.gz")
    cli("report", "--predictions", good, "--predictions", half, "--labels", masks)
    (comparison,) = load_json(good / "report.json")["comparisons"]
    assert (comparison["first"], comparison["second"], comparison["cases"]) == ("a/out", "b/out", 2)
    assert comparison["difference"]["mean"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("as_released", [True, False])
def test_a_separate_acdc_test_set_has_patients_and_ejection_fractions(home, as_released):
    for patient in ("patient101", "patient102"):
        folder = home.root / "testing" / (patient if as_released else "")
        for frame, values in {"01": (1, 2, 3, 3), "09": (1, 2, 3)}.items():
            save_nifti(home.root / f"found/{patient}_frame{frame}.nii.gz", stripes(values))
            save_nifti(folder / f"{patient}_frame{frame}_gt.nii.gz", stripes(values))
            if as_released:
                save_nifti(folder / f"{patient}_frame{frame}.nii.gz", stripes((500, 20)))
                (folder / "Info.cfg").write_text("ED: 1\nES: 9\n")
    report(home.root / "found", home.root / "testing")
    rows = csv.DictReader((home.root / "found/report_parts/measures.csv").read_text().splitlines())
    fractions = {row["patient"]: row["predicted"] for row in rows if row["measure"] == "LV ejection fraction (%)"}
    assert fractions == {"patient101": "50.0", "patient102": "50.0"}


@pytest.mark.parametrize(("truth", "found"), [((1, 0), (0, 0)), ((0, 0), (1, 0)), ((0, 0), (0, 0))])
def test_one_case_with_empty_masks_gives_no_nan(home, capsys, truth, found):
    masks, first = write_stripes(home.root / "masks", truth, count=1), write_stripes(home.root / "a", found, count=1)
    report(
        first,
        masks,
        "--classes",
        "a=1",
        "rare=2",
        "--predictions",
        shutil.copytree(masks, home.root / "b"),
        "-o",
        first / "report.html",
    )
    texts = [file.read_text() for file in first.rglob("*") if file.suffix in (".csv", ".json", ".tex", ".txt", ".html")]
    words = re.sub(r"base64,[^\"]*", "", " ".join([*texts, capsys.readouterr().out]))
    assert len(texts) == 6 and not re.search(r"\bnan\b", words, re.IGNORECASE)


def test_parts_for_a_paper(home):
    found = write_stripes(home.root / "[50%] \\input{x}_a", (1, 1))
    summary = report(found, write_stripes(home.root / "masks", (1,)))
    parts = found / "report_parts"
    assert r"{[50\%] \textbackslash{}input\{x\}\_a} & 2 & 0.667 (0.667--0.667)" in (parts / "table.tex").read_text()
    assert f"nnU-Net {summary['versions']['nnunetv2']} [1]" in (parts / "methods.txt").read_text()
    assert (parts / "model1_agreement.pdf").read_bytes().startswith(b"%PDF")
    row = next(csv.DictReader((found / "report.csv").read_text().splitlines()))
    assert (float(row["reference_ml"]), float(row["predicted_ml"])) == pytest.approx((0.064, 0.128))

    edit_json(found / "report.json", lambda content: content["parts"].remove("table.tex"))
    with pytest.raises(SystemExit, match=r"table\.tex exists and is not part of an earlier report"):
        report(found, home.root / "masks")
