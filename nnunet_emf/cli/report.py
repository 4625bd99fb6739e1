"""nnunet-emf report and features."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from nnunet_emf.cli.arguments import add_command, fold, positive
from nnunet_emf.cli.convert import add_group, add_inverted
from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.report import NSD_TOLERANCE, REPORT_NAME
from nnunet_emf.system.files import check_free


def add_commands(commands: Any) -> None:
    report = add_command(commands, "report", "evaluate a data set's models, or a folder of predictions", _report)
    report.add_argument("dataset", nargs="?", metavar="ID", help="a data set's id or name")
    report.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"default: {REPORT_NAME} beside the models")
    about = "masks to evaluate, in place of the models; give it again to compare folders"
    report.add_argument("--predictions", type=Path, action="append", metavar="DIR", help=about)
    report.add_argument("--labels", type=Path, metavar="DIR", help="their reference masks, as convert takes them")
    about = "what the reference's values mean, as in convert's --labels"
    report.add_argument("--classes", nargs="+", default=(), metavar="NAME=VALUE", help=about)
    add_group(report)
    add_inverted(report)
    report.add_argument("--tolerance", type=positive(float), default=NSD_TOLERANCE, help="of NSD, in mm (default: 2)")

    features = add_command(commands, "features", "draw a model's mean feature map at each scale", _features)
    features.add_argument("-m", "--model", type=Path, required=True, help="a results folder")
    features.add_argument("-f", "--fold", type=fold, help="default: the first")
    features.add_argument("-i", "--input", type=Path, required=True, metavar="IMAGE")
    features.add_argument("-o", "--output", type=Path, required=True, metavar="PNG")
    features.add_argument("--overwrite", action="store_true", help="replace the picture if it exists")


def _features(options: Namespace) -> None:
    from nnunet_emf.prediction.features import draw_features

    check_free(options.output, options.overwrite)
    draw_features(options.model, options.fold, options.input, options.output)
    print(f"Wrote {options.output}")


def _report(options: Namespace) -> None:
    if bool(options.predictions) != bool(options.labels) or not (options.dataset or options.labels):
        raise UserError("Give a data set's id, or both --predictions and --labels.")
    if not options.predictions and (options.classes or options.inverted is not None):
        raise UserError("--classes and --inverted describe the masks in --labels.")
    from nnunet_emf.dataset_conversion.declared_classes import Declaration
    from nnunet_emf.report.command import write_report
    from nnunet_emf.report.models import study_dataset
    from nnunet_emf.report.predictions import Request, study_folders

    dataset = folders.dataset_name(options.dataset) if options.dataset else ""
    if options.predictions:
        declaration = Declaration.of(options.classes, "--classes")
        request = Request(
            options.predictions,
            options.labels,
            options.tolerance,
            dataset,
            declaration,
            options.group,
            options.inverted,
        )
        study, home = study_folders(request), options.predictions[0]
    else:
        study, home = (
            study_dataset(dataset, options.tolerance, options.group),
            folders.folder(folders.RESULTS) / dataset,
        )
    print(write_report(study, options.output or (home if home.is_dir() else Path()) / REPORT_NAME))
