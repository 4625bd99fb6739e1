"""Keeping a library from loading an optional package that would only slow the start."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Refusal:
    def __init__(self, package: str) -> None:
        self._package, self._thread = package, threading.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == self._package and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


@contextmanager
def hidden_package(name: str) -> Iterator[None]:
    """Within the block, and for this thread alone, a package that is not loaded yet seems not to be installed."""
    refusal = _Refusal(name)
    # New lists, because another thread may be going through the old one.
    sys.meta_path = [refusal, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not refusal]
