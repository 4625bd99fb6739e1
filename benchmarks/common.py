"""What the benchmarks share: the data sets, a working folder, and timing whole processes.

They use the GPU where there is one; an empty CUDA_VISIBLE_DEVICES hides it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device
from nnunet_emf.system.files import read_json
from nnunet_emf.system.machine import file_workers

SCRIPTS = Path(sys.executable).parent


@dataclass(frozen=True)
class DataSet:
    kind: str
    download: str
    """Its folder's name in DATA."""
    name: str
    minutes: float
    """The training time at which its Dice is reported."""
    converter: str | None = None
    """For a set of plain folders: volumes or photos. The others have a converter of their own name."""
    pretrained: bool = False

    @property
    def id(self) -> int:
        return folders.dataset_id(self.name)

    def folder(self, variable: str) -> Path:
        return folders.folder(variable) / self.name

    def convert_arguments(self, source: Path) -> tuple[object, ...]:
        if self.converter is None:
            return "convert", self.kind, source
        masks = source / ("labels" if self.converter == "volumes" else "masks")
        name = self.name.partition("_")[2]
        return "convert", self.converter, "--images", source / "images", "--masks", masks, "--name", name

    def convert(self, data: Path) -> None:
        if not self.folder(folders.RAW).exists():
            run("nnunet-emf", *self.convert_arguments(data / self.download), "--id", self.id)

    def plan(self, planner: str = "ExperimentPlanner", plans: str = "nnUNetPlans", **environment: object) -> None:
        """Plans and preprocesses, unless that is done. Several benchmarks may ask at once."""
        folder = self.folder(folders.PREPROCESSED)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".benchmark.lock"):
            if not (folder / f"{plans}_2d").exists():
                workers = ("-np", file_workers(), "-npfp", file_workers())
                arguments = ("-d", self.id, "-c", "2d", "-pl", planner, "-overwrite_plans_name", plans, *workers)
                run("nnUNetv2_plan_and_preprocess", *arguments, **environment)

    def held_out(self, target: Path, fold: int, count: int | None = None) -> Path:
        """A folder of links to a fold's validation images, or to `count` of them, spread over its patients."""
        raw = self.folder(folders.RAW)
        names = read_json(raw / "splits_final.json")[fold]["val"]
        target.mkdir(parents=True, exist_ok=True)
        for name in names[:: len(names) // count][:count] if count else names:
            for file in raw.glob(f"imagesTr/{name}_0000.*"):
                with suppress(FileExistsError):
                    (target / file.name).symlink_to(file)
        return target


SETS = {
    each.kind: each
    for each in (
        DataSet("abdomen-ct", "abdomen-ct", "Dataset011_Abdomen", 4, "volumes"),
        DataSet("neck-ct", "neck-ct", "Dataset012_Neck", 4, "volumes"),
        DataSet("brain", "brain", "Dataset013_Brain", 4, "volumes"),
        DataSet("vessels", "vessels", "Dataset014_Vessels", 4, "photos"),
        DataSet("polyps", "polyps", "Dataset015_Polyps", 4, "photos", pretrained=True),
        DataSet("acdc", "acdc", "Dataset027_ACDC", 15),
        DataSet("hippocampus", "Task04_Hippocampus", "Dataset004_Hippocampus", 5),
        DataSet("tongue", "tongue", "Dataset501_Tongue", 5),
    )
}


def make_parser(about: str | None, sets: Sequence[str] = tuple(SETS)) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="holds a folder for each data set")
    parser.add_argument("work", type=Path, help="a working folder; the benchmarks reuse each other's models")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(sets))
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ.update({variable: str(options.work / variable) for variable in folders.VARIABLES})
    os.environ.update(ORT_DISABLE_TELEMETRY="1", nnUNet_extTrainer=str(Path(__file__).with_name("peers")))
    return options


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


def _kilobytes(pid: int, file: str, field: str) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/{file}").read_text().split(field)[1].split()[0])
    return 0


def peak_megabytes() -> float:
    return _kilobytes(os.getpid(), "status", "VmHWM:") / 1024


def _tree_kilobytes(pid: int) -> int:
    """Proportional set size, so that libraries shared by workers count once."""
    with suppress(OSError):
        own = _kilobytes(pid, "smaps_rollup", "Pss:")
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(_tree_kilobytes(int(child)) for child in children)
    return 0


def run(command: str, *arguments: object, **environment: object) -> Usage:
    """Runs an installed command to its end (Linux)."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as file:
        start = sampled = time.perf_counter()
        process = subprocess.Popen([SCRIPTS / command, *map(str, arguments)], stdout=file, stderr=file, env=variables)
        peak = 0
        while process.poll() is None:
            peak = max(peak, _kilobytes(process.pid, "status", "VmHWM:"))
            # Watching takes time from the process on its own core, so a long one is looked at less often.
            elapsed = time.perf_counter() - start
            time.sleep(max(0.01, elapsed / 500))
            if time.perf_counter() - sampled > max(2, elapsed / 10):
                peak, sampled = max(peak, _tree_kilobytes(process.pid)), time.perf_counter()
        if process.returncode:
            file.seek(0)
            sys.exit(f"{command} failed:\n{file.read()[-3000:]}")
    return Usage(time.perf_counter() - start, peak / 1024)


def train(dataset: DataSet, trainer: str, plans: str, fold: int, **environment: object) -> Path:
    """Trains a fold afresh, and returns the model's folder."""
    model = dataset.folder(folders.RESULTS) / f"{trainer}__{plans}__2d"
    shutil.rmtree(model / f"fold_{fold}", ignore_errors=True)
    arguments = (dataset.id, "2d", fold, "-tr", trainer, "-p", plans, "-device", default_device())
    run("nnUNetv2_train", *arguments, **environment)
    return model


def stock_predict(model: Path, source: Path, output: Path, *options: object) -> Usage:
    trainer, plans, configuration = model.name.split("__")
    names = ("-d", model.parent.name, "-c", configuration, "-tr", trainer, "-p", plans)
    return run("nnUNetv2_predict", "-i", source, "-o", output, *names, "-device", default_device(), *options)


def exported(model: Path, fold: int = 0) -> Path:
    file = model / f"fold_{fold}/model.onnx"
    if not file.exists():
        run("nnunet-emf", "export", "-m", model, "-f", fold, "-o", file)
    return file


def evaluate(dataset: DataSet, masks: Path) -> dict:
    """The report's overall figures for masks of the data set's training cases."""
    page, labels = masks.with_name(f"{masks.name}-report.html"), dataset.folder(folders.RAW) / "labelsTr"
    run("nnunet-emf", "report", dataset.id, "--predictions", masks, "--labels", labels, "-o", page)
    return read_json(page.with_suffix(".json"))["models"][0]["overall"]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
