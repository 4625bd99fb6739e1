"""nnunet-emf convert."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnunet_emf.errors import UserError
from nnunet_emf.host import folders

if TYPE_CHECKING:
    from nnunet_emf.dataset_conversion.cases import Source

HIPPOCAMPUS_URL = "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar"
HIPPOCAMPUS_MD5 = "9d24dba78a72977dbd1d2e110310f31b"


def add_commands(commands: Any) -> None:
    about = "turn a download or a folder into a raw nnU-Net data set"
    kinds = commands.add_parser("convert", help=about, description=about).add_subparsers(required=True, metavar="KIND")

    def add(kind: str, about: str, default_id: int | None, find: Any) -> ArgumentParser:
        parser: ArgumentParser = kinds.add_parser(kind, help=about, description=about)
        default = f" (default: {default_id})" if default_id else ""
        parser.add_argument("--id", type=int, default=default_id, required=not default_id, help=f"1 to 999{default}")
        parser.add_argument("--name", required=kind in ("photos", "volumes"), help="the NAME in DatasetID_NAME")
        parser.add_argument("--overwrite", action="store_true", help="replace this id's raw and preprocessed data")
        if kind != "acdc":
            parser.add_argument("--group", metavar="REGEX", help="picks the patient from a file's name, for the folds")
        parser.set_defaults(run=_convert, find=find, group=None)
        return parser

    shared: dict[str, Any] = {"type": Path, "metavar": "SOURCE", "help": "a folder, zip or tar"}
    acdc = add("acdc", "ACDC cardiac MRI, either release", 27, _acdc)
    hippocampus = add("hippocampus", "the Decathlon's Hippocampus task", 4, _hippocampus)
    decathlon = add("decathlon", "any task of the Medical Segmentation Decathlon", None, _decathlon)
    tongue = add("tongue", "BioHit's tongue photographs, or your own", 501, _tongue)
    photos = add("photos", "any 2D images with masks", None, _photos)
    volumes = add("volumes", "any scans with masks", None, _volumes)
    volumes.add_argument("--images", type=Path, required=True, metavar="DIR")
    volumes.add_argument("--masks", type=Path, required=True, metavar="DIR")
    volumes.add_argument(
        "--labels", nargs="+", default=(), metavar="NAME=VALUE", help="as in liver=6, or a table's file"
    )
    volumes.add_argument("--modality", nargs="+", default=(), help="CT, MRI or another; or one for each sequence")
    for parser in (acdc, decathlon):
        parser.add_argument("source", **shared)
    for parser in (hippocampus, tongue):
        parser.add_argument("source", nargs="?", **shared)
    hippocampus.add_argument("--download", action="store_true", help="fetch the archive (28 MB) into SOURCE, or here")
    hippocampus.add_argument("--url", default=HIPPOCAMPUS_URL, help="a mirror to download from")
    hippocampus.add_argument("--md5", default=HIPPOCAMPUS_MD5, help="the checksum of a mirror's own archive")
    for parser in (tongue, photos):
        parser.add_argument("--images", type=Path, required=parser is photos, metavar="DIR")
        parser.add_argument("--masks", type=Path, required=parser is photos, metavar="DIR")
        parser.add_argument("--labels", nargs="+", default=(), metavar="NAME=VALUE", help="as in a=100 b=200,#800000")
        parser.add_argument("--inverted", nargs="*", metavar="NAME", help="invert these masks and no others")


def _convert(options: Namespace) -> None:
    from nnunet_emf.dataset_conversion.writer import check_id, convert

    check_id(options.id, options.overwrite)
    with ExitStack() as cleanup:
        source = options.find(options, cleanup)
        source.name = options.name or source.name
        source.patient_pattern = options.group
        print(convert(source, options.id, options.overwrite))


def _folder(source: Path, cleanup: ExitStack, skip: tuple[str, ...] = ()) -> Path:
    from nnunet_emf.dataset_conversion.archives import as_folder

    return cleanup.enter_context(as_folder(source, folders.folder(folders.RAW), skip))


def _acdc(options: Namespace, cleanup: ExitStack) -> "Source":
    from nnunet_emf.dataset_conversion.acdc import UNUSED_ENDINGS, find_acdc

    return find_acdc(_folder(options.source, cleanup, UNUSED_ENDINGS))


def _decathlon(options: Namespace, cleanup: ExitStack) -> "Source":
    from nnunet_emf.dataset_conversion.decathlon import find_decathlon

    return find_decathlon(_folder(options.source, cleanup))


def _hippocampus(options: Namespace, cleanup: ExitStack) -> "Source":
    from nnunet_emf.dataset_conversion.archives import download

    if options.download:
        options.source = download(options.url, options.md5, options.source or Path())
    elif options.source is None:
        raise UserError("Give the Task04_Hippocampus folder or its tar, or --download.")
    return _decathlon(options, cleanup)


def _photos(options: Namespace, cleanup: ExitStack, object_name: str = "foreground") -> "Source":
    from nnunet_emf.dataset_conversion.photos import find_photos

    source = find_photos(options.images, options.masks, object_name.title())
    source.object_name, source.declared_labels, source.inverted = object_name, options.labels, options.inverted
    return source


def _tongue(options: Namespace, cleanup: ExitStack) -> "Source":
    from nnunet_emf.dataset_conversion.photos import tongue_folders

    if options.source and not (options.images or options.masks):
        options.images, options.masks = tongue_folders(_folder(options.source, cleanup))
    elif options.source or not (options.images and options.masks):
        raise UserError("Give either SOURCE, or both --images and --masks.")
    return _photos(options, cleanup, "tongue")


def _volumes(options: Namespace, cleanup: ExitStack) -> "Source":
    from nnunet_emf.dataset_conversion.study import find_study

    source = find_study(options.images, options.masks)
    source.declared_labels, source.modalities = options.labels, options.modality
    return source
