"""Figures from masks, against values that are worked out another way; and nnunet-emf measure."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from dicom_samples import Study, save_slicer
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from samples import cli, model_spec, read_csv, save_nifti
from scipy import ndimage
from scipy.special import expit, softmax

from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.measures import confidence, strokes
from nnunet_emf.measures.cardiac import function_of_cine, heart_parts
from nnunet_emf.measures.classes import class_values, value_names
from nnunet_emf.measures.flags import prediction_flags
from nnunet_emf.measures.structures import measure_structures
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.placement import place

GRID = Geometry((1.0, 1.0, 1.0), (0.0, 0.0, 0.0), tuple(np.eye(3).flat))
REGIONS = {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]}
CT = {"normalizers": [Normalizer("fixed", clip=(-120, 270), shift=85, scale=60)]}


def assert_as_scipy(labels):
    classes = {"one": [1], "region": [1, 3], "two": [2], "absent": [9]}
    image = np.random.default_rng(0).integers(0, 255, (2, *labels.shape), np.uint8)
    for found in measure_structures(Volume(labels[None], GRID), classes, image):
        member = np.isin(labels, classes[found.name])
        inner = member[1:-1, 1:-1, 1:-1] if len(member) > 1 else member[:, 1:-1, 1:-1]
        assert found.voxels == member.sum()
        assert found.pieces == ndimage.label(member, np.ones((3, 3, 3)))[1]
        assert found.touches_edge == (inner.sum() < member.sum())
        assert found.mean_intensities == pytest.approx([each[member].mean() for each in image if member.any()])


@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=7), elements=st.integers(0, 3)))
def test_figures_of_any_mask_equal_scipys(labels):
    assert_as_scipy(labels)


@pytest.mark.parametrize(("shape", "share"), [((9, 30, 31), 0.05), ((9, 30, 31), 0.2), ((1, 80, 90), 0.6)])
def test_tangled_masks_are_measured_in_parts(shape, share, monkeypatch):
    monkeypatch.setattr(strokes, "_VOXELS_AT_ONCE", 500)
    rng = np.random.default_rng(1)
    assert_as_scipy(np.asfortranarray(rng.integers(1, 4, shape) * (rng.random(shape) < share)))


def test_uneven_slices_count_by_their_own_gaps():
    geometry = Geometry((2.0, 1.0, 3.0), GRID.origin, GRID.direction, None, tuple((0, z, z) for z in (0, 1, 2, 7, 12)))
    labels = np.zeros((1, 5, 10, 10), np.uint8)
    labels[0, 1:3] = 1
    assert measure_structures(Volume(labels, geometry), {"a": [1]})[0].volume_ml == pytest.approx(0.2 * (1 + 3))


def measure(masks, *options):
    table = masks.parent / "table.csv"
    cli("measure", masks, "-o", table, "--overwrite", *options)
    return read_csv(table)


def describe(folder, **content):
    folder.mkdir(exist_ok=True)
    (folder / "dataset.json").write_text(json.dumps(content))


def test_a_beating_phantom_has_the_function_of_its_formulas(tmp_path):
    spacing, radii = (0.8, 0.7, 1.5), [21, 24, 20, 15, 18]
    x, y, z = (np.indices((120, 100, 44)).T * spacing).T
    distance = np.sqrt((x - 33) ** 2 + (y - 35) ** 2 + (z - 33) ** 2)
    cine = np.zeros((*x.shape, len(radii)), np.uint8)
    for frame, radius in enumerate(radii):
        cine[..., frame] = np.select([distance < radius, distance < radius + 6], [3, 2])
        cine[90 : 90 + radius, 10:60, 2:42, frame] = 1
    save_nifti(tmp_path / "masks/heart.nii", cine, pixdim=spacing)
    describe(tmp_path / "masks", labels={"background": 0, "RV": 1, "MLV": 2, "LVC": 3})
    rows = measure(tmp_path / "masks")

    def ball(radius):
        return 4 / 3 * math.pi * radius**3 / 1000

    right, wall, left = ([row for row in rows if row["class"] == name] for name in ("RV", "MLV", "LVC"))
    assert [row["frame"] for row in left] == list("12345")
    assert [float(row["volume_ml"]) for row in left] == pytest.approx(list(map(ball, radii)), rel=0.005)
    assert (left[0]["ed_frame"], left[0]["es_frame"]) == ("2", "4")
    assert float(left[0]["ejection_fraction_percent"]) == pytest.approx(100 * (1 - (15 / 24) ** 3), abs=0.2)
    assert float(wall[0]["myocardial_mass_g"]) == pytest.approx(1.05 * (ball(30) - ball(24)), rel=0.005)
    assert float(right[0]["stroke_volume_ml"]) == pytest.approx(9 * 0.8 * 35 * 60 / 1000)
    assert float(right[0]["ejection_fraction_percent"]) == pytest.approx(37.5)

    cine[..., 4] = 0
    save_nifti(tmp_path / "masks/heart.nii", cine, pixdim=spacing)
    first = measure(tmp_path / "masks")[0]
    assert first["es_frame"] == "4"
    assert "LVC in some frames" in first["flags"]


def test_a_slice_that_is_lost_in_one_frame_does_not_make_it_end_systole():
    widths = [20, 19, 17, 15, 13, 12, 11, 12, 14, 16, 18, 19]
    cine = np.zeros((len(widths), 5, 4, 20), np.uint8)
    for frame, width in enumerate(widths):
        cine[frame, ..., :width] = 1
    cine[4, 0] = 0
    heart = function_of_cine(measure_structures(Volume(cine, GRID), {"LV": [1]}))
    assert (heart.end_diastolic_frame, heart.end_systolic_frame) == (1, 7)
    assert heart.ventricles["LV"].ejection_fraction == pytest.approx(45)


def test_a_hearts_classes_are_known_by_their_usual_names():
    names = ["Left ventricle", "LV_myo", "rv-cavity", "left lateral ventricle", "liver"]
    assert heart_parts(names) == {"LV": names[0], "myocardium": names[1], "RV": names[2]}


def blocks(*values):
    labels = np.zeros((10, 10, 10), np.float32)
    for index, value in enumerate(values):
        labels[1 + 2 * index, 1:6, 1 : 3 + 2 * index] = value
    return labels


def voxel_counts(rows):
    return {row["class"]: int(row["voxels"]) for row in rows}


def test_classes_come_from_dataset_json_in_the_values_that_the_masks_have(tmp_path):
    description = {"labels": REGIONS["labels"] | {"ignore": 3}, "label_values": [0, 40, 7]}
    describe(tmp_path / "predicted", **description)
    save_nifti(tmp_path / "predicted/a.nii.gz", blocks(40, 7, 99))
    assert voxel_counts(measure(tmp_path / "predicted")) == {"whole": 30, "core": 20, "label 99": 30}
    describe(tmp_path / "raw", **description)
    save_nifti(tmp_path / "raw/labelsTr/a.nii.gz", blocks(1, 2))
    assert voxel_counts(measure(tmp_path / "raw/labelsTr")) == {"whole": 30, "core": 20}
    describe(tmp_path / "decathlon", labels={"0": "background", "1": "=SUM(A1)"})
    rows = measure(tmp_path / "raw/labelsTr/a.nii.gz", "--labels", tmp_path / "decathlon/dataset.json")
    assert voxel_counts(rows) == {"'=SUM(A1)": 10, "label 2": 20}


def test_intensities_come_from_the_image_in_any_axis_order(tmp_path):
    save_nifti(tmp_path / "masks/a.nii.gz", blocks(1, 2)[::-1], np.diag([1.0, -1, 1, 1]) - 9 * np.eye(4, k=3))
    save_nifti(tmp_path / "scans/a_0000.nii.gz", blocks(-30, 500))
    rows = measure(tmp_path / "masks", "--images", tmp_path / "scans")
    assert [float(row["mean_intensity"]) for row in rows] == [-30, 500]


def test_pictures_slices_and_overlapping_segments_are_measured(tmp_path, capsys):
    save_nifti(tmp_path / "slice.nii", blocks(1)[1], np.diag([2.0, 3, 1, 1]))
    Image.fromarray(blocks(255)[1].astype(np.uint8)).convert("RGB").save(tmp_path / "grey.png")
    Image.fromarray(blocks(1)[1] > 0).save(tmp_path / "bits.png")
    save_nifti(tmp_path / "empty.nii", blocks())
    layers = np.stack([blocks(1, 1), blocks(1)], -1).astype(np.uint8)
    save_slicer(tmp_path / "drawn.seg.nrrd", Study().itk(layers), {"organ": (0, 1), "lesion": (1, 1)})
    cli("measure", tmp_path)
    lines = [line.split(",") for line in capsys.readouterr().out.splitlines()]
    assert [line[:5] for line in lines[1:]] == [
        ["bits", "label 1", "", "", "10"],
        ["drawn", "organ", "0.27", "", "30"],
        ["drawn", "lesion", "0.09", "", "10"],
        ["empty", "", "", "", ""],
        ["grey", "label 255", "", "", "10"],
        ["slice", "label 1", "", "60.0", "10"],
    ]


def test_what_is_no_mask_is_named_and_no_table_is_lost(tmp_path):
    masks, noise = tmp_path / "masks", np.random.default_rng(0).integers(0, 255, (20, 20, 3), np.uint8)
    save_nifti(masks / "good.nii", blocks(1))
    save_nifti(masks / "soft.nii", blocks(0.5))
    save_nifti(masks / "scan.nii", noise)
    Image.fromarray(noise).save(masks / "colour.png")
    (masks / "cut.nii.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(SystemExit, match=r"(?s)colour.png: is a colour.*cut.nii.*looks like an image.*fractions"):
        measure(masks)
    with pytest.raises(SystemExit, match="exists"):
        cli("measure", masks / "good.nii", "-o", tmp_path / "table.csv")
    assert [row["case"] for row in read_csv(tmp_path / "table.csv")] == ["good"]
    describe(masks, labels=["a"])
    with pytest.raises(SystemExit, match='needs "labels"'):
        measure(masks)


@pytest.mark.parametrize("labels", [{}, REGIONS, {"labels": {str(label): label for label in range(50)}}])
def test_confidence_is_the_soft_dice_of_a_mask_and_its_probabilities(labels, monkeypatch):
    monkeypatch.setattr(confidence, "_LOGITS_AT_ONCE", 2000)
    spec, regions = model_spec(**labels), labels is REGIONS
    logits = np.random.default_rng(0).normal(0, 2, (spec.outputs, 7, 20, 20)).astype(np.float32)
    shares = expit(logits) if regions else softmax(logits, 0)[1:]
    masks = logits > 0 if regions else [logits.argmax(0) == label for label in spec.painted_labels]
    expected = [2 * share[mask].sum() / (share.sum() + mask.sum()) for share, mask in zip(shares, masks, strict=True)]
    meter, before = confidence.ConfidenceMeter(spec), logits.copy()
    np.testing.assert_array_equal(np.stack(list(meter.watch(logits.swapaxes(0, 1))), 1), before)
    assert meter.confidence() == pytest.approx(np.mean(expected), abs=0.005)


def flags(labels=(1, 2), background=1, inside=90, spacing=(2.4, 4.8, 3.6), confidence=0.95, **changes):
    spec, mask = model_spec(**changes), blocks(*labels).astype(np.uint8)[None]
    image = Volume(np.where(mask, inside, background), replace(GRID, spacing=spacing))
    classes = class_values(spec.labels, spec.label_values)
    measurements = measure_structures(Volume(mask, GRID), classes, image.voxels)
    return prediction_flags(image, place(image.voxels, image.geometry, spec, None), measurements, confidence, spec)


MRI = {"intensities": [{"min": 0, "mean": 100, "std": 30}]}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"labels": (), "confidence": 0}, "the mask is empty"),
        ({"labels": (1,)}, "missing: core"),
        ({"labels": (7,), "label_values": [0, 40, 7], "usual_labels": [1]}, "missing: ring"),
        ({"confidence": 0.4}, "the confidence is low"),
        ({"spacing": (2.4, 4.8, 12)}, "unusual size: 24 x 48 x 120 mm, against about 24 x 48 x 36"),
        ({"spacing": (1, 2, 3.6)}, "unusual size"),
        ({"background": -1000, **MRI}, "negative values"),
        ({"background": -1000, "channel_names": ["cineMRI"]}, "negative values"),
        ({"background": 24, "inside": 1114, **CT}, "it runs from 24 to 1114"),
        ({"background": -1000, "inside": 600, **CT}, "the mask's mean is 600, against about 85"),
    ],
)
def test_each_flag_gives_its_reason(case, reason):
    (flag,) = flags(**case)
    assert reason in flag


@pytest.mark.parametrize(
    "case",
    [
        {"labels": (1,), "usual_labels": [1]},
        {"spacing": (4.8, 2.4, 3.6)},
        {"spacing": (2.4, 4.8, 12), "background": 0},
        {"spacing": (2.4, 4.8, 12), "format": 1, "patch_size": [512, 512]},
        {"inside": 90_000, **MRI},
        {"background": -1, "inside": 2, **MRI},
        {"background": -1000, **CT},
    ],
)
def test_ordinary_differences_are_not_flagged(case):
    assert flags(**case) == []


def test_a_regions_value_is_named_for_what_it_marks():
    assert value_names(model_spec(**REGIONS, label_values=[0, 40, 7])) == {40: "whole without core", 7: "core"}
