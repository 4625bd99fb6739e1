"""Turning whatever a library raises about a file into a message that names the file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnunet_emf.errors import UserError

# The libraries raise the same kinds of error for damage and for what they lack, so their words decide.
_UNSUPPORTED = re.compile(r"not (?:yet )?(?:supported|available|implemented)|unsupported|maximum supported", re.I)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError, MemoryError:
        raise
    except ModuleNotFoundError as error:
        raise UserError(f"{path}: needs the package {error.name}; run `pip install {error.name}`") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(f"{path}: cannot be opened ({error})") from error
    except Exception as error:  # Parsers raise every kind of error on bytes that they do not expect.
        reason = str(error).strip().rsplit("\n", 1)[-1].strip() or type(error).__name__
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(reason):
            raise UserError(f"{path}: is stored in a way that is not supported ({reason})") from error
        raise UserError(f"{path}: is truncated or not an image ({reason})") from error
