"""nnunet-emf convert."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnunet_emf.errors import UserError
from nnunet_emf.host import folders

if TYPE_CHECKING:
    from nnunet_emf.dataset_conversion.cases import Source
    from nnunet_emf.dataset_conversion.layouts import Folders

HIPPOCAMPUS_URL = "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar"
HIPPOCAMPUS_MD5 = "9d24dba78a72977dbd1d2e110310f31b"

Finder = Callable[[Namespace, ExitStack], "Source"]


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise ArgumentTypeError(f"{text} is not a share between 0 and 1, such as 0.2")
    return float(text)


def add_group(parser: ArgumentParser) -> None:
    parser.add_argument("--group", metavar="REGEX", help="picks the patient from a file's name")


def add_inverted(parser: ArgumentParser) -> None:
    parser.add_argument("--inverted", nargs="*", metavar="NAME", help="invert these masks and no others")


def _add_folders(parser: ArgumentParser, required: bool) -> None:
    about = "a folder, or a pattern in quotes"
    parser.add_argument("--images", type=Path, required=required, metavar="DIR", help=about)
    parser.add_argument("--masks", type=Path, required=required, metavar="DIR", help=about)
    parser.add_argument("--test-images", type=Path, metavar="DIR", help="cases that are kept out of training")
    parser.add_argument("--test-masks", type=Path, metavar="DIR", help="their masks, if they have any")
    parser.add_argument("--test-share", type=_share, metavar="SHARE", help="hold these patients out, as in 0.2")
    about = "as in liver=6 lesion=200,#800000 tumour=GTV ignore=255, or the file of a table"
    parser.add_argument("--labels", nargs="+", default=(), metavar="NAME=VALUE", help=about)


def add_commands(commands: Any) -> None:
    about = "turn a download or a folder into a raw nnU-Net data set"
    kinds = commands.add_parser("convert", help=about, description=about).add_subparsers(required=True, metavar="KIND")

    def add(kind: str, about: str, default_id: int | None, find: Finder) -> ArgumentParser:
        parser: ArgumentParser = kinds.add_parser(kind, help=about, description=about)
        default = f" (default: {default_id})" if default_id else ""
        parser.add_argument("--id", type=int, default=default_id, required=not default_id, help=f"1 to 999{default}")
        parser.add_argument("--name", required=kind in ("photos", "volumes"), help="the NAME in DatasetID_NAME")
        parser.add_argument("--overwrite", action="store_true", help="replace this id's raw and preprocessed data")
        if kind != "acdc":
            add_group(parser)
        parser.set_defaults(run=_convert, find=find, group=None, test_share=None, labels=())
        return parser

    volumes = add("volumes", "any scans with masks", None, _volumes)
    photos = add("photos", "any 2D images with masks", None, _photos)
    acdc = add("acdc", "ACDC cardiac MRI, either release", 27, _acdc)
    hippocampus = add("hippocampus", "the Decathlon's Hippocampus task", 4, _hippocampus)
    decathlon = add("decathlon", "any task of the Medical Segmentation Decathlon", None, _decathlon)
    tongue = add("tongue", "BioHit's tongue photographs, or your own", 501, _tongue)
    for parser, count in {acdc: None, decathlon: None, hippocampus: "?", tongue: "?"}.items():
        parser.add_argument("source", nargs=count, type=Path, metavar="SOURCE", help="a folder, zip or tar")
    hippocampus.add_argument("--download", action="store_true", help="fetch the archive (28 MB) into SOURCE, or here")
    hippocampus.add_argument("--url", default=HIPPOCAMPUS_URL, help="a mirror to download from")
    hippocampus.add_argument("--md5", default=HIPPOCAMPUS_MD5, help="the checksum of a mirror's own archive")
    for parser in (volumes, photos, tongue):
        _add_folders(parser, required=parser is not tongue)
    for parser in (photos, tongue):
        add_inverted(parser)
    volumes.add_argument("--modality", nargs="+", default=(), help="CT, MRI or another; or one for each sequence")

    about = "check a raw nnU-Net data set where it lies, and give it folds that keep patients whole"
    raw = kinds.add_parser("raw", help=about, description=about)
    raw.add_argument("dataset", metavar="ID", help="a data set's id or name")
    raw.add_argument("--overwrite", action="store_true", help="set other folds aside, if it has some")
    add_group(raw)
    raw.set_defaults(run=_check_raw_set)


def _convert(options: Namespace) -> None:
    from nnunet_emf.dataset_conversion.replacing import check_id
    from nnunet_emf.dataset_conversion.writer import convert

    check_id(options.id, options.overwrite)
    with ExitStack() as cleanup:
        source = options.find(options, cleanup)
        source.name = options.name or source.name
        source.origins += [value for value in vars(options).values() if isinstance(value, Path)]
        source.origins += [Path(label) for label in options.labels if Path(label).is_file()]
        print(convert(source, options.id, options.overwrite, options.group, options.test_share))


def _check_raw_set(options: Namespace) -> None:
    from nnunet_emf.dataset_conversion.writer import give_folds

    print(give_folds(folders.dataset_name(options.dataset), options.overwrite, options.group))


def _folder(source: Path, cleanup: ExitStack, skip: tuple[str, ...] = ()) -> Path:
    from nnunet_emf.dataset_conversion.archives import as_folder

    return cleanup.enter_context(as_folder(source, folders.folder(folders.RAW), skip))


def _given_folders(options: Namespace) -> Folders:
    from nnunet_emf.dataset_conversion.layouts import Folders

    return Folders(options.images, options.masks, options.test_images, options.test_masks)


def _acdc(options: Namespace, cleanup: ExitStack) -> Source:
    from nnunet_emf.dataset_conversion.acdc import UNUSED_ENDINGS, find_acdc

    return find_acdc(_folder(options.source, cleanup, UNUSED_ENDINGS))


def _decathlon(options: Namespace, cleanup: ExitStack) -> Source:
    from nnunet_emf.dataset_conversion.decathlon import find_decathlon

    return find_decathlon(_folder(options.source, cleanup))


def _hippocampus(options: Namespace, cleanup: ExitStack) -> Source:
    from nnunet_emf.dataset_conversion.archives import download

    if options.download:
        options.source = download(options.url, options.md5, options.source or Path())
    elif options.source is None:
        raise UserError("Give the Task04_Hippocampus folder or its tar, or --download.")
    return _decathlon(options, cleanup)


def _volumes(options: Namespace, cleanup: ExitStack) -> Source:
    from nnunet_emf.dataset_conversion.declared_classes import Declaration
    from nnunet_emf.dataset_conversion.raw_set import find_raw_set, raw_set_around
    from nnunet_emf.dataset_conversion.study import find_study

    raw_set = raw_set_around(options.images, options.masks)
    if raw_set and not (options.labels or options.modality or options.test_images):
        return find_raw_set(raw_set)
    return find_study(_given_folders(options), Declaration.of(options.labels), options.modality)


def _photos(options: Namespace, cleanup: ExitStack, object_name: str = "foreground") -> Source:
    from nnunet_emf.dataset_conversion.declared_classes import Declaration
    from nnunet_emf.dataset_conversion.photos import find_photos

    source = find_photos(_given_folders(options), object_name.title())
    source.object_name = object_name
    source.declaration = Declaration.of(options.labels)
    source.inverted = options.inverted
    return source


def _tongue(options: Namespace, cleanup: ExitStack) -> Source:
    from nnunet_emf.dataset_conversion.photos import tongue_folders

    if options.source and not (options.images or options.masks):
        options.images, options.masks = tongue_folders(_folder(options.source, cleanup))
    elif options.source or not (options.images and options.masks):
        raise UserError("Give either SOURCE, or both --images and --masks.")
    return _photos(options, cleanup, "tongue")
