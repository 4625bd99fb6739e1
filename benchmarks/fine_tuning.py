"""An ACDC model that has not seen one disease group, fine-tuned on five of its patients and scored on the others."""

import shutil
from pathlib import Path

from common import SETS, heading, make_parser, parse, row, run

from nnunet_emf.host import folders
from nnunet_emf.host.fold_state import BEFORE_FINE_TUNING
from nnunet_emf.runs.fine_tuning import Source
from nnunet_emf.runs.run import Run
from nnunet_emf.system.files import read_json, write_json

ACDC, OTHERS, GROUP = SETS["acdc"], "Dataset028_OtherGroups", "Dataset029_OneGroup"


def write_part(name: str, patient_of: dict[str, str], training_patients: int) -> None:
    """A raw set with one fold, which trains on its first patients."""
    whole, part = ACDC.folder(folders.RAW), folders.raw(name)
    for kind, suffix in (("imagesTr", "_0000.nii.gz"), ("labelsTr", ".nii.gz")):
        (part / kind).mkdir(parents=True, exist_ok=True)
        for case in patient_of:
            shutil.copyfile(whole / kind / f"{case}{suffix}", part / kind / f"{case}{suffix}")
    write_json(part / "dataset.json", read_json(whole / "dataset.json") | {"numTraining": len(patient_of)})
    first = sorted(set(patient_of.values()))[:training_patients]
    train = [case for case, patient in patient_of.items() if patient in first]
    write_json(part / "splits_final.json", [{"train": train, "val": sorted(patient_of.keys() - train)}])


def write_parts(group: str) -> None:
    details = read_json(ACDC.folder(folders.RAW) / "cases.json")
    cases = {name: case for name, case in details.items() if not case["test"]}
    write_part(OTHERS, {name: case["patient"] for name, case in cases.items() if case["group"] != group}, -1)
    write_part(GROUP, {name: case["patient"] for name, case in cases.items() if case["group"] == group}, 5)


def show(title: str, validation: Path) -> None:
    summary = read_json(validation / "summary.json")
    dice = [summary["foreground_mean"], *summary["mean"].values()]
    row(title, len(summary["metric_per_case"]), *(f"{each['Dice']:.4f}" for each in dice))


if __name__ == "__main__":
    parser = make_parser(__doc__, ["acdc"])
    parser.add_argument("--group", default="HCM")
    parser.add_argument("--first-minutes", type=float, default=2)
    parser.add_argument("--minutes", type=float, default=1)
    options = parse(parser)
    ACDC.convert(options.data)
    write_parts(options.group)
    source = Run(OTHERS, "emf").model
    run("nnunet-emf", "run", OTHERS, "--minutes", options.first_minutes, "--restart")
    run("nnunet-emf", "run", GROUP, "--minutes", options.minutes, "--restart", "--from", source)
    run("nnunet-emf", "run", GROUP, "--minutes", options.minutes, "--restart")
    tuned = Run(GROUP, "emf", source=Source.at(source)).model / "fold_0"
    heading("Model", "Volumes", "Dice", "RV", "Myocardium", "LV")
    show("before", tuned / BEFORE_FINE_TUNING)
    show("fine-tuned", tuned / "validation")
    show("from scratch", Run(GROUP, "emf").model / "fold_0/validation")
