"""Generated files and command runners that the tests share."""

import csv
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from importlib.metadata import entry_points
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from nnunet_emf.cli import main
from nnunet_emf.host import commands
from nnunet_emf.host.folders import VARIABLES
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.space import Space
from nnunet_emf.pipeline.spec import ModelSpec

SCRIPTS = Path(sys.executable).parent
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "nnunetv2.run.run_training",
        "nnunet_emf.trainers.trainers",
        "nnunet_emf.export.command",
        "torch.onnx",
        "onnxscript",
        "torch._dynamo",
        "nnunetv2.experiment_planning.plan_and_preprocess_entrypoints",
        "nnunet_emf.report.command",
        "nnunet_emf.report.models",
        "nnunet_emf.host.postprocessing",
        "nnunet_emf.planners.planners",
        "nnunet_emf.runs.start",
        "matplotlib.pyplot",
        "pytest",
    ]
)


def cli(*arguments):
    """nnunet-emf in this process. A failure raises SystemExit with the message."""
    main([str(argument) for argument in arguments])


def predict(model, source, output, *options):
    cli("predict", "-m", model, "-i", source, "-o", output, *options)


def figure_after(words, output):
    return float(re.search(rf"{words} (\d+\.\d+)", output)[1])


def failure(*arguments):
    with pytest.raises(SystemExit) as stop:
        predict(*arguments)
    return str(stop.value)


class _ForkedHost:
    """What `nnunet-emf run` needs of subprocess.Popen, for a real nnU-Net command that has its imports already."""

    def __init__(self, name, arguments, environment):
        self.process = multiprocessing.Process(target=_call, args=(name, arguments, environment, _forget_handlers))
        self.process.start()

    def send_signal(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        self.process.join()
        return self.process.exitcode


def _forget_handlers():
    """As a new program would."""
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL)


def _sample_fewer_intensities():
    """nnU-Net draws 100 million for its fingerprint, however small the set, which takes seconds and gigabytes."""
    from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor

    extract = DatasetFingerprintExtractor.run

    def extract_briefly(extractor, **options):
        extractor.num_foreground_voxels_for_intensitystats = 100_000
        return extract(extractor, **options)

    DatasetFingerprintExtractor.run = extract_briefly


def _call(command, arguments, environment, prepare=None):
    os.environ.update(environment)
    sys.argv = [command, *map(str, arguments)]
    if "plan" in command or "preprocess" in command or "fingerprint" in command:
        # These workers would each spend seconds on imports. Others use torch's threads, which do not survive a fork.
        multiprocessing.get_context = lambda method=None, real=multiprocessing.get_context: real("fork")
        _sample_fewer_intensities()
    if prepare:
        prepare()
    next(iter(entry_points(group="console_scripts", name=command))).load()()


def _enter(folder, log, command, arguments, environment, prepare):
    with log.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    multiprocessing.set_start_method("fork", force=True)  # children of the fork server would lack this environment
    if arguments[:1] == ("run",):  # the other commands use torch's threads first, which a fork would not survive
        commands.start_host = _ForkedHost
        sys.modules["torch"].set_num_threads(1)  # `run` itself uses torch for pretrained weights and fine-tuning
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # nor would CUDA
    _call(command, arguments, environment, prepare)


class Command:
    """A command's real entry point in its own process, forked from one that has spent the seconds on imports."""

    def __init__(self, folder, *details):
        self.log = folder / f"{uuid.uuid4().hex}.log"
        self.log.touch()
        self.process = FORKS.Process(target=_enter, args=(folder, self.log, *details))
        self.process.start()

    def signal(self, number):
        os.kill(self.process.pid, number)

    def wait_for(self, text):
        wait_for(lambda: text in self.log.read_text() or not self.process.is_alive())
        assert text in self.log.read_text()

    def finish(self, status=0):
        self.process.join()
        assert self.process.exitcode == status, self.log.read_text()
        return self.log.read_text()


