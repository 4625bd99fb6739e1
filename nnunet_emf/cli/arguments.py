"""Argument types and groups that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from collections.abc import Callable

type Commands = "_SubParsersAction[ArgumentParser]"


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ArgumentTypeError(f"{text} is not a positive number")
        return kind(text)

    return number


def fold(text: str) -> str:
    if text != "all" and not text.isdecimal():
        raise ArgumentTypeError(f"{text} is not a fold. Folds are numbered from 0, and `all` trains on every case")
    return text if text == "all" else str(int(text))


def add_command(commands: Commands, name: str, about: str, run: Callable[[Namespace], None]) -> ArgumentParser:
    parser = commands.add_parser(name, help=about, description=about)
    parser.set_defaults(run=run)
    return parser


def add_length(parser: ArgumentParser) -> None:
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=positive(float), help="training time of one fold")
    length.add_argument("--epochs", type=positive(int), help="epochs of 250 steps for one fold (default: fits the set)")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"), help="default: cuda where there is a GPU")
