"""A short trial that is trained on, against the same length from scratch. Fold 0."""

from common import SETS, DataSet, heading, make_parser, parse, row, run

from nnunet_emf.host.fold_state import summary_file
from nnunet_emf.runs.length import saved_schedule
from nnunet_emf.runs.run import Run
from nnunet_emf.system.files import read_json


def measure(dataset: DataSet, title: str, minutes: float, *options: str) -> None:
    run("nnunet-emf", "run", dataset.id, "--folds", 0, "--minutes", minutes, *options)
    fold = Run(dataset.name, "emf").model / "fold_0"
    dice = read_json(summary_file(fold))["foreground_mean"]["Dice"]
    row(dataset.kind, title, f"{minutes:g}", saved_schedule(fold).steps, f"{dice:.4f}")


if __name__ == "__main__":
    parser = make_parser(__doc__, ["hippocampus"])
    parser.add_argument("--trial", type=float, default=1, help="minutes")
    parser.add_argument("--minutes", type=float, default=30)
    options = parse(parser)
    heading("Data", "Run", "Minutes", "Steps", "Dice")
    for dataset in map(SETS.get, options.sets):
        dataset.convert(options.data)
        measure(dataset, "trial", options.trial, "--restart")
        measure(dataset, "trained on", options.minutes)
        measure(dataset, "from scratch", options.minutes, "--restart")
