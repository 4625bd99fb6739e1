"""An export's checksum: the SHA-256 of the whole file, taken while the checksum's own place holds zeros."""

import hashlib
import re
from pathlib import Path

from nnunet_emf.errors import UserError

SEAL_KEY = "nnunet_emf_sha256"
BLANK_SEAL = "0" * 64

# In the file, a key's value follows it after two bytes that give its field and length.
_ENTRY = re.compile(re.escape(SEAL_KEY.encode()) + rb"..(.{64})", re.DOTALL)


def _with_checksum(content: bytes, entry: re.Match[bytes]) -> bytes:
    before, after = content[: entry.start(1)], content[entry.end(1) :]
    return before + hashlib.sha256(before + BLANK_SEAL.encode() + after).hexdigest().encode() + after


def seal(content: bytes) -> bytes:
    """Fills in the blank checksum of a serialised model."""
    return _with_checksum(content, list(_ENTRY.finditer(content))[-1])


def check_seal(content: bytes, file: Path) -> bool:
    """Whether the file has a checksum, which exports of format 1 lack. A wrong one raises UserError."""
    entries = list(_ENTRY.finditer(content))
    if entries and _with_checksum(content, entries[-1]) != content:
        raise UserError(f"{file}: is damaged: it has changed since it was exported. Copy or export it again.")
    return bool(entries)
