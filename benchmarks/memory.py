"""Time and peak memory of prediction from an export, from file to file, on many and on large inputs."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
from common import SETS, exported, heading, make_parser, parse, row, run
from models import trained
from scipy import ndimage

from nnunet_emf.system.files import list_files

LARGE_CT = (512, 512, 400)


def write_large_ct(source: Path, target: Path) -> None:
    """A real scan at a scanner's full size, with air around it and the noise that makes such files slow to unpack."""
    scan = nibabel.load(source)
    padded = np.pad(np.asarray(scan.dataobj, np.float32), ((24, 24), (24, 24), (0, 0)), constant_values=-1000)
    zoom = np.divide(LARGE_CT, padded.shape)
    voxels = ndimage.zoom(padded, zoom, np.int16, order=0, mode="nearest", grid_mode=True)
    voxels += np.random.default_rng(0).integers(-12, 13, LARGE_CT, np.int16)
    nibabel.Nifti1Image(voxels, scan.affine @ np.diag([*1 / zoom, 1])).to_filename(target)


def main() -> None:
    options = parse(make_parser(__doc__))
    scratch, photos = options.work / "memory", list_files(options.data / "tongue/images")
    inputs = {"100 photographs": "tongue", "1000 photographs": "tongue", "512x512x400.nii.gz": "abdomen-ct"}
    for kind in set(inputs.values()):
        SETS[kind].convert(options.data)
    shutil.rmtree(scratch, ignore_errors=True)
    for count in (100, 1000):
        (scratch / f"{count} photographs").mkdir(parents=True)
        for number in range(count):
            (scratch / f"{count} photographs/{number}.jpg").symlink_to(photos[number % len(photos)].absolute())
    (scan,) = SETS["abdomen-ct"].held_out(scratch / "source", 0, 1).iterdir()
    write_large_ct(scan, scratch / "512x512x400.nii.gz")

    heading("Input", "Seconds", "Peak MB")
    for name, kind in inputs.items():
        model = exported(trained(SETS[kind], "emf"))
        usage = run("nnunet-emf", "predict", "-m", model, "-i", scratch / name, "-o", scratch / f"masks of {name}")
        row(name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}")


if __name__ == "__main__":
    main()
