"""The error that users can act on."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class UserError(Exception):
    """Bad input or a bad request. Commands print its message without a traceback and exit with status 1."""


def exits_plainly(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For what a command calls directly: ends the program with the message of a UserError or a system error."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except (UserError, OSError) as error:
            raise SystemExit(f"nnunet-emf: {error}") from error

    return wrapper


def listing(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  {line}" for line in lines)])
