"""A paper's table: the cost of its variants and rivals, and with a length their accuracy under its protocol.

The rivals need `pip install segmentation-models-pytorch`.
"""

import multiprocessing
import shutil
import statistics
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from common import SETS, DataSet, evaluate, heading, make_parser, parse, peak_megabytes, row, run
from peers.rival_trainers import RIVALS, Rival

from nnunet_emf import create_network
from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device
from nnunet_emf.networks.building import all_presets, architecture_entry
from nnunet_emf.networks.cost import measure_cost
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.system.machine import keep_freed_memory

PAPERS = {
    "emf": (["acdc", "hippocampus"], 4, ["unet", "unet++", "segformer"]),
    "ppan": (["tongue"], 1, ["unet", "fpn", "deeplabv3+"]),
}


def cost_of(name: str, classes: int) -> tuple[float, float, float, float]:
    """Millions of parameters, GMAC, the peak MB that building and running it adds, and the milliseconds of a pass."""
    keep_freed_memory()
    if name in RIVALS:
        import segmentation_models_pytorch  # noqa: F401 (its import is not the network's memory)
    before, seconds = peak_megabytes(), []
    network = Rival(name, 3, classes) if name in RIVALS else create_network(name, 3, classes, (256, 256))
    with torch.inference_mode():
        for _ in range(6):
            start = time.perf_counter()
            network.eval()(torch.randn(1, 3, 256, 256))
            seconds.append(time.perf_counter() - start)
    memory, cost = peak_megabytes() - before, measure_cost(network, (3, 256, 256))
    return cost.parameters / 1e6, cost.operations / 1e9, memory, 1000 * statistics.median(seconds[1:])


def train(dataset: DataSet, paper: str, name: str, length: dict[str, object]) -> Path:
    """Every model shares the paper's preprocessed data and split. Returns its folder."""
    network, folder = FAMILIES[paper].network, dataset.folder(folders.PREPROCESSED)
    base, plans_name = f"{network}PaperPlans", f"{network}Paper-{name}"
    dataset.plan(f"{network}PaperPlanner", base)
    plans = read_json(folder / f"{base}.json") | {"plans_name": plans_name}
    entry = {"network_class_name": name} if name in RIVALS else architecture_entry(all_presets()[name], (256, 256))
    plans["configurations"]["2d"]["architecture"] = entry
    write_json(folder / f"{plans_name}.json", plans)
    shutil.copy(folder / f"{base}_split.json", folder / f"{plans_name}_split.json")
    trainer = f"{network}{'Rival' if name in RIVALS else 'Paper'}Trainer"
    device = default_device()
    run("nnUNetv2_train", dataset.id, "2d", 0, "-tr", trainer, "-p", plans_name, "-device", device, "--c", **length)
    return dataset.folder(folders.RESULTS) / f"{trainer}__{plans_name}__2d"


def scores(dataset: DataSet, model: Path) -> str:
    if (model / "fold_0/thresholds.json").exists():
        found = read_json(model / "fold_0/thresholds.json")
        return f"max mean IoU {found['max_mean_iou']:.4f}, average {found['average_mean_iou']:.4f}"
    overall = evaluate(dataset, model / "fold_0/validation")
    return f"mIoU {100 * overall['miou']:.1f}, Acc {100 * overall['acc']:.2f}"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--paper", choices=PAPERS, required=True)
    parser.add_argument("--models", nargs="+", choices=[*all_presets(), *RIVALS], help="default: the paper's table")
    parser.add_argument("--minutes", type=float, help="train each model this long")
    parser.add_argument("--epochs", type=int, help="or this many epochs; the papers took 200 and 50")
    options = parse(parser)
    sets, classes, rivals = PAPERS[options.paper]
    installed = rivals if find_spec("segmentation_models_pytorch") else []
    names = options.models or [*installed, *(name for name in all_presets() if name.startswith(options.paper))]

    if options.minutes or options.epochs:
        length = {"nnUNet_emf_minutes": options.minutes or "", "nnUNet_emf_epochs": options.epochs or ""}
        heading("Set", "Model", "Test cases")
        for kind in (kind for kind in sets if kind in options.sets):
            SETS[kind].convert(options.data)
            for name in names:
                row(kind, name, scores(SETS[kind], train(SETS[kind], options.paper, name, length)))
        return
    heading("Model", "Parameters, M", "GMAC", "Peak MB", "ms", f"Speed against {names[0]}")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:  # a fresh process for each peak
        costs = pool.starmap(cost_of, [(name, classes) for name in names], chunksize=1)
    for name, (millions, gmac, memory, ms) in zip(names, costs, strict=True):
        row(name, f"{millions:.2f}", f"{gmac:.2f}", f"{memory:.0f}", f"{ms:.0f}", f"{costs[0][3] / ms:.1f}x")


if __name__ == "__main__":
    main()
