"""DICOM as scanners write it."""

import copy
import shutil

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_samples import Study, decimals, save, save_all, seg
from pydicom import encaps, uid
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.listing import list_dicom
from nnunet_emf.images.formats import read_image, read_mask, write_image
from nnunet_emf.images.volumes import Volume, on_grid_of

CINE = np.random.default_rng(0).integers(0, 2000, (3, 5, 6, 7)).astype(np.int16)
SCAN = CINE[0]
CORONAL = decimals([1, 0, 0, 0, 0, -1])


@pytest.fixture
def study():
    return Study()


def assert_reads(source, expected):
    volume = read_image([source])
    np.testing.assert_array_equal(volume.voxels, expected.reshape(-1, *expected.shape[-3:]))
    return volume


def test_an_oblique_series_reads_as_in_simpleitk(tmp_path):
    study = Study(direction=Rotation.from_euler("xyz", (20, 50, 110), degrees=True).as_matrix())
    files = save_all(tmp_path, study.series(SCAN, RescaleSlope=1, RescaleIntercept=-1024))
    volume, expected = assert_reads(tmp_path, SCAN - 1024), study.itk(SCAN)
    found = volume.geometry.spacing + volume.geometry.origin + volume.geometry.direction
    np.testing.assert_allclose(found, expected.GetSpacing() + expected.GetOrigin() + expected.GetDirection(), atol=1e-6)
    assert (volume.voxels.dtype, volume.geometry.slice_origins) == (np.int16, ())
    np.testing.assert_array_equal(read_image(files[::-1]).voxels, volume.voxels)


def test_each_slice_has_its_own_slope(study, tmp_path):
    slices, scales = study.series(SCAN), [(1, 0), (0.001, 0), (90, 0), (1, 32000), (1, -0.5)]
    for each, (slope, intercept) in zip(slices, scales, strict=True):
        each.RescaleSlope, each.RescaleIntercept = slope, intercept
    save_all(tmp_path, slices)
    expected = [plane.astype(float) * slope + shift for plane, (slope, shift) in zip(SCAN, scales, strict=True)]
    np.testing.assert_allclose(read_image([tmp_path]).voxels[0], expected, rtol=1e-6)


def cine_slice(study, z, **tags):
    tags = {"SeriesInstanceUID": uid.generate_uid(), "SeriesNumber": z + 1} | tags
    return [study.slice(frame[z], z, TriggerTime=40 * t, **tags) for t, frame in enumerate(CINE)]


@pytest.mark.parametrize("layout", ["one series", "untimed", "a series each", "a folder each", "enhanced"])
def test_a_cine_gives_frames(study, tmp_path, layout):
    if layout == "enhanced":
        save(tmp_path / "cine.dcm", study.enhanced(CINE))
    elif layout == "untimed":
        frames = [study.series(frame, SeriesInstanceUID="1.2", AcquisitionNumber=t) for t, frame in enumerate(CINE)]
        save_all(tmp_path, [each for frame in frames for each in frame])
    else:
        for z in range(len(SCAN)):
            same = {"SeriesInstanceUID": "1.2"} if layout == "one series" else {"SeriesDescription": f"sax_b{z}"}
            folder = tmp_path / f"sax_{z}" if layout == "a folder each" else tmp_path
            save_all(folder, cine_slice(study, z, **same), f"{z}-")
    assert assert_reads(tmp_path, CINE).geometry.spacing == (1.5, 2, 3, 1)


def test_a_cine_keeps_the_later_of_a_repeated_slice_and_its_long_axis_apart(study, tmp_path):
    for z in range(len(SCAN)):
        save_all(tmp_path / f"sax_{z}", cine_slice(study, z, SeriesNumber=10 + z))
    failed = save_all(tmp_path / "failed", cine_slice(study, 2, SeriesNumber=9))
    save_all(tmp_path / "4ch", cine_slice(study, 0, ImageOrientationPatient=CORONAL))
    content = list_dicom(tmp_path)
    assert [(each.folder, len(each.stack)) for each in content.series] == [(tmp_path, 5), (tmp_path / "4ch", 1)]
    assert set(content.left_out) == set(failed)
    np.testing.assert_array_equal(read_image(content.series[0].files).voxels, CINE)


