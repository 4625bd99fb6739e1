"""The error that users can act on."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import wraps

_EXAMPLES = 5


class UserError(Exception):
    """Bad input or a bad request. Commands print its message without a traceback and exit with status 1."""


def exits_plainly[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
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


def some_of(names: Iterable[str], limit: int = _EXAMPLES) -> str:
    """The first few, and the number of the others."""
    everything = list(names)
    more = f" and {len(everything) - limit} more" if len(everything) > limit else ""
    return ", ".join(everything[:limit]) + more


def _cause(problem: str) -> str:
    """The first words of what is said about a file, without the numbers and paths that differ from file to file."""
    said = problem.partition(": ")[2] or problem
    words = [word for word in said.split() if re.fullmatch(r"[A-Za-z]+[,;:]?", word)]
    return " ".join(words[:3])


def by_cause(problems: Iterable[str]) -> list[str]:
    """A few examples of each cause and a count of the rest, from lines of the form "file: what is wrong"."""
    causes = defaultdict(list)
    for problem in dict.fromkeys("\n".join(problems).splitlines()):
        causes[_cause(problem)].append(problem)
    lines = []
    for alike in causes.values():
        lines += alike[:_EXAMPLES]
        if len(alike) > _EXAMPLES:
            lines.append(f"  and {len(alike) - _EXAMPLES} more like these, {len(alike)} in all")
    return lines
