"""What a data set holds, as digests of its files: equal for a copy, and different after any edit."""

import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.errors import UserError, some_of
from nnunet_emf.host import folders
from nnunet_emf.host.plans import Json
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.system.machine import map_in_threads

REFERENCES = "gt_segmentations"

_MEANINGFUL_ENTRIES = (
    "channel_names",
    "modality",
    "labels",
    "regions_class_order",
    "label_values",
    "file_ending",
    "overwrite_image_reader_writer",
    "numTraining",
)
_CACHE_NAME = ".emf_digests.json"
_SETTLED_SECONDS = 2


@dataclass(frozen=True)
class Contents:
    description: Json
    """The entries of dataset.json that shape a model."""
    images: dict[str, str]
    """Each case's digest. Empty where the images are not known."""
    labels: dict[str, str]
    """The same for the labels. A case without a label file has an empty digest."""

    def changes_to(self, now: Contents) -> list[str]:
        """In words. What either side does not know is no change."""
        are_known = bool(self.labels and now.labels)
        found = {
            "cases were added": sorted(now.labels.keys() - self.labels.keys()) if are_known else [],
            "cases were removed": sorted(self.labels.keys() - now.labels.keys()) if are_known else [],
            "labels changed": _differing(self.labels, now.labels),
            "images changed": _differing(self.images, now.images),
            "entries of dataset.json changed": _differing(self.description, now.description),
        }
        return [f"{what}: {some_of(names)}" for what, names in found.items() if names]


def _differing(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return sorted(name for name in before.keys() & now.keys() if before[name] != now[name])


def meaning_of(description: Json) -> Json:
    return {key: description.get(key) for key in _MEANINGFUL_ENTRIES}


def json_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(file: Path | str) -> str:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _digests(dataset: str, files: Iterable[str]) -> dict[str, str]:
    """Reads only the files whose size or times have changed since the last call. Missing files are left out."""
    cache_file = folders.preprocessed(dataset) / _CACHE_NAME
    cache: dict[str, list[str]] = {}
    with suppress(UserError):
        cache = read_json(cache_file)
    states = {}
    for file in files:
        with suppress(FileNotFoundError):
            states[file] = os.stat(file)  # noqa: PTH116 (Path would double the time)
    marks = {file: f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}" for file, state in states.items()}
    digests = {file: cache[file][1] for file, mark in marks.items() if file in cache and cache[file][0] == mark}
    # File times are coarse, so a second edit within the same moment would not show.
    settled = time.time() - _SETTLED_SECONDS
    unread = [file for file in marks if file not in digests]
    digests.update(zip(unread, map_in_threads(file_digest, unread), strict=True))
    if news := {file: [marks[file], digests[file]] for file in unread if states[file].st_ctime < settled}:
        with suppress(OSError):  # the folder may be missing or read-only
            write_json(cache_file, cache | news)
    return digests


def case_files(dataset: str) -> dict[str, Json]:
    """Each raw case's "images" and "label"; nothing on a machine that has only the preprocessed data.

    nnU-Net's own function for this takes seconds to import, and starts twelve processes.
    """
    if not os.environ.get(folders.RAW) or not (folders.raw(dataset) / "dataset.json").is_file():
        return {}
    raw = folders.raw(dataset)
    description = read_json(raw / "dataset.json")
    if "dataset" in description:
        return {
            name: {
                "images": [str(raw / os.path.expandvars(image)) for image in case["images"]],
                "label": str(raw / os.path.expandvars(case["label"])),
            }
            for name, case in description["dataset"].items()
        }
    if "file_ending" not in description:
        raise UserError(f"{raw / 'dataset.json'}: gives no file_ending")
    ending, images = description["file_ending"], defaultdict(list)
    for file in sorted(map(str, raw.glob(f"imagesTr/*{ending}"))):
        name = file.rpartition(os.sep)[2].removesuffix(ending)[: -len("_0000")]
        images[name].append(file)
    labels = raw / "labelsTr"
    return {name: {"images": files, "label": f"{labels}{os.sep}{name}{ending}"} for name, files in images.items()}


def raw_contents(dataset: str) -> Contents | None:
    cases = case_files(dataset)
    if not cases:
        return None
    digests = _digests(dataset, (file for case in cases.values() for file in (*case["images"], case["label"])))
    return Contents(
        meaning_of(read_json(folders.raw(dataset) / "dataset.json")),
        images={name: " ".join(digests.get(file, "") for file in case["images"]) for name, case in cases.items()},
        labels={name: digests.get(case["label"], "") for name, case in cases.items()},
    )


def reference_digests(dataset: str, ending: str) -> dict[str, str]:
    """Of nnU-Net's copies of the labels, which it validates against."""
    files = folders.preprocessed(dataset).glob(f"{REFERENCES}/*{ending}")
    names = {str(file): file.name.removesuffix(ending) for file in files}
    return {names[file]: digest for file, digest in _digests(dataset, names).items()}


def references_folder(dataset: str) -> Path:
    """The labels as they are now. nnU-Net's copies stand in where the raw set is not at hand."""
    labels = folders.raw(dataset) / "labelsTr"
    return labels if labels.is_dir() else folders.preprocessed(dataset) / REFERENCES
