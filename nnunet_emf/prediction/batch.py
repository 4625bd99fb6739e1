"""Segmenting many files, where one bad file stops no other."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import format_of, write_image
from nnunet_emf.images.overlay import PALETTE, fullest_slice, overlay
from nnunet_emf.images.photos import save_picture, to_eight_bits
from nnunet_emf.images.volumes import Volume
from nnunet_emf.prediction.jobs import Job, find_work
from nnunet_emf.prediction.predictor import Predictor, Segmentation
from nnunet_emf.system.files import atomic_write
from nnunet_emf.system.machine import file_workers, map_in_threads
from nnunet_emf.system.progress import progress_bar

_NOTE = "predicted by nnunet-emf"
_LARGE_FILE_BYTES = 50 << 20


@dataclass(frozen=True)
class Options:
    probabilities: bool = False
    overlays: bool = False
    cutouts: bool = False
    palette: bool = True
    skip_existing: bool = False
    overwrite: bool = False
    shard: tuple[int, int] = (0, 1)
    """This job's index, from 0, and the number of jobs."""


def _save_mask(path: Path, image: Volume, result: Segmentation, palette: bool) -> None:
    if path.suffix == ".png":
        save_picture(path, result.labels, PALETTE if palette and result.labels.dtype == np.uint8 else None, _NOTE)
    else:
        write_image(path, result.as_volume(), _NOTE)


def _save_probabilities(path: Path, image: Volume, result: Segmentation) -> None:
    np.savez_compressed(path, probabilities=np.asarray(result.probabilities))
    with ZipFile(path, "a") as archive:
        archive.comment = _NOTE.encode()


def _probabilities_note(path: Path) -> str:
    with suppress(BadZipFile), ZipFile(path) as archive:
        return archive.comment.decode(errors="replace")
    return ""


def _as_picture(image: Volume) -> Image.Image:
    """Colours where there are any, and otherwise the first channel."""
    shown = image.voxels[:3, 0].transpose(1, 2, 0) if len(image.voxels) in (3, 4) else image.voxels[0, 0]
    return Image.fromarray(to_eight_bits(shown))


def _save_overlay(path: Path, image: Volume, result: Segmentation, is_picture: bool) -> None:
    labels = result.as_volume().voxels[0]
    picture, plane = (_as_picture(image), labels[0]) if is_picture else fullest_slice(image.voxels[0], labels)
    save_picture(path, np.asarray(overlay(picture, plane, int(np.clip(max(picture.size), 512, 1600)))), note=_NOTE)


def _save_cutout(path: Path, image: Volume, result: Segmentation) -> None:
    """What is cut away is erased, not just hidden: it may be a face."""
    pixels = np.asarray(_as_picture(image).convert("RGBA")) * (result.labels > 0)[..., None]
    save_picture(path, pixels, note=_NOTE)


def _outputs(job: Job, options: Options, pictures: bool) -> dict[Path, Callable[[Path, Volume, Segmentation], None]]:
    """The mask comes last, so a mask on disk means that the job is done."""
    outputs: dict[Path, Callable[[Path, Volume, Segmentation], None]] = {}
    if options.probabilities:
        outputs[job.beside(".npz")] = _save_probabilities
    if options.overlays:
        outputs[job.beside(".overlay.png")] = partial(_save_overlay, is_picture=pictures)
    if options.cutouts:
        outputs[job.beside(".cutout.png")] = _save_cutout
    return outputs | {job.mask: partial(_save_mask, palette=options.palette)}


def _is_own(path: Path) -> bool:
    return (_probabilities_note(path) if path.suffix == ".npz" else format_of(path).note(path)) == _NOTE


def predict_files(predictor: Predictor, source: Path, output: Path, options: Options) -> tuple[int, list[str]]:
    """Returns the number of masks written, and a message for each scan that failed."""
    if options.cutouts and not predictor.spec.takes_pictures:
        raise UserError("--cutouts needs a model for pictures.")
    work = find_work(source, output, predictor.spec)
    if work.remarks:
        print(listing("Note:", by_cause(work.remarks)))
    jobs = work.jobs[options.shard[0] :: options.shard[1]]

    def run(job: Job) -> str | bool:
        outputs = _outputs(job, options, predictor.spec.takes_pictures)
        try:
            if job.problem:
                return job.problem
            existing = [path for path in outputs if path.exists()]
            if options.skip_existing and len(existing) == len(outputs):
                return False
            if not options.overwrite and (foreign := [path for path in existing if not _is_own(path)]):
                return f"{foreign[0]}: exists and is not a prediction of nnunet-emf; --overwrite replaces it"
            image = predictor.read(job.files)
            result = predictor.segment(image, options.probabilities, job.files[0])
            job.mask.parent.mkdir(parents=True, exist_ok=True)
            for path, save in outputs.items():
                with atomic_write(path) as unfinished:
                    save(unfinished, image, result)
        except UserError as error:
            return str(error)
        except Exception as error:  # Whatever one scan raises, the others finish.
            return f"{job.files[0]}: {error!r}"
        return True

    # Small scans overlap their reading and writing with the network; large ones would multiply the memory.
    largest = max((sum(file.stat().st_size for file in job.files if file.exists()) for job in jobs), default=0)
    threads = 1 if largest > _LARGE_FILE_BYTES else file_workers() + 1
    results = list(progress_bar(map_in_threads(run, jobs, threads), "Predicting", total=len(jobs)))
    return results.count(True), [result for result in results if isinstance(result, str)]
