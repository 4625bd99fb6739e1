"""Turning whatever a library raises about a file into a message that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnunet_emf.errors import UserError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, ModuleNotFoundError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(f"{path}: cannot be opened ({error})") from error
    except NotImplementedError as error:
        raise UserError(f"{path}: is stored in a way that is not supported ({error})") from error
    except Exception as error:  # Parsers raise every kind of error on bytes that they do not expect.
        reason = str(error).strip().rsplit("\n", 1)[-1] or type(error).__name__
        raise UserError(f"{path}: is truncated or not an image ({reason})") from error
