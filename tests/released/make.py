"""Stores tiny models as a release stores them. Run it with that release installed: python make.py ARCHIVE.tar.xz

All data is generated. The archive also holds scans, and the probabilities that the release predicted for them.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

NARROW = {
    "EMFformer": {"stem_widths": [8, 8], "widths": [16], "depths": [1], "heads": [2]},
    "PPAN": {"widths": [8, 8, 16], "bottom_width": 16, "hint_channels": 4},
}
# Logs and summaries name the folders of the machine that made them.
LEFT_OUT = ("training_log", "debug.json", "progress.png", "checkpoint_best", "contact_sheet", ".lock", "validation")


def run(*command, **environment):
    subprocess.run(list(map(str, command)), check=True, env=os.environ | environment)


def volume(seed, shape=(20, 28, 16)):
    """Two blobs alike in all but their place, so that a wrong plane confuses them."""
    rng, grid = np.random.default_rng(seed), np.moveaxis(np.indices(shape), 0, -1)
    labels = np.zeros(shape, np.uint8)
    for label, centre in enumerate([(0.5, 0.28, 0.5), (0.5, 0.72, 0.5)], 1):
        offsets = (grid - np.multiply(centre + rng.uniform(-0.06, 0.06, 3), shape)) / (6, 5, 5)
        labels[np.square(offsets).sum(-1) < 1] = label
    image = 40 + 2 * grid[..., 1] + 60 * (labels > 0) + rng.normal(0, 2, shape)
    return image.astype(np.uint8), labels


def photo(seed, size=(36, 48)):
    rng, (y, x) = np.random.default_rng(seed), np.indices(size)
    centre = rng.uniform(0.35, 0.6, 2) * size
    mask = np.hypot(y - centre[0], x - centre[1]) < 0.28 * size[0]
    colours = np.where(mask[..., None], (200, 80, 90), (60, 110, 70)) + rng.integers(-3, 3, (*size, 3))
    return colours.astype(np.uint8), mask


def write_sources():
    for folder in ("task/imagesTr", "task/labelsTr", "photos/images", "photos/masks", "scans", "expected"):
        Path(folder).mkdir(parents=True)
    entries = [{"image": f"imagesTr/case{n}.nii.gz", "label": f"labelsTr/case{n}.nii.gz"} for n in range(5)]
    for seed, entry in enumerate(entries):
        for array, name in zip(volume(seed), entry.values(), strict=True):
            nibabel.Nifti1Image(array, np.eye(4)).to_filename(f"task/{name}")
        for array, folder in zip(photo(seed), ("images", "masks"), strict=True):
            Image.fromarray(array).save(f"photos/{folder}/{seed}.png")
    labels = {"0": "background", "1": "back", "2": "front"}
    description = {"name": "Blobs", "modality": {"0": "MRI"}, "labels": labels, "training": entries}
    Path("task/dataset.json").write_text(json.dumps(description))
    for array, name in zip(volume(99), ("volume", "volume_labels"), strict=True):
        nibabel.Nifti1Image(array, np.eye(4)).to_filename(f"scans/{name}.nii.gz")
    Image.fromarray(photo(99, (54, 72))[0]).save("scans/photo.png")


def train(number, network):
    run("nnUNetv2_plan_and_preprocess", "-d", number, "-c", "2d", "-pl", f"{network}Planner", "-np", 1, "-npfp", 1)
    (file,) = Path("nnUNet_preprocessed").glob(f"Dataset{number:03d}_*/{network}Plans.json")
    plans = json.loads(file.read_text())
    plans["configurations"]["2d"]["architecture"]["arch_kwargs"] |= NARROW[network]
    file.write_text(json.dumps(plans))
    options = ("-tr", f"{network}Trainer", "-p", f"{network}Plans", "-device", "cpu")
    run("nnUNetv2_train", number, "2d", 0, *options, nnUNet_emf_epochs="2")
    return next(Path("nnUNet_results").glob(f"Dataset{number:03d}_*/*")), options


def leave_unfinished(model, options):
    job = subprocess.Popen(["nnUNetv2_train", "1", "2d", "1", *options], env=os.environ | {"nnUNet_emf_epochs": "2"})
    while not (model / "fold_1/checkpoint_latest.pth").exists():
        time.sleep(0.05)
    job.send_signal(signal.SIGTERM)
    job.wait()


def store(archive):
    from nnunet_emf import Predictor

    os.environ.update({name: str(Path(name).absolute()) for name in ("nnUNet_raw", "nnUNet_preprocessed")})
    os.environ["nnUNet_results"] = str(Path("nnUNet_results").absolute())  # noqa: SIM112
    write_sources()
    run("nnunet-emf", "convert", "decathlon", "task", "--id", 1)
    run("nnunet-emf", "convert", "tongue", "photos", "--id", 2)
    for number, network, scan in ((1, "EMFformer", "volume.nii.gz"), (2, "PPAN", "photo.png")):
        model, options = train(number, network)
        kind = scan.split(".")[0]
        run("nnunet-emf", "export", "-m", model, "-o", f"{kind}.onnx")
        for name, source in (("folder", model), ("export", f"{kind}.onnx")):
            shares = Predictor(source).predict(f"scans/{scan}", probabilities=True).probabilities
            np.save(f"expected/{kind}_{name}.npy", shares.astype(np.float16))
        if number == 1:
            leave_unfinished(model, options)
    for folder in ("task", "photos"):
        shutil.rmtree(folder)
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(".", filter=lambda member: None if any(part in member.name for part in LEFT_OUT) else member)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store(target)
