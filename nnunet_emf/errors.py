"""The error that users can act on."""

from collections.abc import Iterable


class UserError(Exception):
    """Bad input or a bad request. Commands print its message without a traceback and exit with status 1."""


def listing(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  {line}" for line in lines)])
