"""The nnunet-emf command. Each module adds its arguments, and imports its work only when it runs."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from nnunet_emf.cli import convert, measure, predict, report, train
from nnunet_emf.errors import exits_plainly


def build_parser() -> argparse.ArgumentParser:
    about = "EMF-former and PPAN for nnU-Net v2."
    parser = argparse.ArgumentParser(prog="nnunet-emf", description=about, suggest_on_error=True)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('nnunet-emf')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (convert, train, predict, measure, report):
        module.add_commands(commands)
    return parser


@exits_plainly
def main(arguments: Sequence[str] | None = None) -> None:
    options = build_parser().parse_args(arguments)
    # A scheduler's SIGTERM then removes partial files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        options.run(options)
    except ModuleNotFoundError as error:
        sys.exit(f"nnunet-emf: this command needs {error.name}, which the small install leaves out. Install in full.")
    except KeyboardInterrupt:
        print("nnunet-emf: interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
