import locale
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings
from little_study import LittleStudy
from samples import Home, write_photos

from nnunet_emf.runs.phantom import write_phantoms

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"  # idle threads would spin on the other test process's core
for name in [name for name in os.environ if name.startswith("nnUNet_")]:
    del os.environ[name]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Empty nnU-Net folders, for commands in this process too."""
    home = Home(tmp_path)
    for variable, value in home.folders.items():
        monkeypatch.setenv(variable, value)
    return home


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Two tiny trained models, as folders and exports, with a scan for each. No test may change them."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("released") / "format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Data set 1, ten phantom volumes with four more to test on, planned by nnU-Net's own planner."""
    home = Home(tmp_path_factory.mktemp("lab"))
    write_phantoms(home.root / "phantoms", training=10, testing=4, size=32, slices=6)
    home.run("nnunet-emf", "convert", "decathlon", home.root / "phantoms", "--id", 1)
    home.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "2d", "-np", 1, "-npfp", 1)
    return home


@pytest.fixture
def fresh(lab, tmp_path):
    """The lab's data with an empty results folder."""
    return lab.with_results(tmp_path / "results")


@pytest.fixture(scope="session")
def volume_model(lab):
    """Fold 0 of EMF-former on the stock plans."""
    arguments = ("Dataset001_Phantom", "2d", 0, "-tr", "EMFformerTrainer", "-device", "cpu", "--npz")
    lab.run_installed("nnUNetv2_train", *arguments, nnUNet_emf_epochs=1)
    return lab.results / "Dataset001_Phantom" / "EMFformerTrainer__nnUNetPlans__2d"


@pytest.fixture(scope="session")
def photo_model(lab):
    """Data set 2, photographs, through `nnunet-emf run` and so through PPAN's own planner."""
    write_photos(lab.root / "photos", count=10, size=(24, 32))
    lab.run("nnunet-emf", "convert", "tongue", lab.root / "photos", "--id", 2)
    lab.run("nnunet-emf", "run", 2, "--net", "ppan", "--folds", 0, "--epochs", 1)
    return lab.results / "Dataset002_Tongue" / "PPANTrainer__PPANPlans__2d"


@pytest.fixture(scope="session")
def volume_export(lab, volume_model):
    lab.run("nnunet-emf", "export", "-m", volume_model, "-o", lab.root / "volumes.onnx")
    return lab.root / "volumes.onnx"


@pytest.fixture(scope="session")
def photo_export(lab, photo_model):
    lab.run("nnunet-emf", "export", "-m", photo_model, "-o", lab.root / "photos.onnx")
    return lab.root / "photos.onnx"


@pytest.fixture
def copied(fresh, volume_model):
    """`fresh` with a copy of the trained volume model, which a test may change."""
    return shutil.copytree(volume_model, fresh.results / volume_model.parent.name / volume_model.name)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    """Six photographs after two steps of fold 0, and what that run printed."""
    study = LittleStudy.of(tmp_path_factory.mktemp("little"), 6)
    return study, study.go()


@pytest.fixture
def study(first_run, tmp_path, monkeypatch):
    """A copy that a test may change, for commands in this process too."""
    copy = first_run[0].copy_to(tmp_path / "study")
    for variable, value in copy.folders.items():
        monkeypatch.setenv(variable, value)
    return copy


@pytest.fixture(autouse=True)
def own_locale():
    """SimpleITK's DICOM code, which tests use as an independent reader, leaves the process reading text as ASCII."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)
