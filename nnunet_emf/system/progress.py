"""Progress bars that suit both terminals and log files."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None, description: str, **options: Any) -> Any:
    return tqdm(items, desc=description, mininterval=0.1 if sys.stderr.isatty() else 30, **options)
