"""Small raw data sets in nnU-Net's own format, each with the traits that one path or another could get wrong."""

import json

import numpy as np
import tifffile
from PIL import Image
from samples import blob, save_nifti

from nnunet_emf.runs.phantom import make_phantom

CLASSES = {"background": 0, "ring": 1, "core": 2}
CASES = 5


class Study:
    """Data set 1 of a Home. Every case is in fold `all`."""

    def __init__(self, home, channels, ending, labels=CLASSES, **entries):
        self.home, self.raw, self.ending = home, home.raw / "Dataset001_Study", ending
        self.images, self.labels = self.raw / "imagesTr", self.raw / "labelsTr"
        self.images.mkdir(parents=True)
        self.labels.mkdir()
        description = {"channel_names": dict(enumerate(channels)), "labels": labels, "file_ending": ending}
        (self.raw / "dataset.json").write_text(json.dumps(description | {"numTraining": CASES} | entries))

    def add_volume(self, number, channels, labels, affine):
        """From (z, y, x) arrays."""
        for index, channel in enumerate(channels):
            save_nifti(self.images / f"case{number}_{index:04d}.nii.gz", channel.T, affine)
        save_nifti(self.labels / f"case{number}.nii.gz", labels.T, affine)

    def add_picture(self, number, files, labels):
        for index, pixels in enumerate(files):
            Image.fromarray(pixels).save(self.images / f"case{number}_{index:04d}.png")
        Image.fromarray(labels.astype(np.uint8)).save(self.labels / f"case{number}.png")

    def files(self, name):
        return sorted(self.images.glob(f"{name}_????{self.ending}"))

    def plan(self, planner="ExperimentPlanner", **environment):
        arguments = ("-d", 1, "-c", "2d", "-pl", planner, "-np", 1, "-npfp", 1)
        return self.home.run("nnUNetv2_plan_and_preprocess", *arguments, nnUNet_emf_size="tiny", **environment)


def noisy_photographs(home):
    """Most shrink to the planned 256 pixels, and one is enlarged."""
    study = Study(home, "RGB", ".png", {"background": 0, "object": 1}, overwrite_image_reader_writer="EMFImageIO")
    for number, size in enumerate([(420, 560), (600, 450), (90, 120), (420, 560), (420, 560)]):
        mask = blob(size, number)
        noise = np.random.default_rng(number).integers(1, 180, (*size, 3))
        study.add_picture(number, [(noise + 70 * mask[..., None]).astype(np.uint8)], mask)
    return study


def ct_in_air(home):
    """Finer and coarser pixels, thin and thick slices, and a scan whose thick slices are sagittal."""
    study = Study(home, ["CT"], ".nii.gz", overwrite_image_reader_writer="EMFImageIO")
    grids = [(1, 1, 1.5), (0.5, 0.5, 0.6), (2, 2, 4), (-3, 1, 1.5), (1, -1, 1.5)]
    for number, spacing in enumerate(grids):
        shape = tuple(round(side / abs(step)) for side, step in zip((18, 40, 36), spacing[::-1], strict=True))
        image, labels = make_phantom(np.random.default_rng(number), shape)
        margin = ((0, 0), (6, 5), (7, 0))
        image += 300 * (labels == 2)  # a core as dense as bone makes the window wide
        image = np.pad(image, margin, constant_values=-1000).astype(np.int16)
        study.add_volume(number, [image], np.pad(labels, margin), np.diag([*spacing, 1.0]))
    return study


def masked_sagittal_mri(home):
    """Two channel files, regions, nnU-Net's own reader, a transposition, and much blank background."""
    regions = {"background": 0, "organ": [1, 2], "core": 2}
    study = Study(home, ["T1", "T2"], ".nii.gz", regions, regions_class_order=[1, 2])
    for number, step in enumerate([1.0, 0.5, 2.0, 1.0, 1.0]):
        image, labels = make_phantom(np.random.default_rng(number), (8, round(32 / step), round(40 / step)))
        y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape[1:]), indexing="ij")
        head = np.hypot(y, x) < 0.95
        parts = [np.pad(each * head, ((1, 1), (6, 8), (9, 5))).T for each in (image, 300 - image, labels)]
        study.add_volume(number, parts[:2], parts[2], np.diag([4, step, step, 1]))
    return study


def pictures(home, channels, encode):
    """`encode` turns (y, x, 4) values between 0 and 1 into the pixels of a case's files."""
    study = Study(home, channels, ".png", {"background": 0, "object": 1})
    for number in range(CASES):
        mask = blob((32, 40), number)
        values = np.random.default_rng(number).uniform(0.1, 0.6, (32, 40, 4)) + 0.3 * mask[..., None]
        study.add_picture(number, encode(values), mask)
    return study


def tiff_stacks(home):
    study = Study(home, ["signal"], ".tif")
    for number in range(CASES):
        image, labels = make_phantom(np.random.default_rng(number), (6, 24, 32))
        tifffile.imwrite(study.images / f"case{number}_0000.tif", image)
        tifffile.imwrite(study.labels / f"case{number}.tif", labels)
        for folder in (study.images, study.labels):
            (folder / f"case{number}.json").write_text(json.dumps({"spacing": [2, 1 + number % 2, 1]}))
    return study