def test_a_cine_that_lacks_a_frame_says_so(study, tmp_path):
    save_all(tmp_path, [each for z in range(5) for each in cine_slice(study, z, SeriesInstanceUID="1.2")][:-1])
    with pytest.raises(UserError, match="2 to 3 frames each"):
        read_image([tmp_path])


def test_slices_that_lost_their_positions_are_no_cine(study, tmp_path):
    save_all(tmp_path, study.series(SCAN, places=[0] * 5))
    with pytest.raises(UserError, match="5 images give one position"):
        read_image([tmp_path])


def test_an_enhanced_file_has_a_slope_for_each_frame(study, tmp_path):
    slopes = [1, 0.5, 2, 100, 1]
    assert_reads(save(tmp_path / "a", study.enhanced(SCAN[None], slopes)), SCAN * np.reshape(slopes, (5, 1, 1)))


def test_a_mosaic_is_refused_as_one(study, tmp_path):
    save(tmp_path / "a.ima", study.slice(SCAN[0], 0, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]))
    with pytest.raises(UserError, match="mosaic"):
        read_image([tmp_path / "a.ima"])


def test_a_tilted_series_gives_a_mask_on_its_slices(study, tmp_path):
    slices = study.series(SCAN)
    for z, each in enumerate(slices):
        each.ImagePositionPatient = decimals(study.position(z, y=0.7 * z))
    save_all(tmp_path / "scan", slices)
    volume = assert_reads(tmp_path / "scan", SCAN)
    write_image(tmp_path / "mask.nii.gz", Volume(volume.voxels % 2, volume.geometry))
    last = nibabel.load(tmp_path / "mask.nii.gz").affine @ (0, 0, 4, 1)
    np.testing.assert_allclose(last[:3] * (-1, -1, 1), study.position(4, y=2.8), atol=1e-4)
    np.testing.assert_array_equal(on_grid_of(volume, read_mask(tmp_path / "mask.nii.gz"), "mask")[0], SCAN % 2)
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").GetSize() == (7, 6, 5)


def test_uneven_gaps_are_read_and_remarked_on(study, tmp_path):
    save_all(tmp_path, study.series(SCAN, places=[0, 1, 2, 4, 6]))
    geometry = assert_reads(tmp_path, SCAN).geometry
    assert [origin[2] for origin in geometry.slice_origins] == [5, 8, 11, 17, 23]
    assert "3 to 6 mm apart" in list_dicom(tmp_path).series[0].remark


def test_strays_are_left_out_and_named(study, tmp_path):
    slices = study.series(SCAN, SeriesInstanceUID="1.2", Modality=" CT ", SeriesDescription="chest")
    files = save_all(tmp_path, slices)
    shutil.copy(files[1], tmp_path / "copy")
    renamed = copy.deepcopy(slices[2])
    renamed.SOPInstanceUID, renamed.InstanceNumber = uid.generate_uid(), 77
    strays = {
        "renamed": (renamed, "duplicate"),
        "coronal": (study.slice(SCAN[0], 9, SeriesInstanceUID="1.2", ImageOrientationPatient=CORONAL), "localiser"),
        "marked": (study.slice(SCAN[0], 9, SeriesInstanceUID="1.2", ImageType=["A", "B", "LOCALIZER"]), "localiser"),
        "scout": (study.slice(SCAN[0], 0, ImageType=["A", "B", "LOCALIZER"]), "localiser"),
        "screenshot": (study.picture(SCAN[0]), "picture"),
        "report": (study.dataset(uid.BasicTextSRStorage), "Basic Text SR"),
        "DICOMDIR": (study.dataset(uid.MediaStorageDirectoryStorage), "index"),
    }
    for name, (dataset, _) in strays.items():
        save(tmp_path / name, dataset)
    save(tmp_path / "contours", study.rtstruct(slices, {"organ": SCAN > 1000}))
    save(tmp_path / "seg", seg(slices, {"organ": SCAN > 1000}))
    (tmp_path / "notes.txt").write_text("no DICOM")

    assert_reads(tmp_path, SCAN)
    content = list_dicom(tmp_path)
    (series,) = content.series
    assert (series.patient, series.modality, series.description, series.files) == ("P1", "CT", "chest", files)
    assert [(each.kind, each.refers_to(series)) for each in content.segmentations] == [
        ("RTSTRUCT", True),
        ("SEG", True),
    ]
    reasons = {name: reason for name, (_, reason) in strays.items()} | {"copy": "duplicate"}
    assert {file.name for file in content.left_out} == set(reasons)
    assert all(reasons[file.name] in reason for file, reason in content.left_out.items())


