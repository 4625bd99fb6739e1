"""Segmenting many files, where one bad file stops no other."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import format_of
from nnunet_emf.images.mask_formats import MASK_FORMATS
from nnunet_emf.images.overlay import CUTOUT, OVERLAY
from nnunet_emf.images.volumes import Volume
from nnunet_emf.measures.classes import value_names
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.mask_files import case_name
from nnunet_emf.prediction.jobs import Job, find_work
from nnunet_emf.prediction.outputs import EXTRAS, PROBABILITIES, Segmented, save_mask, save_named_mask
from nnunet_emf.prediction.overview import update_overview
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
    review: bool = False
    format: str | None = None
    """One of MASK_FORMATS, in place of the scan's own."""
    palette: bool = True
    skip_existing: bool = False
    overwrite: bool = False
    shard: tuple[int, int] = (0, 1)
    """This job's index, from 0, and the number of jobs."""

    @property
    def extras(self) -> list[str]:
        wishes = {PROBABILITIES: self.probabilities, OVERLAY: self.overlays or self.review, CUTOUT: self.cutouts}
        return [ending for ending, is_wanted in wishes.items() if is_wanted]


@dataclass
class Outcome:
    written: int = 0
    failures: list[str] = field(default_factory=list)
    """A message for each scan that failed, and for each file that was in the way."""
    cases: dict[str, Findings] = field(default_factory=dict)
    """Of the masks that were written or skipped."""


class _Done(NamedTuple):
    findings: Findings
    was_written: bool


class _Batch:
    def __init__(self, predictor: Predictor, ledger: Ledger, options: Options):
        self._predictor, self._ledger, self._options = predictor, ledger, options
        self._model = predictor.digest()

    def run(self, job: Job) -> _Done | str:
        """What was found, or what went wrong."""
        try:
            return job.problem or self._predict(job)
        except UserError as error:
            return str(error)
        except Exception as error:  # Whatever one scan raises, the others finish.
            return f"{job.files[0]}: {error!r}"

    def _predict(self, job: Job) -> _Done:
        options = self._options
        if options.format:
            MASK_FORMATS[options.format].check_source(job.files)
        scan, image = self._identify(job)
        origin = Origin(scan, self._model)
        extras = {job.beside(ending): ending for ending in options.extras + self._outdated_extras(job, origin)}
        origins = dict.fromkeys(extras, origin)
        origins[job.mask] = origin if options.palette else Origin(scan, f"{self._model} without a palette")
        if options.skip_existing and (findings := self._current_findings(job.mask, origins)):
            return _Done(findings, was_written=False)
        for path in () if options.overwrite else origins:
            self._ledger.check_replaceable(path, origin)

        image = image or self._predictor.read(job.files)
        result = self._predictor.segment(image, PROBABILITIES in extras.values(), job.files[0])
        segmented = Segmented(job.files, image, result)
        findings = Findings(result.measurements, result.confidence, result.flags, model=self._model[:8])
        with self._ledger.writing(origins, options.overwrite, {job.mask: findings.to_json()}) as unfinished:
            self._save_mask(unfinished[job.mask], segmented)
            for path, ending in extras.items():
                EXTRAS[ending](unfinished[path], segmented)
        return _Done(findings, was_written=True)

    def _save_mask(self, path: Path, segmented: Segmented) -> None:
        if self._options.format:
            save_named_mask(path, segmented, MASK_FORMATS[self._options.format], value_names(self._predictor.spec))
        else:
            save_mask(path, segmented, self._options.palette)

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

    def _current_findings(self, mask: Path, origins: dict[Path, Origin]) -> Findings | None:
        """The recorded ones, if every output is untouched and has its wanted origin."""
        entries = {path: entry for path in origins if (entry := self._ledger.untouched(path))}
        is_current = {path: entry.origin for path, entry in entries.items()} == origins
        return Findings.from_json(entries[mask].details) if is_current else None

    def _outdated_extras(self, job: Job, origin: Origin) -> list[str]:
        """An earlier run's overlay or probabilities would pass for the new mask's, so they are made again too."""
        endings = []
        for ending in EXTRAS:
            entry = self._ledger.untouched(job.beside(ending))
            if entry and entry.origin != origin and (entry.origin.scan == origin.scan or self._options.overwrite):
                endings.append(ending)
        return endings


def predict_files(predictor: Predictor, source: Path, output: Path, options: Options) -> Outcome:
    if options.cutouts and not predictor.spec.takes_pictures:
        raise UserError("--cutouts needs a model for pictures.")
    work = find_work(source, output, predictor.spec, MASK_FORMATS[options.format].ending if options.format else "")
    if work.remarks:
        print(listing("Note:", by_cause(work.remarks)))
    jobs = work.jobs[options.shard[0] :: options.shard[1]]
    ledger = Ledger(output.resolve())
    batch = _Batch(predictor, ledger, options)

    # Small scans overlap their reading and writing with the network; large ones would multiply the memory.
    # On one core, two scans would only push each other out of its cache.
    largest = max((sum(file.stat().st_size for file in job.files if file.exists()) for job in jobs), default=0)
    threads = 1 if largest > _LARGE_FILE_BYTES or file_workers() == 1 else file_workers() + 1
    outcome = Outcome()
    results = map_in_threads(batch.run, jobs, threads)
    try:
        for job, result in zip(jobs, progress_bar(results, "Predicting", total=len(jobs)), strict=True):
            if isinstance(result, str):
                outcome.failures.append(result)
            else:
                outcome.written += result.was_written
                outcome.cases[case_name(job.mask, ledger.folder)] = result.findings
    finally:  # After an interruption too, the table describes the masks that are there.
        outcome.failures += update_overview(ledger, options.review, options.overwrite)
    return outcome
