"""Dice after equal training time, through nnUNetv2_train and nnUNetv2_predict, on one fold's held-out cases."""

from pathlib import Path

from common import SETS, DataSet, evaluate, heading, make_parser, parse, row, run, stock_predict
from matplotlib.figure import Figure

from nnunet_emf import folders
from nnunet_emf.files import read_json, write_json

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


def measure(dataset: DataSet, name: str, minutes: float, fold: int, work: Path) -> dict:
    trainer, plans = MODELS[name]
    if plans != "nnUNetPlans":
        write_peer_plans(dataset)
    model = dataset.folder(folders.RESULTS) / f"{trainer}__{plans}__2d"
    arguments = (dataset.id, "2d", fold, "-tr", trainer, "-p", plans, "-device", "cpu")
    run("nnUNetv2_train", *arguments, nnUNet_emf_minutes=minutes, nnUNet_n_proc_DA=0)
    images, masks = dataset.held_out(work / f"{dataset.kind}-fold{fold}", fold), work / f"{dataset.kind}-{name}-{fold}"
    seconds = stock_predict(model, images, masks, "-f", fold, "-npp", 0, "-nps", 0).seconds
    overall = evaluate(dataset, masks)
    classes = [round(each["dice"]["mean"], 3) for each in overall["classes"].values()]
    return {"minutes": minutes, "dice": overall["mean"]["dice"]["mean"], "classes": classes, "seconds": seconds}


def plot(results: dict, file: Path) -> None:
    figure = Figure((9, 3 * len(results)), layout="constrained")
    for panels, (kind, models) in zip(figure.subplots(len(results), 2, squeeze=False), results.items(), strict=True):
        for axes, key, label in zip(panels, ("minutes", "seconds"), ("Training, min", "Prediction, s"), strict=True):
            for name, result in models.items():
                axes.plot(result[key], result["dice"], "o", label=name)
            axes.set(title=kind, xlabel=label, ylabel="Dice", xlim=0)
        panels[0].legend()
    figure.savefig(file)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, help=f"default: {MINUTES}")
    parser.add_argument("--fold", type=int, default=0, help="the defaults were tuned on fold 1")
    options = parse(parser)
    record = options.work / f"accuracy-fold{options.fold}.json"
    results = read_json(record) if record.exists() else {}
    heading("Set", "Model", "Training, min", "Dice", "By class", "Prediction, s")
    for kind in options.sets:
        SETS[kind].prepare(options.data)
        for name in options.models:
            if name not in results.setdefault(kind, {}):
                minutes = options.minutes or MINUTES[kind]
                results[kind][name] = measure(SETS[kind], name, minutes, options.fold, options.work)
                write_json(record, results)
            found = results[kind][name]
            row(kind, name, found["minutes"], f"{found['dice']:.4f}", found["classes"], f"{found['seconds']:.0f}")
    plot(results, record.with_suffix(".png"))


if __name__ == "__main__":
    main()
