"""Dice, the worst class and the time for a scan, on every data set, after equal training time (Linux).

Each training has cores of its own, and as many run at once as there are cores. Results are kept in WORK, so a second
call runs only what is missing.
"""

import math
import multiprocessing
import os
import statistics
import time
from dataclasses import asdict, dataclass
from itertools import groupby, product
from pathlib import Path

from common import SETS, DataSet, evaluate, exported, heading, make_parser, parse, row, run, stock_predict
from models import MODELS, train_for

from nnunet_emf import Predictor
from nnunet_emf.host.fold_state import summary_file
from nnunet_emf.system.files import read_json, write_json

_TIMED_SCANS = 4


@dataclass(frozen=True)
class Job:
    set: str
    model: str
    minutes: float
    cores: int
    fold: int

    def record(self, work: Path) -> Path:
        return work / "accuracy" / f"{'-'.join(map(str, asdict(self).values()))}.json"


def _score_own(model: Path, fold: int, scans: Path, scratch: Path) -> dict:
    """Times are those of the export: a whole process for one scan, and a loaded model from file to array."""
    summary = read_json(summary_file(model / f"fold_{fold}"))
    names = {str(label): name for name, label in read_json(model / "dataset.json")["labels"].items()}
    export, files = exported(model, fold), sorted(scans.iterdir())
    cold = [run("nnunet-emf", "predict", "-m", export, "-i", file, "-o", scratch, "--overwrite") for file in files]
    predictor = Predictor(export)
    predictor.predict(files[0])
    start = time.perf_counter()
    for file in files:
        predictor.predict(file)
    return {
        "classes": {names[label]: means["Dice"] for label, means in summary["mean"].items()},
        "process": statistics.mean(usage.seconds for usage in cold),
        "loaded": (time.perf_counter() - start) / len(files),
    }


def _score_stock(dataset: DataSet, model: Path, fold: int, scratch: Path) -> dict:
    """In one pass, as the others; its time for a scan shares the start-up among all held-out cases."""
    images = dataset.held_out(scratch / "images", fold)
    usage = stock_predict(model, images, scratch / "masks", "-f", fold, "--disable_tta", "-npp", 0, "-nps", 0)
    scores = evaluate(dataset, scratch / "masks")["classes"]
    classes = {
        name: math.nan if each["dice"]["mean"] is None else each["dice"]["mean"] for name, each in scores.items()
    }
    return {"classes": classes, "process": math.nan, "loaded": usage.seconds / len(list(images.iterdir()))}


def _measure(job: Job, work: Path) -> None:
    dataset, scratch = SETS[job.set], job.record(work).with_suffix("")
    model = train_for(dataset, job.model, job.minutes, job.fold)
    if job.model == "stock":
        result = _score_stock(dataset, model, job.fold, scratch)
    else:
        result = _score_own(
            model, job.fold, dataset.held_out(scratch / "images", job.fold, _TIMED_SCANS), scratch / "masks"
        )
    write_json(job.record(work), result)


def _work_through(jobs: multiprocessing.Queue[Job | None], cores: list[int], work: Path) -> None:
    os.sched_setaffinity(0, cores)
    while job := jobs.get():
        _measure(job, work)


def _run_all(jobs: list[Job], cores_each: int, work: Path) -> None:
    cores, queue = sorted(os.sched_getaffinity(0)), multiprocessing.Queue()
    shares = [cores[start : start + cores_each] for start in range(0, len(cores) - cores_each + 1, cores_each)]
    for job in [*jobs, *[None] * len(shares)]:
        queue.put(job)
    workers = [multiprocessing.Process(target=_work_through, args=(queue, share, work)) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise SystemExit("A job failed, as shown above. The finished ones are kept.")


def _show(folds: list[Job], work: Path) -> None:
    results = [read_json(job.record(work)) for job in folds]
    classes = {}
    for name in results[0]["classes"]:
        if known := [each["classes"][name] for each in results if not math.isnan(each["classes"][name])]:
            classes[name] = statistics.mean(known)
    worst = min(classes, key=classes.__getitem__)
    times = [f"{statistics.mean(each[kind] for each in results):.3f}" for kind in ("process", "loaded")]
    job = folds[0]
    row(
        job.set,
        job.model,
        job.minutes,
        f"{statistics.mean(classes.values()):.4f}",
        f"{classes[worst]:.3f} ({worst})",
        *times,
    )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, help="default: each set's own, from 4 to 15")
    parser.add_argument("--cores", type=int, default=1, help="for each training")
    parser.add_argument("--folds", type=int, nargs="+", default=[0], help="the defaults were tuned on fold 1")
    options = parse(parser)
    for kind in options.sets:
        SETS[kind].convert(options.data)
    jobs = [
        Job(kind, model, float(options.minutes or SETS[kind].minutes), options.cores, fold)
        for kind, model, fold in product(options.sets, options.models, options.folds)
    ]
    _run_all([job for job in jobs if not job.record(options.work).exists()], options.cores, options.work)
    heading("Set", "Model", "Minutes", "Dice", "Worst class", "A scan: whole process, s", "Loaded, s")
    for _, folds in groupby(jobs, key=lambda job: (job.set, job.model)):
        _show(list(folds), options.work)


if __name__ == "__main__":
    main()