class Home:
    """A set of nnU-Net's three folders, and the installed commands run against them."""

    def __init__(self, root, **overrides):
        self.root = root
        self.folders = {variable: str(root / variable) for variable in VARIABLES} | overrides
        self.raw, self.preprocessed, self.results = (Path(self.folders[variable]) for variable in VARIABLES)

    def with_results(self, folder):
        return Home(self.root, nnUNet_results=str(folder))

    def run_installed(self, command, *arguments, status=0, **environment):
        """The installed script in a Python of its own."""
        done = subprocess.run(
            [SCRIPTS / command, *map(str, arguments)],
            env=os.environ | self._environment(environment),
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def _environment(self, changes):
        return self.folders | {name: str(value) for name, value in changes.items()}

    def start(self, command, *arguments, prepare=None, **environment):
        return Command(self.root, command, arguments, self._environment(environment), prepare)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).finish(status)

    def start_training(self, dataset, fold, trainer, *options, minutes=0.02, **rest):
        arguments = (dataset, "2d", fold, "-tr", trainer, "-device", "cpu", *options)
        return self.start("nnUNetv2_train", *arguments, nnUNet_emf_minutes=minutes, **rest)

    def train(self, *arguments, status=0, **options):
        return self.start_training(*arguments, **options).finish(status)

    def predict(self, model, source, output, *options, status=0):
        """nnUNetv2_predict with fold 0 of a model's folder, in one process."""
        trainer, plans, _ = model.name.split("__")
        arguments = ("-d", model.parent.name, "-c", "2d", "-tr", trainer, "-p", plans, "-f", 0, "-device", "cpu")
        return self.run(
            "nnUNetv2_predict", "-i", source, "-o", output, *arguments, "-npp", 0, "-nps", 0, *options, status=status
        )


def shorten_stock_training(steps=3, validates=True):
    from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as stock

    start = stock.nnUNetTrainer.on_train_start

    def start_short(trainer):
        trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, steps, 1
        start(trainer)

    stock.nnUNetTrainer.on_train_start, stock.default_num_processes = start_short, 1
    if not validates:
        stock.nnUNetTrainer.perform_actual_validation = lambda *_: None


def wait_for(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(pause)


def model_spec(**changes):
    """Of a model with two classes that was trained on axial slices of 1 mm cubes."""
    fields = {
        "labels": {"background": 0, "ring": 1, "core": 2},
        "regions_class_order": None,
        "normalizers": [Normalizer("z-score")],
        "patch_size": [48, 24],
        "spacing": [1.0, 1.0],
        "space": Space("anatomical", slice_spacing=1.0, scan_spacing=(1.0, 1.0, 1.0), scan_size=(36.0, 48.0, 24.0)),
        "slice_offsets": [-2, -1, 0, 1, 2],
        "scaling": "spacing",
        "takes_pictures": False,
        "usual_direction": [1, 0, 0, 0, 1, 0, 0, 0, 1],
    }
    return ModelSpec(**fields | changes)


def blob(size=(60, 80), seed=0):
    """An off-centre ellipse, which no turn or flip maps onto itself."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(size)
    centre, radius = rng.uniform(0.33, 0.4, 2) * size, rng.uniform(0.18, 0.26, 2) * size
    return ((y - centre[0]) / radius[0]) ** 2 + ((x - centre[1]) / radius[1]) ** 2 < 1


def photo_of(mask, seed=0):
    colours = np.where(mask[..., None] > 0, (200, 80, 90), (60, 110, 70))
    return (colours + np.random.default_rng(seed).integers(-12, 12, colours.shape)).astype(np.uint8)


def write_photos(root, count=6, size=(60, 80)):
    """images/N.png and masks/N.png with 0 and 255. Returns the true labels by name."""
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    truths = {str(number): blob(size, number).astype(np.uint8) for number in range(count)}
    for name, mask in truths.items():
        Image.fromarray(photo_of(mask, int(name))).save(root / "images" / f"{name}.png")
        Image.fromarray(mask * 255).save(root / "masks" / f"{name}.png")
    return truths


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture)


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def save_nifti(path, array, affine=None, pixdim=None):
    """With `pixdim`, a header like ACDC's: a unit sform beside the true spacing."""
    image = nibabel.Nifti1Image(array, np.diag([-1.0, -1, 1, 1]) if affine is None else affine, dtype=array.dtype)
    if pixdim:
        image.header["pixdim"][1:4] = pixdim
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)


def load_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def edit_json(path, change):
    content = load_json(path)
    change(content)
    path.write_text(json.dumps(content))


def snapshot(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
