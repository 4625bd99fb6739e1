"""Masks that name their structures, and scans in DICOM."""

import tempfile
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_samples import Study, save, save_all, save_slicer, seg
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import cli, load_json, voxels
from scipy.spatial.transform import Rotation

from nnunet_emf.host.reader import EMFImageIO

SHAPE = (5, 12, 14)


def scan_of(seed):
    return np.random.default_rng(seed).integers(0, 900, SHAPE).astype(np.int16)


def structures():
    liver, tumour = np.zeros((2, *SHAPE), bool)
    liver[1:4, 2:9, 3:12], tumour[2:4, 4:6, 5:8] = True, True
    return {"liver": liver, "tumour": tumour}


def label_map(liver=1, tumour=2):
    masks = structures()
    return np.select([masks["tumour"], masks["liver"]], [tumour, liver]).astype(np.uint8)


def convert(home, images, masks, *options):
    cli("convert", "volumes", "--images", images, "--masks", masks, "--id", 9, "--name", "S", "--overwrite", *options)
    return home.raw / "Dataset009_S"


def assert_all_true(out, count):
    assert load_json(out / "dataset.json")["labels"] == {"background": 0, "liver": 1, "tumour": 2}
    files = list((out / "labelsTr").iterdir())
    assert len(files) == count
    for file in files:
        np.testing.assert_array_equal(voxels(file).T, label_map())


def write_nrrd_scans(root, count):
    (root / "images").mkdir()
    for n in range(count):
        sitk.WriteImage(Study().itk(scan_of(n)), root / f"images/s{n}.nrrd")


def test_slicer_segments_match_by_name_in_layers_and_cropped(home):
    study, masks = Study(), home.root / "masks"
    write_nrrd_scans(home.root, 4)
    layers = np.stack(list(structures().values()), axis=-1).astype(np.uint8)
    save_slicer(masks / "s0.seg.nrrd", study.itk(label_map()), {"liver": (0, 1), "tumour": (0, 2)})
    save_slicer(masks / "s1.seg.nrrd", study.itk(label_map(2, 1)), {"Tumour": (0, 1), "Liver": (0, 2)})
    save_slicer(masks / "s2.seg.nrrd", study.itk(layers), {"liver": (0, 1), "tumour": (1, 1)})
    save_slicer(masks / "s3.seg.nrrd", study.itk(label_map())[3:12, 2:9, 1:4], {"liver": (0, 1), "tumour": (0, 2)})
    assert_all_true(convert(home, home.root / "images", masks), 4)


def test_label_maps_among_named_masks_need_the_values(home):
    write_nrrd_scans(home.root, 3)
    masks = home.root / "masks"
    for n, (liver, tumour) in enumerate([(1, 2), (2, 1)]):
        image = Study().itk(label_map(liver, tumour))
        save_slicer(masks / f"s{n}.seg.nrrd", image, {"liver": (0, liver), "tumour": (0, tumour)})
    sitk.WriteImage(Study().itk(label_map(5, 7)), masks / "s2.nrrd")
    with pytest.raises(SystemExit, match="others hold only values"):
        convert(home, home.root / "images", masks)
    out = convert(home, home.root / "images", masks, "--labels", "liver=5", "tumour=7")
    assert_all_true(out, 3)
    assert load_json(out / "dataset.json")["label_values"] == [0, 5, 7]


@pytest.mark.parametrize("one_folder", [True, False])
def test_dicom_segmentations_find_their_series_and_patients(home, capsys, one_folder):
    root = home.root / "export"
    masks = root if one_folder else home.root / "masks"
    for n in range(4):
        study = Study(patient=f"id{n // 2}")
        slices = study.series(scan_of(n))
        save_all(root / "wxyz"[n] / "scan", slices)
        save_all(root / "wxyz"[n] / "thick", study.series(scan_of(n)[:3], SeriesDescription="thick"))
        mask = seg(slices, structures()) if n % 2 else study.rtstruct(slices, structures())
        save(masks / f"outline{9 - n}.dcm", mask)
    out = convert(home, root, masks)
    assert_all_true(out, 4)
    assert load_json(out / "dataset.json")["channel_names"] == {"0": "CT"}
    assert [case["patient"][0] for _, case in sorted(load_json(out / "cases.json").items())] == list("wwyy")
    assert "other series of a segmented study: w/thick" in capsys.readouterr().out


