"""Masks as .seg.nrrd, DICOM-SEG and RTSTRUCT, read back without the library that wrote them."""

import gzip

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_samples import Study, save, save_all
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.listing import list_dicom
from nnunet_emf.images.formats import format_of, read_image
from nnunet_emf.images.mask_formats import MASK_FORMATS, NamedMask
from nnunet_emf.images.overlay import PALETTE
from nnunet_emf.images.segments import read_segments
from nnunet_emf.images.volumes import Volume

SCAN = np.arange(4 * 8 * 16, dtype=np.int16).reshape(4, 8, 16)
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[1:3, 1:6, 2:] = 3
LABELS[1:3, 3, 4:6] = LABELS[3, 7, 0] = 40  # a hole, and a single pixel in a corner
NAMES = {3: "Leber ä", 7: "absent", 40: "tumour"}
NOTE = "predicted by nnunet-emf, " + "x" * 200


@pytest.fixture
def study():
    return Study(direction=Rotation.from_euler("xyz", (20, 50, 110), degrees=True).as_matrix())


@pytest.fixture
def slices(study, tmp_path):
    datasets = study.series(SCAN, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoé")
    save_all(tmp_path / "scan", datasets)
    return datasets


def write(kind, source, labels=LABELS, **options):
    image, path = read_image([source], **options), source.with_name("mask" + MASK_FORMATS[kind].ending)
    volume = Volume(labels.reshape(image.voxels.shape), image.geometry)
    MASK_FORMATS[kind].write(path, NamedMask(volume, NAMES, [source]), NOTE)
    return path


def assert_round_trip(kind, source, labels=LABELS):
    path = write(kind, source, labels)
    segments = list(read_segments(path, read_image([source])))
    assert [segment.name for segment in segments] == list(NAMES.values())
    np.testing.assert_array_equal([segment.mask for segment in segments], [labels == value for value in NAMES])
    assert format_of(path).note(path) == NOTE


def test_seg_nrrd_has_slicers_fields(study, slices, tmp_path):
    header, _, data = write("seg.nrrd", tmp_path / "scan").read_bytes().partition(b"\n\n")
    fields = dict(line.split(":=") for line in header.decode().splitlines() if ":=" in line)
    assert gzip.decompress(data) == LABELS.tobytes()
    for number, (value, name) in enumerate(NAMES.items()):
        assert (fields[f"Segment{number}_Name"], fields[f"Segment{number}_LabelValue"]) == (name, str(value))
        colour = np.array(fields[f"Segment{number}_Color"].split(), float)
        np.testing.assert_allclose(colour * 255, PALETTE[value], atol=0.01)


def test_dicom_seg_refers_to_the_source_slices(slices, tmp_path):
    path = write("dicom-seg", tmp_path / "scan")
    dataset, frames = pydicom.dcmread(path), sitk.GetArrayFromImage(sitk.ReadImage(path))
    assert [each.SegmentLabel for each in dataset.SegmentSequence] == list(NAMES.values())
    assert (dataset.PatientName, dataset.StudyInstanceUID) == ("Müller^Zoé", slices[0].StudyInstanceUID)
    found, uids = np.zeros_like(LABELS), [each.SOPInstanceUID for each in slices]
    for frame, groups in zip(frames, dataset.PerFrameFunctionalGroupsSequence, strict=True):
        z = uids.index(groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID)
        np.testing.assert_allclose(groups.PlanePositionSequence[0].ImagePositionPatient, slices[z].ImagePositionPatient)
        found[z][frame > 0] = list(NAMES)[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1]
    np.testing.assert_array_equal(found, LABELS)


def test_rtstruct_contours_enclose_the_pixels_of_the_slices_they_refer_to(study, slices, tmp_path):
    dataset = pydicom.dcmread(write("rtstruct", tmp_path / "scan"))
    assert [each.ROIName for each in dataset.StructureSetROISequence] == list(NAMES.values())
    assert (dataset.PatientName, dataset.FrameOfReferenceUID) == ("Müller^Zoé", study.frame_of_reference)
    uids, centres = [each.SOPInstanceUID for each in slices], np.argwhere(np.ones(SCAN.shape[1:]))[:, ::-1]
    for value, roi in zip(NAMES, dataset.ROIContourSequence, strict=True):
        found = np.zeros(SCAN.shape, bool)
        for contour in roi.get("ContourSequence", []):
            z = uids.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
            indices = (np.reshape(contour.ContourData, (-1, 3)) - study.origin) @ study.direction / study.spacing
            np.testing.assert_allclose(indices[:, 2], z, atol=1e-3)
            found[z] ^= Polygon(indices[:, :2]).contains_points(centres).reshape(SCAN.shape[1:])
        np.testing.assert_array_equal(found, value == LABELS)
        assert list(roi.ROIDisplayColor) == PALETTE[value].tolist()


@pytest.mark.parametrize("labels", [LABELS, LABELS * 0], ids=["marked", "empty"])
@pytest.mark.parametrize("kind", MASK_FORMATS)
def test_what_is_written_is_read_again(slices, tmp_path, kind, labels):
    assert_round_trip(kind, tmp_path / "scan", labels)


@pytest.mark.parametrize("kind", ["dicom-seg", "rtstruct"])
@pytest.mark.parametrize("source", ["enhanced", "tilted and uneven", "anonymised"])
def test_every_kind_of_series_can_be_referred_to(study, tmp_path, kind, source):
    if source == "tilted and uneven":
        study.direction[:, 2] += 0.5 * study.direction[:, 1]
    datasets = study.series(SCAN, [0, 1, 3, 7] if source == "tilted and uneven" else None)
    for each in datasets if source == "anonymised" else ():
        del each.PatientName, each.PatientSex, each.StudyID, each.FrameOfReferenceUID, each.SliceThickness
    save_all(tmp_path / "scan", [study.enhanced(SCAN[None])] if source == "enhanced" else datasets)
    assert_round_trip(kind, tmp_path / "scan")
    content = list_dicom(tmp_path)
    assert content.segmentations[0].refers_to(content.series[0])


@pytest.mark.parametrize("kind", ["dicom-seg", "seg.nrrd"])
def test_an_x_ray_gets_its_mask(study, tmp_path, kind):
    source = save(tmp_path / "x-ray.dcm", study.picture(SCAN[0], PatientOrientation=["L", "F"]))
    written = sitk.GetArrayFromImage(sitk.ReadImage(write(kind, source, LABELS[1], as_picture=True)))
    np.testing.assert_array_equal(written.any(axis=0), LABELS[1] > 0)


def test_what_a_format_cannot_hold_is_refused(study, tmp_path):
    sitk.WriteImage(study.itk(SCAN), tmp_path / "plain.nrrd")
    save(tmp_path / "cine.dcm", study.enhanced(SCAN.reshape(2, 2, 8, 16)))
    save_all(tmp_path / "uneven", study.series(SCAN, [0, 1, 3, 7]))
    refusals = [
        ("dicom-seg", "plain.nrrd", "is not DICOM"),
        ("rtstruct", "cine.dcm", "is a cine"),
        ("seg.nrrd", "uneven", "has tilted or uneven slices"),
    ]
    for kind, source, cause in refusals:
        with pytest.raises(UserError, match=f"{source}: {cause}"):
            write(kind, tmp_path / source)
