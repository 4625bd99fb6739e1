"""The tutorial's commands, as they stand on its page."""

import csv
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from samples import Home, save_nifti

from nnunet_emf.runs.phantom import make_phantom

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def write_study(root, size=32):
    """Returns the true volume of the core in the last new scan, in millilitres."""
    for seed in range(11):
        name = f"case{seed + 1:02d}"
        image, labels = make_phantom(np.random.default_rng(seed), (6, size, size))
        files = {"scans": image, "masks": labels} if seed < 8 else {"new": image}
        for folder, array in files.items():
            save_nifti(root / folder / f"{name}.nii.gz", array.T, np.diag([1.5, 1.5, 3, 1]))
    return np.count_nonzero(labels == 2) * 1.5 * 1.5 * 3 / 1000


def test_the_tutorial_leads_from_scans_to_volumes(tmp_path, monkeypatch):
    true_volume, home = write_study(tmp_path), Home(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
        for line in block.replace("--minutes 5", "--minutes 0.1").splitlines():
            command, *arguments = map(os.path.expandvars, shlex.split(line))
            if command == "export":
                name, value = arguments[0].split("=")
                monkeypatch.setenv(name, value)
                home.folders[name] = value
            else:
                home.run(command, *arguments)
    for mentioned in re.findall(r"`((?:nnunet|found)/\S+)`", PAGE.read_text()):
        assert (tmp_path / mentioned).is_file()
    assert (tmp_path / "found/case11.seg.nrrd").is_file()
    for table in ("found/measurements.csv", "corrected.csv"):
        rows = csv.DictReader((tmp_path / table).read_text(encoding="utf-8-sig").splitlines())
        volumes = {(row["case"], row["class"]): float(row["volume_ml"]) for row in rows}
        assert volumes["case11", "core"] == pytest.approx(true_volume, rel=0.15)
