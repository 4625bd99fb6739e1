"""Geometry survives from the source file to the written mask."""

import tempfile
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from samples import save_nifti
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.images.formats import read_mask
from nnunet_emf.images.photos import turn_upright

ARRAY = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


def triple(values):
    return st.tuples(values, values, values)


@st.composite
def scans(draw):
    image = sitk.GetImageFromArray(ARRAY)
    image.SetSpacing(draw(triple(st.sampled_from([0.5, 0.8, 1.0, 1.3, 5.0]))))
    image.SetOrigin(draw(triple(st.integers(-300, 300))))
    turn = Rotation.from_euler("xyz", draw(triple(st.sampled_from([0, 0, 10, 37, 45, 90, 163]))), degrees=True)
    image.SetDirection((turn.as_matrix() * draw(triple(st.sampled_from([1, -1])))).ravel())
    return image


def assert_same_grid(first, second):
    assert first.GetSize() == second.GetSize()
    for part in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(first, part)(), getattr(second, part)(), atol=1e-4)


@given(scans(), st.sampled_from([".nii.gz", ".nii", ".nrrd", ".mha"]), st.sampled_from([".nii.gz", ".nrrd"]))
def test_a_mask_lands_on_its_source(image, ending, mask_ending):
    with tempfile.TemporaryDirectory() as folder:
        source, mask = f"{folder}/scan{ending}", f"{folder}/mask{mask_ending}"
        sitk.WriteImage(image, source)
        data, properties = EMFImageIO().read_images([source])
        EMFImageIO().write_seg(data[0], mask, properties)
        written = sitk.ReadImage(mask)
    assert_same_grid(written, image)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), ARRAY)


@given(scans(), st.sampled_from(list(permutations(range(3)))), triple(st.booleans()))
def test_the_network_sees_the_same_array_however_a_scan_is_stored(image, order, flips):
    with tempfile.TemporaryDirectory() as folder:
        seen = []
        for each in (image, sitk.Flip(sitk.PermuteAxes(image, order), flips)):
            sitk.WriteImage(each, f"{folder}/scan.nrrd")
            seen.append(EMFImageIO().read_images([f"{folder}/scan.nrrd"]))
    np.testing.assert_array_equal(seen[0][0], seen[1][0])
    assert seen[0][1]["spacing"] == pytest.approx(seen[1][1]["spacing"])


def test_thick_slices_stay_whole_in_any_plane(tmp_path):
    save_nifti(tmp_path / "sagittal.nii.gz", ARRAY, np.diag([6.0, 1, 1, 1]))
    data, properties = EMFImageIO().read_images([str(tmp_path / "sagittal.nii.gz")])
    assert (data.shape, properties["spacing"]) == ((1, 4, 6, 5), [6, 1, 1])


def test_unit_sform_gives_the_true_spacing_and_the_mask_overlays_in_both_libraries(tmp_path, capfd):
    source, mask = tmp_path / "scan.nii.gz", tmp_path / "mask.nii.gz"
    save_nifti(source, ARRAY, pixdim=(1.5, 1.5, 10))
    data, properties = EMFImageIO().read_images([str(source)])
    EMFImageIO().write_seg(data[0], str(mask), properties)
    assert properties["spacing"] == [10, 1.5, 1.5]
    assert not capfd.readouterr().err
    np.testing.assert_array_equal(nibabel.load(mask).affine, nibabel.load(source).affine)
    assert_same_grid(sitk.ReadImage(mask), sitk.ReadImage(source))


def test_two_different_spacings_are_refused_unless_one_is_unset(tmp_path):
    save_nifti(tmp_path / "scan.nii", ARRAY, np.diag([2.0, 2, 5, 1]), pixdim=(1, 1, 1))
    assert read_mask(tmp_path / "scan.nii").geometry.spacing == (2, 2, 5)
    save_nifti(tmp_path / "scan.nii", ARRAY, np.diag([2.0, 2, 5, 1]), pixdim=(3, 3, 5))
    with pytest.raises(UserError, match="gives two spacings"):
        read_mask(tmp_path / "scan.nii")


def test_rounded_direction_cosines_are_read(tmp_path):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (11, 23, 37), degrees=True).as_matrix().round(3) + [[0, 2e-3, 0]] * 3
    save_nifti(tmp_path / "scan.nii.gz", ARRAY, affine)
    np.testing.assert_allclose(read_mask(tmp_path / "scan.nii.gz").geometry.affine, affine, atol=5e-3)


@given(st.integers(1, 8), st.integers(2, 9), st.integers(2, 9))
def test_exif_orientation_is_applied_as_viewers_apply_it(orientation, height, width):
    stored, exif = np.arange(height * width, dtype=np.uint8).reshape(height, width), Image.Exif()
    exif[0x0112] = orientation
    with tempfile.TemporaryDirectory() as folder:
        source, mask = Path(folder, "photo.png"), Path(folder, "mask.png")
        Image.fromarray(stored).save(source, exif=exif)
        data, properties = EMFImageIO().read_images([str(source)])
        EMFImageIO().write_seg(data[0], str(mask), properties)
        with Image.open(source) as photo, Image.open(mask) as written:
            shown = np.asarray(ImageOps.exif_transpose(photo))
            np.testing.assert_array_equal(ImageOps.exif_transpose(written), shown)
    np.testing.assert_array_equal(turn_upright(stored, orientation), shown)
