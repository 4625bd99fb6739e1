"""Peak memory of prediction from an export: 1,000 photographs against 100, and a 512x512x1000 volume."""

import shutil

import numpy as np
from common import SETS, heading, make_parser, parse, row, run
from prediction import exported, trained

from nnunet_emf.images.formats import write_image
from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.system.files import list_files


def main() -> None:
    options = parse(make_parser(__doc__))
    scratch, photos = options.work / "memory", list_files(options.data / "tongue/images")
    shutil.rmtree(scratch, ignore_errors=True)
    for count in (100, 1000):
        (scratch / f"{count} photographs").mkdir(parents=True)
        for number in range(count):
            (scratch / f"{count} photographs/{number}.jpg").symlink_to(photos[number % len(photos)].absolute())
    voxels = np.random.default_rng(0).integers(1, 999, (1, 1000, 512, 512), np.int16)
    write_image(
        scratch / "512x512x1000.nii", Volume(voxels, Geometry((0.7, 0.7, 1.0), (0, 0, 0), tuple(np.eye(3).flat)))
    )
    del voxels

    heading("Input", "Seconds", "Peak MB")
    for name, kind in {"100 photographs": "tongue", "1000 photographs": "tongue", "512x512x1000.nii": "acdc"}.items():
        SETS[kind].prepare(options.data)
        model = exported(trained(SETS[kind], "emf"))
        usage = run("nnunet-emf", "predict", "-m", model, "-i", scratch / name, "-o", scratch / "masks")
        row(name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
