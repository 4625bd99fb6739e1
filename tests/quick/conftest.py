import pytest
from samples import save_nifti, voxels


@pytest.fixture
def model(released):
    return released / "volume.onnx"


@pytest.fixture
def scan(released):
    return voxels(released / "scans/volume.nii.gz")


@pytest.fixture
def folders(scan, tmp_path):
    """An input folder with that scan, and an output folder."""
    save_nifti(tmp_path / "in/a.nii.gz", scan)
    return tmp_path / "in", tmp_path / "out"
