"""Argument types and groups that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, _SubParsersAction
from collections.abc import Callable
from typing import Any, TypeAlias

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


def positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < kind(text) < math.inf:
            raise ArgumentTypeError(f"{text} is not a positive number")
        return kind(text)

    return number


def fold(text: str) -> str:
    return text if text == "all" else str(abs(int(text)))


def add_command(commands: Any, name: str, about: str, run: Callable[..., None]) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=about, description=about)
    parser.set_defaults(run=run)
    return parser


def add_length(parser: ArgumentParser) -> None:
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=positive(float), help="training time of one fold")
    length.add_argument("--epochs", type=positive(int), help="epochs of 250 steps for one fold (default: 100)")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"), help="default: cuda where there is a GPU")
