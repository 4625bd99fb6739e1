"""Segmenting many files, where one bad file stops no other."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import format_of
from nnunet_emf.images.volumes import Volume
from nnunet_emf.prediction.jobs import Job, find_work
from nnunet_emf.prediction.outputs import CUTOUT, EXTRAS, OVERLAY, PROBABILITIES, Segmented, save_mask
from nnunet_emf.prediction.predictor import Predictor
from nnunet_emf.system.ledger import Ledger, Origin, digest_of
from nnunet_emf.system.machine import file_workers, map_in_threads
from nnunet_emf.system.progress import progress_bar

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

    @property
    def extras(self) -> list[str]:
        wishes = {PROBABILITIES: self.probabilities, OVERLAY: self.overlays, CUTOUT: self.cutouts}
        return [ending for ending, is_wanted in wishes.items() if is_wanted]


class _Batch:
    def __init__(self, predictor: Predictor, ledger: Ledger, options: Options):
        self._predictor, self._ledger, self._options = predictor, ledger, options
        self._model = predictor.digest()

    def run(self, job: Job) -> str | bool:
        """Whether the mask was written, or what went wrong."""
        try:
            return job.problem or self._predict(job)
        except UserError as error:
            return str(error)
        except Exception as error:  # Whatever one scan raises, the others finish.
            return f"{job.files[0]}: {error!r}"

    def _predict(self, job: Job) -> bool:
        options = self._options
        scan, image = self._identify(job)
        origin = Origin(scan, self._model)
        extras = {job.beside(ending): ending for ending in options.extras + self._outdated_extras(job, origin)}
        origins = dict.fromkeys(extras, origin)
        origins[job.mask] = origin if options.palette else Origin(scan, f"{self._model} without a palette")
        if options.skip_existing and all(self._origin_of(path) == wanted for path, wanted in origins.items()):
            return False
        for path in () if options.overwrite else origins:
            self._ledger.check_replaceable(path, origin)

        image = image or self._predictor.read(job.files)
        result = self._predictor.segment(image, PROBABILITIES in extras.values(), job.files[0])
        segmented = Segmented(job.files, image, result)
        with self._ledger.writing(origins, options.overwrite) as unfinished:
            save_mask(unfinished[job.mask], segmented, options.palette)
            for path, ending in extras.items():
                EXTRAS[ending](unfinished[path], segmented)
        return True

    def _identify(self, job: Job) -> tuple[str, Volume | None]:
        """The scan's digest, and the scan itself if it had to be read: its voxels or spacing lie in other files."""
        digest = digest_of(job.files)
        kind = format_of(job.files[0])
        is_tiff_stack = kind.module == "tiff" and not self._predictor.spec.takes_pictures
        if not kind.data_endings and not is_tiff_stack:
            return digest, None
        image = self._predictor.read(job.files)
        total = hashlib.sha256(f"{digest} {image.geometry.spacing}".encode())
        total.update(image.voxels.ravel().data)
        return total.hexdigest(), image

    def _origin_of(self, path: Path) -> Origin | None:
        entry = self._ledger.untouched(path)
        return entry.origin if entry else None

    def _outdated_extras(self, job: Job, origin: Origin) -> list[str]:
        """An earlier run's overlay or probabilities would pass for the new mask's, so they are made again too."""
        endings = []
        for ending in EXTRAS:
            earlier = self._origin_of(job.beside(ending))
            if earlier and earlier != origin and (earlier.scan == origin.scan or self._options.overwrite):
                endings.append(ending)
        return endings


def predict_files(predictor: Predictor, source: Path, output: Path, options: Options) -> tuple[int, list[str]]:
    """Returns the number of masks written, and a message for each scan that failed."""
    if options.cutouts and not predictor.spec.takes_pictures:
        raise UserError("--cutouts needs a model for pictures.")
    work = find_work(source, output, predictor.spec)
    if work.remarks:
        print(listing("Note:", by_cause(work.remarks)))
    jobs = work.jobs[options.shard[0] :: options.shard[1]]
    batch = _Batch(predictor, Ledger(output.resolve()), options)

    # Small scans overlap their reading and writing with the network; large ones would multiply the memory.
    largest = max((sum(file.stat().st_size for file in job.files if file.exists()) for job in jobs), default=0)
    threads = 1 if largest > _LARGE_FILE_BYTES else file_workers() + 1
    results = list(progress_bar(map_in_threads(batch.run, jobs, threads), "Predicting", total=len(jobs)))
    return results.count(True), [result for result in results if isinstance(result, str)]
