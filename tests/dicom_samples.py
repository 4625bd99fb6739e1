"""Writers of small DICOM files, and of Slicer's segmentations, that share no code with the product's readers."""

from dataclasses import dataclass, field

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds
from skimage.measure import find_contours


def decimals(values):
    return [format_number_as_ds(float(value)) for value in np.ravel(values)]


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


@dataclass
class Study:
    """One patient's visit. `direction` has the x, y and z axes as its columns."""

    patient: str = "P1"
    spacing: tuple = (1.5, 2.0, 3.0)
    origin: tuple = (-20.0, 10.0, 5.0)
    direction: np.ndarray = field(default_factory=lambda: np.eye(3))
    study_uid: str = field(default_factory=uid.generate_uid)
    frame_of_reference: str = field(default_factory=uid.generate_uid)

    def position(self, z, y=0, x=0):
        return self.origin + self.direction @ (np.array([x, y, z]) * self.spacing)

    def itk(self, array):
        image = sitk.GetImageFromArray(array, isVector=array.ndim == 4)
        image.SetSpacing(self.spacing)
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction.ravel())
        return image

    def dataset(self, sop_class=uid.CTImageStorage, **tags):
        dataset = item(
            **dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime"), ""),
            **dict.fromkeys(("AccessionNumber", "ReferringPhysicianName"), ""),
            SOPClassUID=sop_class,
            SOPInstanceUID=uid.generate_uid(),
            SeriesInstanceUID=uid.generate_uid(),
            StudyInstanceUID=self.study_uid,
            FrameOfReferenceUID=self.frame_of_reference,
            PatientID=self.patient,
            PatientName="Secret^Name",
            Modality="CT",
        )
        dataset.update(tags)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        return dataset

    def picture(self, pixels, sop_class=uid.SecondaryCaptureImageStorage, colours="MONOCHROME2", **tags):
        """An image with no place in the patient."""
        dataset = self.dataset(sop_class)
        dataset.set_pixel_data(pixels, colours, 8 * pixels.itemsize)
        dataset.update(tags)
        return dataset

    def slice(self, pixels, z, **tags):
        place = {
            "ImagePositionPatient": decimals(self.position(z)),
            "ImageOrientationPatient": decimals(self.direction.T[:2]),
            "PixelSpacing": decimals(self.spacing[1::-1]),
            "SliceThickness": self.spacing[2],
        }
        return self.picture(pixels, uid.CTImageStorage, **place | tags)

    def series(self, array, places=None, **tags):
        """The slices of an array of shape (z, y, x), at the z indices `places`."""
        tags = {"SeriesInstanceUID": uid.generate_uid()} | tags
        places = range(len(array)) if places is None else places
        return [self.slice(array[n], z, **{"InstanceNumber": n + 1} | tags) for n, z in enumerate(places)]

    def enhanced(self, array, slopes=None):
        """One file for an array of shape (frames, z, y, x), with its planes in a shuffled order."""
        order = np.random.default_rng(0).permutation(list(np.ndindex(array.shape[:2])))
        dataset = self.picture(np.stack([array[t, z] for t, z in order]), uid.EnhancedMRImageStorage, Modality="MR")
        dataset.SharedFunctionalGroupsSequence = [
            item(
                PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(self.direction.T[:2]))],
                PixelMeasuresSequence=[item(PixelSpacing=decimals(self.spacing[1::-1]), SliceThickness=1)],
            )
        ]
        dataset.PerFrameFunctionalGroupsSequence = [
            item(
                PlanePositionSequence=[item(ImagePositionPatient=decimals(self.position(z)))],
                CardiacSynchronizationSequence=[item(NominalCardiacTriggerDelayTime=40.0 * t)],
                PixelValueTransformationSequence=[item(RescaleSlope=slopes[z] if slopes else 1, RescaleIntercept=0)],
            )
            for t, z in order
        ]
        return dataset

    def rtstruct(self, slices, masks, places=None):
        """`masks` maps names to boolean arrays. The contours run between the pixels."""
        series = item(SeriesInstanceUID=slices[0].SeriesInstanceUID)
        study = item(RTReferencedSeriesSequence=[series])
        reference = item(FrameOfReferenceUID=self.frame_of_reference, RTReferencedStudySequence=[study])
        dataset = self.dataset(uid.RTStructureSetStorage, Modality="RTSTRUCT")
        dataset.ReferencedFrameOfReferenceSequence = [reference]
        dataset.StructureSetROISequence = [item(ROINumber=n, ROIName=name) for n, name in enumerate(masks, 1)]
        dataset.ROIContourSequence = []
        for number, mask in enumerate(masks.values(), 1):
            contours = [
                contour([self.position(z, y - 1, x - 1) for y, x in outline[:-1]])
                for z, plane in zip(places or range(len(mask)), mask, strict=True)
                for outline in find_contours(np.pad(plane, 1).astype(float), 0.5)
            ]
            dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
        return dataset


def contour(points, kind="CLOSED_PLANAR"):
    return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=decimals(points))


def seg(slices, masks, kind="BINARY"):
    """A DICOM-SEG of `masks`, which maps names to boolean arrays."""
    tissue = codes.SCT.Tissue
    descriptions = [
        highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(masks, 1)
    ]
    array = np.stack(list(masks.values()), axis=-1).astype(np.uint8)
    identity = (uid.generate_uid(), 99, uid.generate_uid(), 1)
    return highdicom.seg.Segmentation(
        slices, array, kind, descriptions, *identity, "maker", "model", "1", "1", content_label="A"
    )


def save(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_all(folder, datasets, prefix="IM"):
    """Under names that say nothing of their order."""
    order = np.random.default_rng(0).permutation(len(datasets))
    return [save(folder / f"{prefix}{n}", dataset) for n, dataset in zip(order, datasets, strict=True)]


def save_slicer(path, image, segments):
    """`segments` maps names to (layer, value). An image of several layers has a component for each."""
    for number, (name, (layer, value)) in enumerate(segments.items()):
        for key, text in {"Name": name, "Layer": layer, "LabelValue": value}.items():
            if text is not None:
                image.SetMetaData(f"Segment{number}_{key}", str(text))
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path, useCompression=True)
    return path
