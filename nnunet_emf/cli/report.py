"""nnunet-emf report."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from nnunet_emf import folders
from nnunet_emf.cli.arguments import add_command, positive
from nnunet_emf.errors import UserError
from nnunet_emf.names import NSD_TOLERANCE, REPORT_NAME


def add_commands(commands: Any) -> None:
    report = add_command(commands, "report", "evaluate a data set's models, or a folder of predictions", _report)
    report.add_argument("dataset", nargs="?", metavar="ID", help="a data set's id or name")
    report.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"default: {REPORT_NAME} beside the models")
    report.add_argument("--predictions", type=Path, metavar="DIR", help="masks to evaluate, in place of the models")
    report.add_argument("--labels", type=Path, metavar="DIR", help="their reference masks, under the same names")
    report.add_argument("--tolerance", type=positive(float), default=NSD_TOLERANCE, help="of NSD, in mm (default: 2)")


def _report(options: Namespace) -> None:
    if bool(options.predictions) != bool(options.labels) or not (options.dataset or options.labels):
        raise UserError("Give a data set's id, or both --predictions and --labels.")
    from nnunet_emf.report.command import write_report
    from nnunet_emf.report.models import study_dataset, study_folders

    dataset = folders.dataset_name(options.dataset) if options.dataset else ""
    if options.predictions:
        study, home = study_folders(options.predictions, options.labels, dataset, options.tolerance), options.predictions
    else:
        study, home = study_dataset(dataset, options.tolerance), folders.folder(folders.RESULTS) / dataset
    print(write_report(study, options.output or home / REPORT_NAME))
