"""Dice of the default networks with one thing changed, at an equal number of steps; also over lengths and seeds."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product

from common import SETS, DataSet, heading, make_parser, parse, row, train

from nnunet_emf.host import folders
from nnunet_emf.host.fold_state import summary_file
from nnunet_emf.networks.building import build_from_plans
from nnunet_emf.networks.cost import measure_cost
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.system.machine import usable_cores


@dataclass(frozen=True)
class Variant:
    family: str
    network: dict = field(default_factory=dict)
    layout: dict = field(default_factory=dict)
    size: str = "small"
    trainer: str | None = None


VARIANTS = {
    "emf": Variant("emf"),
    "emf-tiny": Variant("emf", size="tiny"),
    "emf-large": Variant("emf", size="large"),
    "emf-paper": Variant("emf", size="paper"),
    "emf-stride-1": Variant("emf", {"first_stride": 1}),
    "emf-stride-2": Variant("emf", {"first_stride": 2}),
    "emf-no-stem": Variant("emf", {"stem_widths": [], "first_stride": 4}),
    "emf-mlp-head": Variant("emf", {"decoder": "segformer", "head_width": 64}),
    "emf-layer-norm": Variant("emf", {"norm": "layer"}),
    "emf-one-slice": Variant("emf", layout={"slice_offsets": [0]}),
    "emf-no-priors": Variant("emf", trainer="NoPriorsTrainer"),
    "emf-adamw": Variant("emf", trainer="AdamWRecipeTrainer"),
    "unet": Variant("emf", trainer="RecipeUNetTrainer"),
    "ppan": Variant("ppan"),
    "ppan-paper": Variant("ppan", size="paper"),
    "ppan-stride-1": Variant("ppan", {"first_stride": 1}),
    "ppan-stride-2": Variant("ppan", {"first_stride": 2}),
    "ppan-separable-input": Variant("ppan", {"dense_input": False}),
    "ppan-no-hints": Variant("ppan", {"hint_channels": 0}),
}


def planned(dataset: DataSet, family: str, size: str) -> dict:
    name = f"{family}-{size}"
    dataset.plan(FAMILIES[family].planner, name, nnUNet_emf_size=size)
    return read_json(dataset.folder(folders.PREPROCESSED) / f"{name}.json")


def measure(dataset: DataSet, name: str, epochs: int, fold: int, repeat: int, cores: int) -> tuple[list[float], str]:
    """Each class's Dice in the final validation, and the network's GMAC for a patch."""
    variant, plans_name = VARIANTS[name], f"{name}-{epochs}-{fold}-{repeat}"
    plans = planned(dataset, variant.family, variant.size) | {"plans_name": plans_name}
    configuration = plans["configurations"]["2d"]
    configuration["architecture"]["arch_kwargs"] |= variant.network
    configuration["emf"] |= variant.layout
    write_json(dataset.folder(folders.PREPROCESSED) / f"{plans_name}.json", plans)
    trainer = variant.trainer or FAMILIES[variant.family].trainer
    model = train(dataset, trainer, plans_name, fold, nnUNet_emf_epochs=epochs, OMP_NUM_THREADS=cores)
    dice = [each["Dice"] for each in read_json(summary_file(model / f"fold_{fold}"))["mean"].values()]
    channels = len(configuration["normalization_schemes"])
    shape = (channels * len(configuration["emf"]["slice_offsets"]), *configuration["patch_size"])
    operations = measure_cost(build_from_plans(configuration, channels, len(dice) + 1), shape).operations
    return dice, "" if variant.trainer else f"{operations / 1e9:.3f}"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--epochs", nargs="+", type=int, default=[10])
    parser.add_argument("--repeats", type=int, default=1, help="each has a random seed")
    parser.add_argument("--fold", type=int, default=0, help="the defaults were tuned on fold 1")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at the same time, which share the cores")
    options = parse(parser)
    for kind in options.sets:
        SETS[kind].convert(options.data)
    cases, cores = list(product(options.sets, options.variants, options.epochs)), max(usable_cores() // options.jobs, 1)
    heading("Set", "Variant", "Epochs", "GMAC", "Dice", "Range", "Lowest class")
    with ThreadPoolExecutor(options.jobs) as pool:
        needed = {(SETS[kind], VARIANTS[name].family, VARIANTS[name].size) for kind, name, _ in cases}
        list(pool.map(planned, *zip(*needed, strict=True)))
        started = [
            [pool.submit(measure, SETS[kind], name, epochs, options.fold, n, cores) for n in range(options.repeats)]
            for kind, name, epochs in cases
        ]
        for case, repeats in zip(cases, started, strict=True):
            runs, costs = zip(*(each.result() for each in repeats), strict=True)
            means = [statistics.mean(classes) for classes in runs]
            spread = f"{min(means):.4f} to {max(means):.4f}" if options.repeats > 1 else ""
            row(*case, costs[0], f"{statistics.mean(means):.4f}", spread, f"{min(map(min, runs)):.3f}")


if __name__ == "__main__":
    main()
