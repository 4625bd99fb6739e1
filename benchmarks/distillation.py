"""A distilled ACDC model against its five-fold teacher, and against stock nnU-Net's five folds with mirroring.

Both learn from a data set that lacks fold 0's patients, and are scored on these.
"""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import SETS, DataSet, evaluate, heading, make_parser, parse, row, run, stock_predict
from models import trained

from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device
from nnunet_emf.runs.run import Run
from nnunet_emf.system.files import read_json
from nnunet_emf.system.machine import usable_cores

ACDC, INNER = SETS["acdc"], DataSet("acdc", "acdc", "Dataset028_ACDC", 15)


def convert_without_fold_0(data: Path) -> None:
    cases = read_json(ACDC.folder(folders.RAW) / "splits_final.json")[0]["train"]
    with tempfile.TemporaryDirectory() as scratch:
        for patient in {case.split("_")[0] for case in cases}:
            shutil.copytree(data / ACDC.download / "training" / patient, Path(scratch, "training", patient))
        run("nnunet-emf", "convert", "acdc", scratch, "--id", INNER.id)


def train_teacher(epochs: int) -> Path:
    teacher = Run(INNER.name, "emf")
    teacher.prepare()

    def train(fold: str) -> None:
        arguments = (INNER.id, "2d", fold, *teacher.model_options, "-device", default_device(), "--c")
        run("nnUNetv2_train", *arguments, nnUNet_emf_epochs=epochs, OMP_NUM_THREADS=1)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(train, teacher.missing_folds()))
    run("nnunet-emf", "run", INNER.id, "--net", "emf")  # chooses the post-processing
    return teacher.model


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--teacher-epochs", type=int, default=100, help="of each fold")
    parser.add_argument("--epochs", type=int, default=100, help="the student's")
    parser.add_argument("--no-stock", action="store_true", help="leave out the stock run, some ten minutes on a CPU")
    options = parse(parser)
    ACDC.convert(options.data)
    if not INNER.folder(folders.RAW).exists():
        convert_without_fold_0(options.data)
    teacher, student = train_teacher(options.teacher_epochs), options.work / f"student-{options.epochs}.onnx"
    if not student.exists():
        run("nnunet-emf", "distill", "-m", teacher, "-o", student, "--epochs", options.epochs)
    images, ten = ACDC.held_out(options.work / "acdc-fold0", 0), ACDC.held_out(options.work / "acdc-10-cases", 0, 10)
    masks = options.work / "distilled"
    shutil.rmtree(masks, ignore_errors=True)

    heading("Model", "Dice on labelled cases", "Seconds for ten volumes", "Speed")
    stock = None
    if not options.no_stock:  # five folds take the same time whatever their weights
        stock = stock_predict(trained(ACDC, "stock"), ten, masks / "stock", "-f", *[0] * 5).seconds
        row("stock, five folds", "", f"{stock:.1f}", "1x")
    models = {"teacher": [teacher], "its fold 0": [teacher, "-f", 0], "student": [student]}
    for name, model in models.items():
        run("nnunet-emf", "predict", "-m", *model, "-i", images, "-o", masks / name)
        dice, timing = evaluate(ACDC, masks / name)["mean"]["dice"]["mean"], ["", ""]
        if name == "student":
            runs = [run("nnunet-emf", "predict", "-m", student, "-i", ten, "-o", masks / "ten") for _ in range(3)]
            seconds = sorted(each.seconds for each in runs)[1]
            timing = [f"{seconds:.2f}", f"{stock / seconds:.0f}x" if stock else ""]
        row(name, f"{dice:.4f}", *timing)


if __name__ == "__main__":
    main()
