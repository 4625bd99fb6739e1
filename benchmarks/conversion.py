"""Conversion time and memory for each set, and for ten copies of it as ratios to that."""

import shutil
from pathlib import Path

from common import SETS, heading, make_parser, parse, row, run

from nnunet_emf.system.files import list_files, read_json, write_json

COPIES = range(10)


def copy_name(path: Path, copy: int) -> Path:
    """ACDC takes a case's name from its patient's folder, and the others from its file."""
    if path.parent.name.startswith("patient"):
        return path.parent.with_name(f"copy{copy}{path.parent.name}") / path.name
    return path.with_name(f"copy{copy}_{path.name}")


def tenfold(source: Path, target: Path) -> Path:
    for file in list_files(source):
        for copy in COPIES:
            link = target / copy_name(file.relative_to(source), copy)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
    if (source / "dataset.json").exists():
        listed = read_json(source / "dataset.json")
        training = [
            {key: str(copy_name(Path(name), n)) for key, name in case.items()}
            for case in listed["training"]
            for n in COPIES
        ]
        test = [str(copy_name(Path(name), n)) for name in listed["test"] for n in COPIES]
        write_json(target / "dataset.json", listed | {"training": training, "test": test})
    return target


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--once", action="store_true", help="leave out the ten copies")
    options = parse(parser)
    scratch = options.work / "conversion"
    heading("Set", "Seconds", "Peak MB", "Ten copies: time", "Ten copies: memory")
    for name in options.sets:
        shutil.rmtree(scratch, ignore_errors=True)
        dataset, source = SETS[name], options.data / SETS[name].download
        once = run("nnunet-emf", *dataset.convert_arguments(source), "--id", 900, nnUNet_raw=scratch / "raw")
        ratios = ("", "")
        if not options.once:
            copies = tenfold(source, scratch / "copies")
            ten = run("nnunet-emf", *dataset.convert_arguments(copies), "--id", 901, nnUNet_raw=scratch / "raw")
            ratios = (f"{ten.seconds / once.seconds:.1f}x", f"{ten.megabytes / once.megabytes:.2f}x")
        row(name, f"{once.seconds:.1f}", f"{once.megabytes:.0f}", *ratios)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
