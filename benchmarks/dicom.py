"""Times the reading of a DICOM series of 500 slices of 512 x 512, against SimpleITK's series reader."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import dcmread, examples
from pydicom.uid import generate_uid

from nnunet_emf.images.formats import read_image


def write_series(folder: Path, slices: int) -> None:
    """With a real scanner's header, private tags included: that of pydicom's bundled CT example."""
    dataset, rng = dcmread(examples.get_path("ct")), np.random.default_rng(0)
    for z in range(slices):
        dataset.set_pixel_data(rng.integers(0, 3000, (512, 512), np.int16), "MONOCHROME2", 16)
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), z + 1
        dataset.ImagePositionPatient = [-150, -150, 1.25 * z]
        dataset.save_as(folder / f"{z}.dcm")


def read_with_simpleitk(folder: Path) -> np.ndarray:
    return sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))


def read_with_plugin(folder: Path) -> np.ndarray:
    return read_image([folder]).voxels[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    readers = (read_with_simpleitk, read_with_plugin)
    seconds: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as name:
        write_series(Path(name), options.slices)
        if not np.array_equal(*(read(Path(name)) for read in readers)):
            raise SystemExit("The two readers give different voxels.")
        for _ in range(options.repeats):
            for read, times in zip(readers, seconds, strict=True):
                start = time.perf_counter()
                read(Path(name))
                times.append(time.perf_counter() - start)
    simpleitk, plugin = np.median(seconds, axis=1)
    print(f"SimpleITK {simpleitk:.2f} s, nnunet-emf {plugin:.2f} s, ratio {plugin / simpleitk:.2f}")


if __name__ == "__main__":
    main()
