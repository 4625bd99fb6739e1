"""A distilled ACDC model against its teacher, and against stock nnU-Net's default of five folds with mirroring.

The teacher is fold 0 from accuracy.py, so that neither it nor the student has seen that fold's labelled cases.
"""

import shutil

from common import SETS, evaluate, heading, make_parser, parse, row, run, stock_predict
from prediction import exported, trained


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the student's training time")
    parser.add_argument("--no-stock", action="store_true", help="leave out the stock run, a quarter of an hour")
    options, acdc = parse(parser), SETS["acdc"]
    acdc.prepare(options.data)
    teacher, student, masks = trained(acdc, "emf"), options.work / "student.onnx", options.work / "distilled"
    if not student.exists():
        run("nnunet-emf", "distill", "-m", teacher, "-f", 0, "-o", student, "--minutes", options.minutes)
    images, ten = acdc.held_out(options.work / "acdc-fold0", 0), acdc.held_out(options.work / "acdc-10-cases", 0, 10)
    shutil.rmtree(masks, ignore_errors=True)

    heading("Model", "Dice on labelled cases", "Seconds for ten volumes", "Speed")
    stock = None
    if not options.no_stock:  # five folds take the same time whatever their weights
        stock = stock_predict(trained(acdc, "stock"), ten, masks / "stock", "-f", *[0] * 5).seconds
        row("stock, five folds", "", f"{stock:.1f}", "1x")
    for name, model in {"teacher": exported(teacher), "student": student}.items():
        run("nnunet-emf", "predict", "-m", model, "-i", images, "-o", masks / name)
        seconds = sorted(
            run("nnunet-emf", "predict", "-m", model, "-i", ten, "-o", masks / "ten").seconds for _ in range(3)
        )[1]
        dice = evaluate(acdc, masks / name)["mean"]["dice"]["mean"]
        row(name, f"{dice:.4f}", f"{seconds:.2f}", f"{stock / seconds:.0f}x" if stock else "")


if __name__ == "__main__":
    main()
