"""Masks that name their structures land on their image, whatever the format and the orientation."""

import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_samples import Study, contour, decimals, item, save, save_all, save_slicer, seg
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_image
from nnunet_emf.images.geometry import AxisOrder
from nnunet_emf.images.segments import has_segments, read_segments
from nnunet_emf.images.volumes import Volume

SCAN = np.arange(4 * 7 * 9, dtype=np.int16).reshape(4, 7, 9)
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[1:3, 1:6, 2:8] = 1
LABELS[1:3, 3, 4:6] = 2  # a hole in the first


def by_name(labels):
    return {"ring": labels == 1, "core": labels == 2}


def triple(values):
    return st.tuples(values, values, values)


@st.composite
def studies(draw):
    turn = Rotation.from_euler("xyz", draw(triple(st.sampled_from([0, 0, 10, 37, 90, 163]))), degrees=True)
    return Study(
        spacing=draw(triple(st.sampled_from([0.5, 0.8, 1.3, 5.0]))),
        origin=draw(triple(st.integers(-300, 300))),
        direction=turn.as_matrix() * draw(triple(st.sampled_from([1, -1]))),
    )


def labels_of(path, image):
    return sum(mask * {"ring": 1, "core": 2}[name] for name, _, mask in read_segments(path, image))


@settings(max_examples=20)
@given(
    studies(),
    arrays(np.uint8, SCAN.shape, elements=st.integers(0, 2)).filter(np.any) | st.just(LABELS),
    st.sampled_from(list(permutations(range(3)))),
    triple(st.booleans()),
)
def test_every_format_gives_the_same_arrays(study, labels, order, flips):
    def stored_otherwise(array):
        return sitk.Flip(sitk.PermuteAxes(study.itk(array), order), flips)

    with tempfile.TemporaryDirectory() as name:
        folder, slices = Path(name), study.series(SCAN)
        save_all(folder / "dicom", slices)
        sitk.WriteImage(stored_otherwise(SCAN), folder / "scan.nii.gz")
        sitk.WriteImage(study.itk(SCAN), folder / "scan.nrrd")
        masks = [
            save(folder / "seg.dcm", seg(slices, by_name(labels))),
            save(folder / "contours.dcm", study.rtstruct(slices, by_name(labels))),
            save_slicer(folder / "a.seg.nrrd", stored_otherwise(labels), {"ring": (0, 1), "core": (0, 2)}),
        ]
        turn = AxisOrder.of(Volume.from_itk(study.itk(SCAN)).geometry)
        for source in ("dicom", "scan.nii.gz", "scan.nrrd"):
            image = read_image([folder / source])
            own = AxisOrder.of(image.geometry)
            np.testing.assert_array_equal(own.apply(image.voxels[0]), turn.apply(SCAN))
            for mask in masks:
                np.testing.assert_array_equal(own.apply(labels_of(mask, image)), turn.apply(labels))


@pytest.fixture
def study():
    return Study()


@pytest.fixture
def image(study):
    return Volume.from_itk(study.itk(SCAN))


@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_the_other_kinds_of_seg(study, image, tmp_path, kind):
    path = save(tmp_path / "seg", seg(study.series(SCAN), by_name(LABELS), kind))
    assert has_segments(path)
    np.testing.assert_array_equal(labels_of(path, image), LABELS)


def test_segments_follow_tilted_and_uneven_slices(study, tmp_path):
    study.direction[1, 2] = 0.6
    places = [0, 1, 3, 7]
    slices = study.series(SCAN, places)
    save_all(tmp_path / "scan", slices)
    image = read_image([tmp_path / "scan"])
    for dataset in (seg(slices, by_name(LABELS)), study.rtstruct(slices, by_name(LABELS), places)):
        np.testing.assert_array_equal(labels_of(save(tmp_path / "mask", dataset), image), LABELS)


@pytest.mark.parametrize("values", [(1, 1), (None, None)], ids=["today", "before Slicer 4.11"])
def test_a_slicer_file_in_layers_and_cropped(study, image, tmp_path, values):
    layers = study.itk(np.stack([LABELS > 0, LABELS == 2], axis=-1).astype(np.uint8))[2:8, 1:6, 1:3]
    fields = {"Leber ä": (values[0] and 0, values[0]), "tumour": (values[1], values[1])}
    liver, tumour = read_segments(save_slicer(tmp_path / "a.seg.nrrd", layers, fields), image)
    assert (liver.name, liver.value, tumour.name) == ("Leber ä", values[0], "tumour")
    np.testing.assert_array_equal([liver.mask, tumour.mask], [LABELS > 0, LABELS == 2])


def test_contours_through_pixel_centres_keep_their_rim_and_markers_are_passed_over(study, image, tmp_path):
    dataset = study.rtstruct(study.series(SCAN), dict.fromkeys(("box", "marker", "undrawn"), LABELS > 9))
    corners = [study.position(1, y, x) for y, x in ((1, 2), (1, 7), (5, 7), (5, 2))]
    finer = [each + np.array([0, 0, 1]) for each in corners]  # a plane between the image's slices
    dataset.ROIContourSequence[0].ContourSequence = [contour(corners), contour(finer)]
    dataset.ROIContourSequence[1].ContourSequence = [contour(corners[:1], "POINT")]
    box, undrawn = read_segments(save(tmp_path / "contours", dataset), image)
    np.testing.assert_array_equal(box.mask, (LABELS > 0) & (np.arange(4) == 1)[:, None, None])
    assert (undrawn.name, undrawn.mask.any()) == ("undrawn", False)


@pytest.mark.parametrize("other", [Study(origin=(-20, 10, 95)), Study(origin=(280, 10, 5))])
def test_a_mask_of_another_scan_is_refused(image, tmp_path, other):
    slices = other.series(SCAN)
    for path in (
        save(tmp_path / "seg", seg(slices, by_name(LABELS))),
        save(tmp_path / "contours", other.rtstruct(slices, by_name(LABELS))),
        save_slicer(tmp_path / "a.seg.nrrd", other.itk(LABELS), {"ring": (0, 1)}),
    ):
        with pytest.raises(UserError, match=f"{path.name}: marks voxels outside its image"):
            list(read_segments(path, image))


def test_a_seg_on_another_grid_is_refused(study, image, tmp_path):
    dataset = seg(study.series(SCAN), by_name(LABELS))
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [item(PixelSpacing=decimals([1, 1]))]
    with pytest.raises(UserError, match="does not lie on its image's grid"):
        list(read_segments(save(tmp_path / "seg", dataset), image))
