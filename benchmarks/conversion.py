"""Conversion time and memory for each set, and for a tenth of it; the peer is that tenth."""

import shutil
from pathlib import Path

from common import SETS, heading, make_parser, parse, row, run

from nnunet_emf.files import list_files, read_json, write_json


def tenth_of(kind: str, source: Path, target: Path) -> Path:
    if kind == "acdc":
        files = [file for patient in sorted(source.glob("**/patient*/"))[::10] for file in patient.iterdir()]
    elif kind == "tongue":
        names = {file.stem for file in list_files(source / "images")[::10]}
        files = [file for file in list_files(source) if file.stem in names]
    else:
        description = read_json(source / "dataset.json")
        description |= {part: description[part][::10] for part in ("training", "test")}
        target.mkdir(parents=True)
        write_json(target / "dataset.json", description)
        names = [*description["test"], *(name for case in description["training"] for name in case.values())]
        files = [source / name for name in names]
    for file in files:
        link = target / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.absolute())
    return target


def main() -> None:
    options = parse(make_parser(__doc__))
    scratch = options.work / "conversion"
    heading("Set", "Seconds", "Peak MB", "Time against a tenth", "Memory against a tenth")
    for kind in options.sets:
        shutil.rmtree(scratch, ignore_errors=True)
        source = options.data / SETS[kind].download
        tenth, whole = (
            run("nnunet-emf", "convert", kind, folder, "--id", 900 + number, nnUNet_raw=scratch / "raw")
            for number, folder in enumerate((tenth_of(kind, source, scratch / "tenth"), source))
        )
        ratios = (f"{whole.seconds / tenth.seconds:.1f}x", f"{whole.megabytes / tenth.megabytes:.2f}x")
        row(kind, f"{whole.seconds:.1f}", f"{whole.megabytes:.0f}", *ratios)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