@pytest.mark.parametrize("mask_format", ["SEG", "NIfTI"])
def test_the_series_of_a_study_are_its_sequences(home, mask_format):
    (home.root / "masks").mkdir()
    for n in range(2):
        study = Study(patient=f"P{n}")
        for seed, name in enumerate(("T1", "T2")):
            slices = study.series(scan_of(10 * n + seed), Modality="MR", SeriesDescription=name)
            save_all(home.root / f"images/P{n}/{3 + n - seed}", slices)
        if mask_format == "SEG":
            save(home.root / f"masks/P{n}.dcm", seg(slices, structures()))
        else:
            sitk.WriteImage(study.itk(label_map()), home.root / f"masks/P{n}.nii.gz")
    out = convert(home, home.root / "images", home.root / "masks", "--labels", "liver=1", "tumour=2")
    assert_all_true(out, 2)
    assert load_json(out / "dataset.json")["channel_names"] == {"0": "T1", "1": "T2"}
    np.testing.assert_array_equal(voxels(out / "imagesTr/P1_0001.nii.gz").T, scan_of(11))


@pytest.mark.parametrize("kind", ["Slicer", "SEG", "RTSTRUCT"])
def test_the_report_reads_named_structures(home, kind):
    study, found, masks = Study(), home.root / "found", home.root / "masks"
    found.mkdir()
    for n in range(2):
        sitk.WriteImage(study.itk(label_map()), found / f"s{n}.nii.gz")
        slices = study.series(scan_of(n))
        if kind == "Slicer":
            cropped = study.itk(label_map(1 + n, 2 - n))[3:12, 2:9, 1:4]
            save_slicer(masks / f"s{n}.seg.nrrd", cropped, {"liver": (0, 1 + n), "tumour": (0, 2 - n)})
        else:
            save(masks / f"s{n}/mask.dcm", (seg if kind == "SEG" else study.rtstruct)(slices, structures()))
    cli("report", "--predictions", found, "--labels", masks)
    classes = load_json(found / "report.json")["models"][0]["overall"]["classes"]
    assert {name: row["dice"]["mean"] for name, row in classes.items()} == {"liver": 1, "tumour": 1}


TURNS = [np.eye(3)[:, order] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]


@settings(max_examples=12)
@given(
    turn=st.sampled_from(TURNS),
    tilt=st.tuples(*[st.floats(-20, 20)] * 3),
    spacing=st.tuples(st.floats(0.5, 1.5), st.floats(0.5, 1.5), st.floats(3, 8)),
    origin=st.tuples(*[st.floats(-200, 200)] * 3),
)
def test_every_format_gives_the_same_training_case(turn, tilt, spacing, origin):
    study = Study(spacing=spacing, origin=origin, direction=Rotation.from_euler("xyz", tilt, True).as_matrix() @ turn)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        root = Path(folder)
        patch.setenv("nnUNet_raw", str(root / "raw"))
        for kind, ending in {"nifti": ".nii.gz", "nrrd": ".nrrd"}.items():
            (root / kind).mkdir()
            sitk.WriteImage(study.itk(scan_of(0)), root / kind / f"a{ending}")
        sitk.WriteImage(study.itk(label_map()), root / "nifti/a_mask.nii.gz")
        save_slicer(root / "nrrd/a.seg.nrrd", study.itk(label_map(2, 1)), {"liver": (0, 2), "tumour": (0, 1)})
        slices = study.series(scan_of(0))
        for kind, mask in {"seg": seg(slices, structures()), "rt": study.rtstruct(slices, structures())}.items():
            save_all(root / kind / "a", slices)
            save(root / kind / "mask.dcm", mask)

        cases = []
        for number, kind in enumerate(("nifti", "nrrd", "seg", "rt"), 1):
            folders = ("--images", root / kind, "--masks", root / kind)
            cli("convert", "volumes", *folders, "--id", number, "--name", "S", "--labels", "liver=1", "tumour=2")
            out = root / f"raw/Dataset00{number}_S"
            image, properties = EMFImageIO().read_images([str(out / "imagesTr/a_0000.nii.gz")])
            cases.append((image, EMFImageIO().read_seg(str(out / "labelsTr/a.nii.gz"))[0], properties["spacing"]))
    for image, labels, found_spacing in cases[1:]:
        np.testing.assert_array_equal(image, cases[0][0])
        np.testing.assert_array_equal(labels, cases[0][1])
        np.testing.assert_allclose(found_spacing, cases[0][2], rtol=1e-4)
