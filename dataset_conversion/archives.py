"""Fetching and unpacking downloads."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from nnunet_emf.errors import UserError
from nnunet_emf.system.files import atomic_write
from nnunet_emf.system.progress import progress_bar

MAX_UNPACKED_BYTES = 200 * 10**9


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, md5: str, folder: Path) -> Path:
    """Fetches `url` into `folder`, unless the file is there already."""
    target = folder / url.rsplit("/", 1)[-1]
    if target.exists():
        if _md5(target) != md5:
            raise UserError(f"{target} exists, with another checksum than the download's. Move it away first.")
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as partial:
        try:
            with (
                urllib.request.urlopen(url, timeout=60) as response,
                partial.open("wb") as file,
                progress_bar(None, "Downloading", total=response.length, unit="B", unit_scale=True) as bar,
            ):
                while chunk := response.read(1 << 20):
                    bar.update(file.write(chunk))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UserError(f"Could not download {url}: {error}") from error
        if (found := _md5(partial)) != md5:
            raise UserError(f"The download of {url} has checksum {found}, not {md5}. It was discarded.")
    return target


def _check_members(archive: Path, members: list[tuple[str, int]], target: Path) -> None:
    for name, _ in members:
        path = PureWindowsPath(name)  # splits at both kinds of slash
        if path.anchor or ".." in path.parts:
            raise UserError(f"{archive}: its member {name} points outside the archive")
    size, room = sum(size for _, size in members), min(MAX_UNPACKED_BYTES, shutil.disk_usage(target).free)
    if size > room:
        raise UserError(f"{archive}: unpacks to {size / 1e9:.1f} GB; the limit here is {room / 1e9:.1f} GB")


def _unpack(archive: Path, target: Path, skip: tuple[str, ...]) -> None:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            files = [member for member in tar if not member.name.endswith(skip)]
            _check_members(archive, [(member.name, member.size) for member in files], target)
            # Damage can look like the end of the tar. Only the end of the compressed stream has the checksum.
            while tar.fileobj.read(1 << 20):
                pass
            tar.extractall(target, files, filter="data")
    else:
        with zipfile.ZipFile(archive) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.filename.endswith(skip)]
            _check_members(archive, [(entry.filename, entry.file_size) for entry in entries], target)
            zipped.extractall(target, entries)


@contextmanager
def as_folder(source: Path, scratch: Path, skip: tuple[str, ...] = ()) -> Iterator[Path]:
    """A folder as it is, or a zip or tar unpacked below `scratch`, without the members that end in `skip`."""
    if source.is_dir():
        yield source
        return
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=scratch) as folder:
        try:
            _unpack(source, Path(folder), skip)
        except UserError, MemoryError:
            raise
        except Exception as error:  # each kind of compression has errors of its own
            raise UserError(f"{source}: cannot be unpacked as a zip or tar archive ({error})") from error
        yield Path(folder)
