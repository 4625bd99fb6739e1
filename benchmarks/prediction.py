"""Whole-process prediction time and memory, as ratios to stock nnUNetv2_predict with the stock 2D model.

Time does not depend on the weights, so a model that accuracy.py has not trained is trained for seconds only.
"""

import shutil
from pathlib import Path

from common import SETS, DataSet, Usage, exported, heading, make_parser, parse, row, run, stock_predict
from models import trained

from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.images.formats import known_ending
from nnunet_emf.measures.agreement import mean_dice

_NO_WORKERS = ("-npp", 0, "-nps", 0)


def agreement(first: Path, second: Path) -> str:
    masks = [file.name for file in second.iterdir() if known_ending(file)]
    read = EMFImageIO().read_seg
    return f"{mean_dice((read(str(first / name))[0], read(str(second / name))[0]) for name in masks):.4f}"


def compare(dataset: DataSet, count: int, names: list[str], work: Path) -> None:
    images, scratch = dataset.held_out(work / f"{dataset.kind}-{count}-cases", 0, count), work / "masks"
    shutil.rmtree(scratch, ignore_errors=True)
    stock = stock_predict(trained(dataset, "stock"), images, scratch / "peer", "-f", 0)

    def show(name: str, command: str, usage: Usage, note: str = "") -> None:
        speed, memory = f"{stock.seconds / usage.seconds:.1f}x", f"{usage.megabytes / stock.megabytes:.2f}"
        row(dataset.kind, count, name, command, f"{usage.seconds:.2f}", speed, f"{usage.megabytes:.0f}", memory, note)

    show("stock", "nnUNetv2_predict", stock)
    quick = stock_predict(trained(dataset, "stock"), images, scratch / "quick", "-f", 0, "--disable_tta", *_NO_WORKERS)
    show("stock", "nnUNetv2_predict, quickest flags", quick)
    for name in names:
        model, by_host = trained(dataset, name), scratch / name
        show(name, "nnUNetv2_predict", stock_predict(model, images, scratch / f"{name}-workers", "-f", 0))
        show(name, "nnUNetv2_predict -npp 0 -nps 0", stock_predict(model, images, by_host, "-f", 0, *_NO_WORKERS))
        for source, options in {"folder": (model, "-f", 0), "export": (exported(model),)}.items():
            masks = scratch / f"{name}-{source}"
            runs = [run("nnunet-emf", "predict", "-m", *options, "-i", images, "-o", masks) for _ in range(3)]
            median = sorted(runs, key=lambda usage: usage.seconds)[1]
            show(name, f"predict, {source}", median, f"Dice {agreement(by_host, masks)} with nnUNetv2_predict")


def main() -> None:
    parser = make_parser(__doc__, ("acdc", "hippocampus", "tongue"))
    parser.add_argument("--cases", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--models", nargs="+", choices=("emf", "ppan", "unet"), default=["emf", "ppan"])
    options = parse(parser)
    heading("Set", "Cases", "Model", "Command", "Seconds", "Speed", "Peak MB", "Memory", "Notes")
    for kind in options.sets:
        SETS[kind].convert(options.data)
        for count in options.cases:
            compare(SETS[kind], count, options.models, options.work)


if __name__ == "__main__":
    main()
