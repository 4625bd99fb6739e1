"""nnunet-emf predict, export and distill."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nnunet_emf.cli.arguments import Commands, add_command, add_device, add_length, fold
from nnunet_emf.errors import UserError, listing
from nnunet_emf.networks.registry import FAMILIES


def shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise ValueError(text)
    return index, count


def _add_model(parser: ArgumentParser, about: str, output: str) -> None:
    parser.add_argument("-m", "--model", type=Path, required=True, help=about)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=output)
    parser.add_argument("-f", "--folds", type=fold, nargs="+", help="default: every trained fold")
    parser.add_argument("--overwrite", action="store_true", help="replace files that are in the way")


def add_commands(commands: Commands) -> None:
    predict = add_command(commands, "predict", "segment scans or photographs", _predict)
    _add_model(predict, "a results folder or an exported file", "DIR")
    predict.add_argument("-i", "--input", type=Path, required=True, metavar="FILE_OR_DIR")
    predict.add_argument("--probabilities", action="store_true", help="also write NAME.npz")
    predict.add_argument("--overlays", action="store_true", help="also write NAME.overlay.png")
    predict.add_argument("--cutouts", action="store_true", help="also write NAME.cutout.png, the object alone")
    predict.add_argument("--review", action="store_true", help="also write review.html: the overlays, worst first")
    predict.add_argument("--format", choices=("seg.nrrd", "dicom-seg", "rtstruct"), help="default: the scan's own")
    predict.add_argument("--no-palette", dest="palette", action="store_false", help="grey PNG masks, as nnU-Net's")
    predict.add_argument("--skip-existing", action="store_true", help="skip scans that this model has segmented")
    predict.add_argument("--shard", type=shard, default=(0, 1), metavar="I/N", help="part I, from 0, of N parts")
    add_device(predict)

    export = add_command(commands, "export", "write a model as one ONNX file", _export)
    _add_model(export, "a results folder", "FILE")
    export.add_argument("--int8", type=Path, metavar="IMAGES", help="quantise, with this folder of typical images")
    for parser in (predict, export):
        parser.add_argument("--no-mirror", action="store_true", help="one pass, where the model would mirror")

    distill = add_command(commands, "distill", "train one fast network to match a model, and export it", _distill)
    _add_model(distill, "the teacher's results folder: any nnU-Net model, 2D or 3D", "FILE")
    distill.add_argument("-i", "--input", type=Path, metavar="DIR", help="more images, which need no labels")
    distill.add_argument("--net", choices=FAMILIES, default="emf", help="the student (default: emf)")
    add_length(distill)
    add_device(distill)


def _predict(options: Namespace) -> None:
    from nnunet_emf.measures.findings import check_first
    from nnunet_emf.prediction.batch import Options, predict_files
    from nnunet_emf.prediction.overview import PAGE, TABLE
    from nnunet_emf.prediction.predictor import Predictor

    predictor = Predictor(options.model, options.folds, not options.no_mirror, options.device)
    wishes = Options(**{name: getattr(options, name) for name in Options.__dataclass_fields__})
    outcome = predict_files(predictor, options.input, options.output, wishes)
    print(f"Wrote {outcome.written} mask{'s' * (outcome.written != 1)} to {options.output}")
    if outcome.cases:
        print(f"Their figures go in {TABLE}" + f", and their overlays in {PAGE}" * options.review)
        print(check_first(outcome.cases))
    if outcome.failures:
        raise UserError(listing(f"{len(outcome.failures)} failed:", outcome.failures))


def _export(options: Namespace) -> None:
    from nnunet_emf.export.command import export_model

    print(
        export_model(
            options.model, options.output, options.folds, not options.no_mirror, options.overwrite, options.int8
        )
    )


def _distill(options: Namespace) -> None:
    from nnunet_emf.runs.distill import distill
    from nnunet_emf.runs.run import Run

    student = Run("", options.net, minutes=options.minutes, epochs=options.epochs, device=options.device)
    print(distill(options.model, options.folds, options.input, options.output, student, options.overwrite))
