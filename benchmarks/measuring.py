"""What measurements, confidence and flags are worth, and what they cost, for a model that is trained already."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import exported, heading, row
from scipy import ndimage
from scipy.stats import spearmanr

from nnunet_emf import Predictor
from nnunet_emf.dataset_conversion.acdc import read_info
from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_image, read_mask, write_image
from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.pipeline.postprocessing import with_values
from nnunet_emf.system.files import list_files, read_json

_LARGE_SHAPE = (400, 512, 512)


def trust(options: argparse.Namespace) -> None:
    predictors = {fold: Predictor(exported(options.model, fold)) for fold in options.folds}
    ending = read_json(options.raw / "dataset.json")["file_ending"]
    splits = read_json(options.raw / "splits_final.json")
    held_out = {case: predictor for fold, predictor in predictors.items() for case in splits[fold]["val"]}
    confidences, dices, flagged = [], [], 0
    for case, predictor in held_out.items():
        result = predictor.predict(sorted(options.raw.glob(f"imagesTr/{case}_[0-9][0-9][0-9][0-9]{ending}")))
        truth = with_values(read_mask(options.raw / f"labelsTr/{case}{ending}").voxels, predictor.spec.label_values)
        confidences.append(result.confidence)
        dices.append(mean_dice([(result.as_volume().voxels, truth)]))
        flagged += bool(result.flags)
        print(f"{case}: Dice {dices[-1]:.3f}, confidence {result.confidence:.3f}", *result.flags, sep="; ")
    rows = [("held out", len(dices), flagged, 0, f"{spearmanr(confidences, dices).statistic:.2f}")]
    for folder in options.foreign:
        files, flagged, refused = list_files(folder)[: options.count], 0, 0
        for file in files:
            try:
                result = predictors[options.folds[0]].predict(file)
            except UserError:
                refused += 1
            else:
                flagged += bool(result.flags)
                print(f"{file.name}: confidence {result.confidence:.3f}", *result.flags, sep="; ")
        rows.append((folder, len(files), flagged, refused, ""))
    heading("Scans", "Cases", "Flagged", "Refused", "Spearman of confidence and Dice")
    for cells in rows:
        row(*cells)


def cine(options: argparse.Namespace) -> None:
    info = read_info(options.patient / "Info.cfg")
    result = Predictor(options.model).predict(next(options.patient.glob("*_4d.nii*")))
    assert result.cardiac, "the model's classes are not a heart's"
    heading("Source", "End-diastole", "End-systole")
    row("Info.cfg", info["ed"], info["es"])
    row("predicted", result.cardiac.end_diastolic_frame, result.cardiac.end_systolic_frame)
    for side, ventricle in result.cardiac.ventricles.items():
        print(f"{side}: ejection fraction {ventricle.ejection_fraction:.1f}%")


def enlarged(scan: Path, target: Path) -> Path:
    """The same anatomy on the grid of a large CT scan."""
    image = read_image([scan])
    zoom = np.divide(_LARGE_SHAPE, image.voxels.shape[1:])
    voxels = ndimage.zoom(image.voxels[0], zoom, np.int16, order=0)
    spacing = tuple(np.divide(image.geometry.spacing, zoom[::-1]).tolist())
    write_image(target, Volume(voxels[None], Geometry(spacing, image.geometry.origin, image.geometry.direction)))
    return target


def cost(options: argparse.Namespace) -> None:
    heading("Input", "Seconds", "CPU seconds", "Peak MB", "Added by measuring and confidence")
    for source in options.inputs:
        with tempfile.TemporaryDirectory() as work:
            scans = enlarged(source, Path(work, "large.nii.gz")) if options.enlarge else source
            runs = []
            for number in range(options.repeats):
                command = [sys.executable, Path(__file__).with_name("timed_predict.py"), "-m", options.model]
                done = subprocess.run([*command, "-i", scans, "-o", f"{work}/{number}"], capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                runs.append(json.loads(done.stdout.splitlines()[-1]))
        seconds, total, measuring, megabytes = map(statistics.median, zip(*runs, strict=True))
        row(source.name, f"{seconds:.2f}", f"{total:.2f}", f"{megabytes:.0f}", f"{measuring / (total - measuring):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for function in (trust, cine, cost):
        parsers[function] = commands.add_parser(function.__name__)
        parsers[function].set_defaults(run=function)
    parsers[trust].add_argument("model", type=Path, help="a results folder")
    for function in (cine, cost):
        parsers[function].add_argument("model", type=Path, help="an export, or a fold's folder")
    parsers[trust].add_argument("raw", type=Path, help="the model's raw data set")
    parsers[trust].add_argument("--folds", type=int, nargs="+", default=[0], help="their held-out cases are pooled")
    parsers[trust].add_argument("--foreign", type=Path, nargs="+", default=[], help="folders of other anatomy")
    parsers[trust].add_argument("--count", type=int, help="how many scans to take from each foreign folder")
    parsers[cine].add_argument("patient", type=Path, help="an ACDC patient's folder with a 4D file")
    parsers[cost].add_argument("inputs", type=Path, nargs="+", help="scans or folders; each is timed by itself")
    parsers[cost].add_argument("--enlarge", action="store_true", help="first make each scan 512 x 512 x 400")
    parsers[cost].add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
