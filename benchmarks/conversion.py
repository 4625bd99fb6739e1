"""Conversion time and memory for each set, and for ten copies of it as ratios to that."""

import shutil
from pathlib import Path

from common import SETS, heading, make_parser, parse, row, run

from nnunet_emf.system.files import list_files, read_json, write_json

COPIES = range(10)
# Folders that are converted as a user's own would be: the kind of conversion, and the folder of masks.
STUDIES = {
    "abdomen-ct": ("volumes", "labels"),
    "neck-ct": ("volumes", "labels"),
    "brain": ("volumes", "labels"),
    "polyps": ("photos", "masks"),
    "vessels": ("photos", "masks"),
}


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


def source_arguments(name: str, folder: Path) -> list[object]:
    if name in SETS:
        return [name, folder]
    kind, masks = STUDIES[name]
    return [kind, "--images", folder / "images", "--masks", folder / masks, "--name", name]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES), help="more folders in the data")
    options = parse(parser)
    scratch = options.work / "conversion"
    sources = {name: options.data / SETS[name].download for name in options.sets}
    sources |= {name: options.data / name for name in options.studies if (options.data / name).is_dir()}
    heading("Set", "Seconds", "Peak MB", "Ten copies: time", "Ten copies: memory")
    for name, source in sources.items():
        shutil.rmtree(scratch, ignore_errors=True)
        once, ten = (
            run("nnunet-emf", "convert", *source_arguments(name, folder), "--id", number, nnUNet_raw=scratch / "raw")
            for number, folder in enumerate((source, tenfold(source, scratch / "copies")), 900)
        )
        ratios = (f"{ten.seconds / once.seconds:.1f}x", f"{ten.megabytes / once.megabytes:.2f}x")
        row(name, f"{once.seconds:.1f}", f"{once.megabytes:.0f}", *ratios)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
