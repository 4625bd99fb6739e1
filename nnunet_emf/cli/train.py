"""nnunet-emf demo, run, submit and status."""

import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from nnunet_emf.cli.arguments import Commands, add_command, add_device, add_length, fold, positive
from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.variables import SIZES
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.trainers.interruptions import STOP_SIGNALS

if TYPE_CHECKING:
    from nnunet_emf.runs.run import Run


def time_limit(text: str) -> int:
    """Minutes, from MINUTES or [DAYS-]HOURS:MINUTES:SECONDS."""
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return (days * 24 + hours) * 60 + minutes + (seconds > 0)
    return int(text)


def weights(text: str) -> Path:
    if not Path(text).is_file():
        raise ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def _add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="ID", help="a data set's id or name")
    parser.add_argument("--net", choices=FAMILIES, help="default: emf")
    parser.add_argument("--folds", type=fold, nargs="+", default=[], help="0 to 4, or all (default: 0 to 4)")
    parser.add_argument("--size", choices=SIZES, help="the network's size, with plans of its own (default: small)")
    add_length(parser)
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--pretrained",
        type=weights,
        nargs="?",
        const=True,
        metavar="FILE",
        help="start the early levels from public ImageNet weights, which are downloaded unless you give their file",
    )
    origin.add_argument("--from", type=Path, dest="source", metavar="MODEL", help="fine-tune this results folder")
    parser.add_argument("--restart", action="store_true", help="move the old model aside, and train again")


def add_commands(commands: Commands) -> None:
    demo = add_command(commands, "demo", "plan, train and predict on synthetic data, in about two minutes", _demo)
    demo.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: nnunet-emf-demo)")
    demo.add_argument("--net", choices=FAMILIES, default="emf", help="default: emf")
    demo.add_argument("--minutes", type=positive(float), default=0.5, help="training time (default: 0.5)")

    run = add_command(commands, "run", "plan, train and report; run it again to resume", _run)
    _add_run_arguments(run)
    add_device(run)
    run.add_argument("--gpus", type=positive(int), default=1, help="for each fold (default: 1)")

    submit = add_command(commands, "submit", "send what is missing of a run to SLURM", _submit)
    _add_run_arguments(submit)
    submit.add_argument("--partition")
    submit.add_argument("--account")
    submit.add_argument(
        "--time", type=time_limit, default=240, help="each job's limit: minutes or H:MM:SS (default: 240)"
    )
    submit.add_argument("--gpus", type=int, default=1, help="for each fold; 0 trains on the CPU (default: 1)")
    submit.add_argument("--cpus", type=positive(int), default=4, help="for each job (default: 4)")
    submit.add_argument("--memory", "--mem", type=positive(int), default=16, metavar="GB", help="default: 16")
    submit.add_argument("--predict", type=Path, nargs=2, metavar=("IN", "OUT"), help="then segment this folder")
    submit.add_argument("--shards", type=positive(int), default=1, help="jobs that share the prediction (default: 1)")
    submit.add_argument("--dry-run", action="store_true", help="print what would be sent")

    status = add_command(commands, "status", "show each fold's state, progress, Dice and time left", _status)
    status.add_argument("dataset", metavar="ID", help="a data set's id or name")


def _demo(options: Namespace) -> None:
    from nnunet_emf.runs.demo import run_demo

    run_demo(options.out, options.net, options.minutes)


def _wanted_run(options: Namespace, device: str | None) -> Run:
    from nnunet_emf.runs.fine_tuning import Source
    from nnunet_emf.runs.run import Run

    for variable in folders.VARIABLES:
        folders.folder(variable)
    source = Source.at(options.source) if options.source else None
    if source and (options.size or options.net not in (None, source.net)):
        raise UserError("--from keeps the model's network and size. Leave out --net and --size.")
    return Run(
        dataset=folders.dataset_name(options.dataset),
        net=source.net if source else options.net or "emf",
        folds=sorted(set(options.folds)),
        minutes=options.minutes,
        epochs=options.epochs,
        size=options.size,
        device=device,
        gpus=max(options.gpus, 1),
        pretrained="1" if options.pretrained is True else options.pretrained and str(options.pretrained),
        source=source,
    )


def _run(options: Namespace) -> None:
    from nnunet_emf.host.commands import default_device
    from nnunet_emf.runs.start import run_here, start

    device = options.device or default_device()
    if options.gpus > 1 and device != "cuda":
        raise UserError(f"--gpus needs CUDA, and this run would use the {device}.")
    for number in set(STOP_SIGNALS) - {signal.SIGINT}:  # `run_host` then stops the trainer, which saves
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    run_here(start(_wanted_run(options, device), options.restart))


def _submit(options: Namespace) -> None:
    from nnunet_emf.runs.cluster.submit import Prediction, Resources, submit

    run = _wanted_run(options, "cuda" if options.gpus > 0 else "cpu")
    resources = Resources(
        options.time, max(options.gpus, 0), options.cpus, options.memory, options.partition, options.account
    )
    prediction = None
    if options.predict:
        source, output = (path.absolute() for path in options.predict)
        if not source.exists():
            raise UserError(f"{source} does not exist.")
        prediction = Prediction(source, output, options.shards)
    submit(run, resources, prediction, options.restart, options.dry_run)


def _status(options: Namespace) -> None:
    from nnunet_emf.runs.status import status_table

    print(status_table(folders.dataset_name(options.dataset)))
