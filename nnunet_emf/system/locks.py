"""A lock between threads and processes for prediction, whose small install has no filelock."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from nnunet_emf.errors import UserError

_WAIT_SECONDS = 3600
_THREADS = threading.RLock()


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """SQLite has the standard library's only file lock that works on every system and ends with its process."""
    with _THREADS:
        with suppress(FileExistsError):
            file.touch(exist_ok=False)  # SQLite would make it read-only for the user's group
        try:
            with closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as connection:
                connection.execute("PRAGMA journal_mode = MEMORY")
                connection.execute("BEGIN EXCLUSIVE")
                yield
        except sqlite3.Error as error:
            raise UserError(f"{file}: cannot be locked ({error})") from error
