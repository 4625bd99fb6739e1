"""Dice after equal training time, through nnUNetv2_train and nnUNetv2_predict, on one fold's held-out cases."""

from itertools import product
from operator import itemgetter
from pathlib import Path

from common import SETS, DataSet, evaluate, heading, make_parser, parse, row, run, stock_predict, train
from matplotlib.figure import Figure

from nnunet_emf.host import folders
from nnunet_emf.system.files import read_json, write_json

MINUTES = {"hippocampus": 10, "acdc": 30, "tongue": 10}
MODELS = {
    "emf": ("EMFformerTrainer", "nnUNetPlans"),
    "ppan": ("PPANTrainer", "nnUNetPlans"),
    "narrow": ("AdamWUNetTrainer", "narrowPlans"),
    "narrow-our-recipe": ("RecipeUNetTrainer", "nnUNetPlans"),
    "stock": ("TimedUNetTrainer", "smallBatchPlans"),
}


def write_peer_plans(dataset: DataSet) -> None:
    """A batch that suits a CPU; for the narrowed U-Net also fewer channels, and photographs at 256x192."""
    folder = dataset.folder(folders.PREPROCESSED)
    plans = read_json(folder / "nnUNetPlans.json")
    configuration = plans["configurations"]["2d"]
    plans["configurations"], small = {"2d": configuration}, dataset.kind == "hippocampus"
    configuration["batch_size"] = 16 if small else 4
    write_json(folder / "smallBatchPlans.json", plans | {"plans_name": "smallBatchPlans"})

    network = configuration["architecture"]["arch_kwargs"]
    network["features_per_stage"] = [width // (2 if small else 4) for width in network["features_per_stage"]]
    if dataset.kind == "tongue":
        configuration |= {"spacing": [3.0, 3.0], "patch_size": [192, 256], "data_identifier": "narrowPlans_2d"}
        network |= {name: network[name][:6] for name in ("features_per_stage", "kernel_sizes", "strides")}
        network |= {"n_stages": 6, "n_conv_per_stage": 2, "n_conv_per_stage_decoder": 2}
    write_json(folder / "narrowPlans.json", plans | {"plans_name": "narrowPlans"})
    if not (folder / configuration["data_identifier"]).exists():
        run("nnUNetv2_preprocess", "-d", dataset.id, "-plans_name", "narrowPlans", "-c", "2d", "-np", 2)


def score(dataset: DataSet, model: Path, fold: int, work: Path) -> dict:
    images, masks = dataset.held_out(work / f"{dataset.kind}-fold{fold}", fold), work / f"{dataset.kind}-masks-{fold}"
    seconds = stock_predict(model, images, masks, "-f", fold, "-npp", 0, "-nps", 0).seconds
    overall = evaluate(dataset, masks)
    classes = [round(each["dice"]["mean"], 3) for each in overall["classes"].values()]
    return {"dice": overall["mean"]["dice"]["mean"], "classes": classes, "seconds": seconds}


def train_for(dataset: DataSet, name: str, minutes: float, fold: int) -> Path:
    trainer, plans = MODELS[name]
    if plans != "nnUNetPlans":
        write_peer_plans(dataset)
    return train(dataset, trainer, plans, fold, nnUNet_emf_minutes=minutes, nnUNet_n_proc_DA=0)


def plot(results: list[dict], file: Path) -> None:
    kinds = [kind for kind in SETS if any(each["set"] == kind for each in results)]
    figure = Figure((9, 3 * len(kinds)), layout="constrained")
    for panels, kind in zip(figure.subplots(len(kinds), 2, squeeze=False, sharey="row"), kinds, strict=True):
        for colour, name in enumerate(MODELS):
            runs = [each for each in results if (each["set"], each["model"]) == (kind, name)]
            points = sorted((each["minutes"], each["seconds"], each["dice"]) for each in runs)
            if points:
                minutes, seconds, dice = zip(*points, strict=True)
                panels[0].plot(minutes, dice, f"C{colour}o-", label=name)
                panels[1].plot(seconds[-1], dice[-1], f"C{colour}o")
        panels[0].set(title=kind, xlabel="Training, min", ylabel="Dice", xlim=0)
        panels[1].set(title=kind, xlabel="nnUNetv2_predict on the held-out cases, s", xlim=0)
        panels[0].legend()
    figure.savefig(file)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.5, 1], help=f"of the minutes {MINUTES}")
    parser.add_argument("--fold", type=int, default=0, help="the defaults were tuned on fold 1")
    options = parse(parser)
    record = options.work / f"accuracy-fold{options.fold}.json"
    results = read_json(record) if record.exists() else []
    for kind, name, share in product(options.sets, options.models, sorted(options.shares)):
        wanted = {"set": kind, "model": name, "minutes": share * MINUTES[kind]}
        if not any(wanted.items() <= each.items() for each in results):
            SETS[kind].prepare(options.data)
            model = train_for(SETS[kind], name, wanted["minutes"], options.fold)
            results.append(wanted | score(SETS[kind], model, options.fold, options.work))
            write_json(record, results)
    heading("Set", "Model", "Training, min", "Dice", "By class", "Prediction, s")
    for each in sorted(results, key=itemgetter("set", "minutes")):
        row(
            *itemgetter("set", "model", "minutes")(each), f"{each['dice']:.4f}", each["classes"], round(each["seconds"])
        )
    plot(results, record.with_suffix(".png"))


if __name__ == "__main__":
    main()
