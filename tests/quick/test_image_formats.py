"""Pictures, TIFF stacks and the volume formats besides DICOM; and the jobs that `predict` finds among them."""

import subprocess
import sys
from types import SimpleNamespace

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from dicom_samples import Study, save, save_all
from nnunetv2.imageio.natural_image_reader_writer import NaturalImage2DIO
from nnunetv2.imageio.tif_reader_writer import Tiff3DIO
from PIL import Image

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import format_of, lossless_ending, read_image, read_mask, write_image
from nnunet_emf.images.geometry import PICTURE
from nnunet_emf.images.volumes import Volume
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.placement import prepare_image
from nnunet_emf.prediction.jobs import find_work

DEEP = np.random.default_rng(0).integers(0, 4096, (40, 50, 5)).astype(np.uint16)
BYTES = (DEEP // 16).astype(np.uint8)
SCAN = DEEP.T.astype(np.int16)


def pixels_of(volume):
    assert volume.is_picture
    return volume.voxels[:, 0].transpose(1, 2, 0)


def save_picture(path, values, **options):
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        tifffile.imwrite(path, values, **options)
    return path


def saturated(values):
    values = values.copy()
    values[0, 0] = 65535
    return values


PICTURES = {
    "grey.png": (BYTES[..., :1], {}),
    "saturated.png": (saturated(DEEP[..., :1]), {}),
    "12-bit.png": (DEEP[..., :3], {}),
    "12-bit.tif": (DEEP[..., :3], {"photometric": "rgb", "compression": "lzw"}),
    "signed.tif": (DEEP[..., 0].astype(np.int16) - 1024, {}),
    "big-endian.tif": (DEEP[..., 0], {"byteorder": ">"}),
    "float.tif": (DEEP[..., :3] / np.float32(4096), {"photometric": "rgb"}),
    "double.tif": (DEEP[..., 0] / 7, {}),
    "two.tif": (BYTES[..., :2], {"photometric": "minisblack", "planarconfig": "contig"}),
    "five.tif": (BYTES, {"photometric": "rgb", "planarconfig": "contig", "extrasamples": (0, 0)}),
    "unnamed.tif": (DEEP, {}),
}


@pytest.mark.parametrize("name", PICTURES)
def test_pictures_keep_their_depth_and_channels(tmp_path, name):
    values, options = PICTURES[name]
    picture = read_image([save_picture(tmp_path / name, values, **options)], as_picture=True)
    np.testing.assert_array_equal(pixels_of(picture), np.atleast_3d(values), strict=True)
    for volume in (picture, Volume(picture.voxels[:1], PICTURE)):
        copy = tmp_path / f"copy{lossless_ending(volume)}"
        write_image(copy, volume)
        np.testing.assert_array_equal(pixels_of(read_image([copy])), pixels_of(volume), strict=True)


def test_the_pages_of_an_imagej_composite_are_channels(tmp_path):
    path = save_picture(tmp_path / "a.tif", DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    np.testing.assert_array_equal(pixels_of(read_image([path])), DEEP)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK"])
def test_a_colour_model_takes_every_mode(tmp_path, mode):
    picture = Image.fromarray(BYTES[..., :3]).convert(mode)
    picture.save(tmp_path / "a.tif")
    np.testing.assert_array_equal(pixels_of(read_image([tmp_path / "a.tif"], 3)), picture.convert("RGB"), strict=True)
    assert len(read_image([tmp_path / "a.tif"]).voxels) == (1 if mode in ("L", "LA", "1") else 3)
    assert len(read_image([tmp_path / "a.tif"], 1).voxels) == 1


@pytest.mark.parametrize("grey", [saturated(DEEP[..., 0] // 8), DEEP[..., 0] // 4 + 32768], ids=["saturated", "offset"])
def test_deep_grey_keeps_its_contrast_for_a_colour_model(tmp_path, grey):
    shown = pixels_of(read_image([save_picture(tmp_path / "a.png", grey)], 3))
    assert (shown.dtype, shown.shape[2]) == (np.uint8, 3)
    assert len(np.unique(shown)) > 100


@pytest.mark.parametrize("deep", [BYTES.astype(np.uint16) * 257, BYTES * np.float32(257), BYTES / 255])
def test_a_model_that_expects_bytes_takes_deep_colour(deep):
    normalizers = [Normalizer.named("EMFSignedByteNormalization", False, {})] * 3
    spec = SimpleNamespace(normalizers=normalizers, image_spline=None)
    placement = SimpleNamespace(inside=lambda voxels: voxels, shape=(1, 50, 40))
    prepared = prepare_image(deep.T[:3, None], placement, spec)
    np.testing.assert_allclose(prepared, BYTES.T[:3, None] / 127.5 - 1, atol=1e-5)


@pytest.mark.parametrize(
    "files",
    [[DEEP[..., 0]], [BYTES[..., :4]], [BYTES[..., n] for n in range(3)], [BYTES[..., :3], BYTES[..., 2:]]],
    ids=["16-bit", "four channels", "three files", "two colour files"],
)
def test_a_stock_model_gets_the_hosts_arrays(tmp_path, files):
    paths = [save_picture(tmp_path / f"a_{n:04d}.png", values) for n, values in enumerate(files)]
    expected, _ = NaturalImage2DIO().read_images(paths)
    (job,) = work_in(tmp_path, len(expected), pictures=True).jobs
    assert (job.files, job.mask.name) == (paths, "a.png")
    np.testing.assert_array_equal(read_image(paths, len(expected), as_picture=True).voxels, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("depth", [3, 5])
def test_tiff_stacks_are_volumes_as_the_host_reads_them(tmp_path, depth):
    stack, path = SCAN[:depth], tmp_path / "a_0000.tif"
    save_picture(path, stack)
    assert read_image([path], 1).geometry.voxel_spacing == (1, 1, 1)
    (tmp_path / "a.json").write_text('{"spacing": [4, 2, 0.5]}')
    volume, (expected, properties) = read_image([path], 1), Tiff3DIO().read_images([str(path)])
    np.testing.assert_array_equal(volume.voxels, expected)
    assert list(volume.geometry.voxel_spacing) == properties["spacing"]
    assert [job.mask.name for job in work_in(tmp_path).jobs] == ["a.tif"]

    mask, labels = tmp_path / "a.tif", (volume.voxels % 3).astype(np.uint8)
    write_image(mask, Volume(labels, volume.geometry), "a note")
    np.testing.assert_array_equal(Tiff3DIO().read_seg(str(mask))[0], labels)
    assert format_of(mask).note(mask) == "a note"
    Tiff3DIO().write_seg(labels[0], str(mask), properties)
    np.testing.assert_array_equal(read_mask(mask).voxels, labels)


@pytest.mark.parametrize(
    ("name", "before", "line", "factor"),
    [
        ("a.nrrd", b"encoding:", b'space units: "microns" "microns" "microns"\n', 1e-3),
        ("a.nrrd", b"encoding:", b'space units: "cm" "cm" "cm"\n', 10),
        ("a.mha", b"DimSize", b"DistanceUnits = um\n", 1e-3),
    ],
)
def test_units_are_converted_and_the_mask_keeps_its_sources(tmp_path, name, before, line, factor):
    source, mask, study = tmp_path / name, tmp_path / f"mask-{name}", Study()
    sitk.WriteImage(study.itk(SCAN), source)
    source.write_bytes(source.read_bytes().replace(before, line + before, 1))
    volume = read_image([source])
    write_image(mask, volume)
    for geometry in (volume.geometry, read_mask(mask).geometry):
        np.testing.assert_allclose(
            geometry.spacing + geometry.origin, np.multiply(study.spacing + study.origin, factor)
        )
    np.testing.assert_allclose(sitk.ReadImage(mask).GetSpacing(), study.spacing)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (1.5, 1.5, 3)])
@pytest.mark.parametrize("distortion", [np.diag([1.1, 0.9, 1.2, 1]), np.eye(4) + 0.2 * np.eye(4, k=1)])
def test_a_good_qform_stands_in_for_a_template_sform(tmp_path, spacing, distortion):
    affine = np.diag([*spacing, 1.0])
    nifti = nibabel.Nifti1Image(SCAN, affine)
    nifti.set_qform(affine, "scanner")
    nifti.set_sform(distortion @ affine, "mni")
    nifti.to_filename(tmp_path / "a.nii")
    volume = read_image([tmp_path / "a.nii"])
    np.testing.assert_allclose(volume.geometry.affine, affine)
    write_image(tmp_path / "mask.nii", volume)
    np.testing.assert_allclose(nibabel.load(tmp_path / "mask.nii").affine, distortion @ affine, atol=1e-6)


def work_in(folder, channels=1, pictures=False):
    spec = SimpleNamespace(channels=channels, takes_pictures=pictures, takes_colour=pictures and channels == 3)
    return find_work(folder, folder / "out", spec)


def masks_in(folder, *model, **options):
    return [job.mask.relative_to(folder / "out").as_posix() for job in work_in(folder, *model, **options).jobs]


def test_rare_formats_are_read_and_unknown_ones_named(tmp_path):
    affine = np.diag([1.5, 2, 3, 1])
    nibabel.AnalyzeImage(SCAN.T, affine).to_filename(tmp_path / "a.hdr")
    nibabel.MGHImage(SCAN.T, affine).to_filename(tmp_path / "b.mgz")
    for name in ("c.vtk", "d.mhd"):
        sitk.WriteImage(Study().itk(SCAN), tmp_path / name)
    for name in ("e.czi", "notes.txt"):
        (tmp_path / name).write_text("other")
    work = work_in(tmp_path)
    assert masks_in(tmp_path) == ["a.nii.gz", "b.nii.gz", "c.nii.gz", "d.mha"]
    assert [line.partition(":")[0] for line in work.remarks] == [str(tmp_path / "e.czi")]
    for files in (*(job.files for job in work.jobs), [tmp_path / "a.img"]):
        volume = read_image(files)
        np.testing.assert_array_equal(volume.voxels[0], SCAN)
        assert volume.geometry.spacing == (1.5, 2, 3)


def test_a_cameras_numbered_files_stay_apart(tmp_path):
    for number in range(3):
        save_picture(tmp_path / f"IMG_{number:04d}.png", BYTES[..., :3])
    assert masks_in(tmp_path, 3, pictures=True) == ["IMG_0000.png", "IMG_0001.png", "IMG_0002.png"]


def test_dicom_jobs_are_named_after_their_folders_and_the_rest_is_named(tmp_path):
    study = Study()
    slices = study.series(SCAN)
    save_all(tmp_path / "p1/ct", slices)
    save(tmp_path / "p1/ct/contours.dcm", study.rtstruct(slices, {}))
    (tmp_path / "p1/ct/broken.dcm").write_bytes(b"\xff" * 300)
    for prefix in "ab":
        save_all(tmp_path / "p2", Study("P2").series(SCAN), prefix)
    save(tmp_path / "p3/cine.dcm", Study("P3").enhanced(SCAN[None]))
    work = work_in(tmp_path)
    sound = {job.mask.relative_to(tmp_path / "out").as_posix() for job in work.jobs if not job.problem}
    assert sound == {"p1/ct.nii.gz", "p2_series1.nii.gz", "p2_series2.nii.gz", "p3/cine.nii.gz"}
    assert [job.files[0].name for job in work.jobs if job.problem] == ["broken.dcm"]
    assert work.remarks == [f"{tmp_path / 'p1/ct/contours.dcm'}: is a segmentation (RTSTRUCT); left out"]
    assert masks_in(tmp_path / "p1/ct", pictures=True)[:2] == ["IM0.png", "IM1.png"]


UNSUPPORTED = {
    "a.nrrd": (b"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: bzip2\n\nBZh", "not supported.*bzip2"),
    "a.jpg": (b"\0\0\0\x18ftypheic" + bytes(99), "is HEIC"),
    "b.jpg": (imagecodecs.jpeg8_encode(DEEP[..., 0].copy(), bitspersample=12), "JPEG of more than 8 bits"),
    "a.czi": (b"ZISRAWFILE", ".czi files are not supported"),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_an_unsupported_file_gets_its_true_cause(tmp_path, name):
    content, cause = UNSUPPORTED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        read_image([tmp_path / name])


@pytest.mark.parametrize("ending", [".gipl", ".mrc", ".vtk", ".nrrd", ".mha", ".tif", ".nii"])
def test_a_truncated_volume_is_refused(tmp_path, ending):
    path = tmp_path / f"a{ending}"
    if ending == ".tif":
        save_picture(path, SCAN)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(SCAN), path)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(UserError, match="is truncated"):
        read_image([path])


@pytest.mark.parametrize(("name", "needed"), [("a.nii.gz", {"nibabel"}), ("a.png", set()), ("a.nrrd", {"SimpleITK"})])
def test_a_file_loads_only_its_own_library(tmp_path, name, needed):
    write_image(tmp_path / name, Volume(BYTES.T[:1, None], PICTURE))
    code = f"""
import pathlib, sys
import nnunet_emf.prediction.batch
from nnunet_emf.images.formats import read_image
read_image([pathlib.Path({name!r})])
print(*sys.modules)
import pydicom
"""
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {"nibabel", "SimpleITK", "pydicom", "highdicom", "tifffile"} & set(loaded.stdout.split()) == needed
