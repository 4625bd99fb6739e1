"""Whole-process prediction time and memory, as ratios to stock nnUNetv2_predict with the stock 2D model.

Time does not depend on the weights, so a model that accuracy.py has not trained is trained for seconds only.
"""

import shutil
import statistics
import time
from pathlib import Path

import numpy as np
from accuracy import MODELS, train_for
from common import SETS, DataSet, Usage, heading, make_parser, parse, row, run, stock_predict

from nnunet_emf import Predictor
from nnunet_emf.host import folders
from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.images.formats import known_ending
from nnunet_emf.measures.agreement import mean_dice


def trained(dataset: DataSet, name: str) -> Path:
    trainer, plans = MODELS[name]
    model = dataset.folder(folders.RESULTS) / f"{trainer}__{plans}__2d"
    return model if (model / "fold_0/checkpoint_final.pth").exists() else train_for(dataset, name, 0.01, 0)


def exported(model: Path) -> Path:
    if not (model / "fold_0.onnx").exists():
        run("nnunet-emf", "export", "-m", model, "-f", 0, "-o", model / "fold_0.onnx")
    return model / "fold_0.onnx"


def agreement(first: Path, second: Path) -> str:
    masks = [file.name for file in second.iterdir() if known_ending(file)]
    read = EMFImageIO().read_seg
    return f"{mean_dice((read(str(first / name))[0], read(str(second / name))[0]) for name in masks):.4f}"


def inside_the_network(export: Path, images: Path) -> tuple[float, float]:
    """For a loaded model: the median seconds for a case, and the wall seconds of all network calls."""
    predictor, calls, cases = Predictor(export), [], []
    network = predictor.tiler.network

    def timed(patches: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        logits = network(patches)
        calls.append(time.perf_counter() - start)
        return logits

    predictor.tiler.network = timed
    for file in sorted(images.iterdir()):
        start = time.perf_counter()
        predictor.predict(file)
        cases.append(time.perf_counter() - start)
    return statistics.median(cases), sum(calls) / network.workers


def compare(dataset: DataSet, count: int, names: list[str], work: Path) -> None:
    images, scratch = dataset.held_out(work / f"{dataset.kind}-{count}-cases", 0, count), work / "masks"
    shutil.rmtree(scratch, ignore_errors=True)
    stock = stock_predict(trained(dataset, "stock"), images, scratch / "peer", "-f", 0)

    def show(name: str, command: str, usage: Usage, note: str = "") -> None:
        speed, memory = f"{stock.seconds / usage.seconds:.1f}x", f"{usage.megabytes / stock.megabytes:.2f}"
        row(dataset.kind, count, name, command, f"{usage.seconds:.2f}", speed, f"{usage.megabytes:.0f}", memory, note)

    show("stock", "nnUNetv2_predict", stock)
    for name in names:
        model, ours = trained(dataset, name), name in ("emf", "ppan")
        export = exported(model)
        if ours:
            show(name, "nnUNetv2_predict", stock_predict(model, images, scratch / name, "-f", 0))
            usage = run("nnunet-emf", "predict", "-m", model, "-f", 0, "-i", images, "-o", scratch / f"{name}-folder")
            show(name, "predict, folder", usage, f"Dice {agreement(scratch / name, scratch / f'{name}-folder')}")
        arguments = ("predict", "-m", export, "-i", images, "-o", scratch / f"{name}-export")
        usage = sorted((run("nnunet-emf", *arguments) for _ in range(3 if ours else 1)), key=lambda u: u.seconds)[ours]
        note = f"{export.stat().st_size / 1e6:.1f} MB file"
        if ours:
            case, network = inside_the_network(export, images)
            note += (
                f", Dice {agreement(scratch / name, scratch / f'{name}-export')}, loaded {1000 * case:.0f} ms a case"
            )
            note += f", {1 - network / usage.seconds:.0%} outside the network" if network else ""
        show(name, "predict, export", usage, note)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["emf", "ppan", "narrow", "stock"])
    options = parse(parser)
    heading("Set", "Cases", "Model", "Command", "Seconds", "Speed", "Peak MB", "Memory", "Notes")
    for kind in options.sets:
        SETS[kind].prepare(options.data)
        for count in options.cases:
            compare(SETS[kind], count, options.models, options.work)


if __name__ == "__main__":
    main()