def test_a_series_that_was_copied_whole_is_no_cine(study, tmp_path):
    for prefix in "ab":
        save_all(tmp_path, study.series(SCAN, SeriesInstanceUID="1.2"), prefix)
    assert_reads(tmp_path, SCAN)


@pytest.mark.parametrize(
    ("tags", "depth"),
    [
        ({"SeriesInstanceUID": "1.3"}, 5),
        ({"EchoNumbers": 2}, 5),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, 5),
        ({"AcquisitionNumber": 2}, 3),
    ],
)
def test_several_sequences_stay_apart(study, tmp_path, tags, depth):
    save_all(tmp_path, study.series(CINE[0], SeriesInstanceUID="1.2"), "a")
    save_all(tmp_path, study.series(CINE[1, :depth], **{"SeriesInstanceUID": "1.2"} | tags), "b")
    first, second = (read_image(series.files).voxels[0] for series in list_dicom(tmp_path).series)
    np.testing.assert_array_equal(first, CINE[0])
    np.testing.assert_array_equal(second, CINE[1, :depth])
    with pytest.raises(UserError, match="holds 2 DICOM series"):
        read_image([tmp_path])


def test_a_series_may_be_spread_over_folders_but_copies_stay_apart(study, tmp_path):
    slices = study.series(SCAN)
    save_all(tmp_path / "disc/1", slices[:2])
    save_all(tmp_path / "disc/2", slices[2:])
    assert_reads(tmp_path / "disc", SCAN)
    for name in "ab":
        save_all(tmp_path / "copies" / name, slices)
    assert [series.folder.name for series in list_dicom(tmp_path / "copies").series] == ["a", "b"]


ENCODERS = {
    uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k", reversible=True),
    uid.MPEG4HP41: np.ndarray.tobytes,
}


def compressed(study, syntax):
    slices = study.series(SCAN - 1000)
    for each, plane in zip(slices, SCAN - 1000, strict=True):
        each.file_meta.TransferSyntaxUID = syntax
        each.PixelData = encaps.encapsulate([ENCODERS[syntax](plane if "2000" in syntax.name else plane.view("u2"))])
        each["PixelData"].VR = "OB"
    return slices


@pytest.mark.parametrize("syntax", list(ENCODERS)[:-1])
def test_compressed_series_are_read(study, tmp_path, syntax):
    save_all(tmp_path, compressed(study, syntax))
    assert_reads(tmp_path, SCAN - 1000)


def test_an_unsupported_compression_is_not_called_damage(study, tmp_path):
    save_all(tmp_path, compressed(study, uid.MPEG4HP41))
    with pytest.raises(UserError, match=r"is compressed as MPEG-4 .* not supported"):
        read_image([tmp_path])


def test_files_without_a_preamble_are_read(study, tmp_path):
    for number, each in enumerate(study.series(SCAN)):
        del each.file_meta
        each.save_as(tmp_path / f"1.2.{number}", implicit_vr=True, little_endian=True)
    assert_reads(tmp_path, SCAN)


@pytest.mark.parametrize("kept", [200, -20])
def test_a_truncated_slice_is_named(study, tmp_path, kept):
    file = save_all(tmp_path, study.series(SCAN))[2]
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match=f"{file.name}: .*truncated"):
        read_image([tmp_path])


def test_single_frames_are_pictures_for_a_picture_model(study, tmp_path):
    grey, colour = SCAN[0].astype(np.uint16), CINE[:, 0].transpose(1, 2, 0).astype(np.uint8)
    forms = [(grey, "MONOCHROME2", grey), (grey, "MONOCHROME1", 65535 - grey), (colour, "RGB", colour)]
    for stored, colours, shown in forms:
        picture = read_image([save(tmp_path / "a.dcm", study.picture(stored, colours=colours))], as_picture=True)
        assert picture.is_picture
        np.testing.assert_array_equal(picture.voxels[:, 0], np.atleast_3d(shown).transpose(2, 0, 1))
    with pytest.raises(UserError, match="holds 5 frames"):
        read_image([save(tmp_path / "clip.dcm", study.picture(SCAN, FrameTime=30))], as_picture=True)
