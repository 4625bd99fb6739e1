"""What runs inside a job. It reaches the job as a pickle, so no path or name passes through a shell."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from submitit.helpers import Checkpointable

from nnunet_emf.errors import UserError, listing

_WAIT_FOR_SCHEDULER_SECONDS = 600


@dataclass
class Task(Checkpointable):
    """Requeued as it is at a time limit or on preemption: every step resumes by itself."""

    step: str
    work: Callable[[], None]

    def __call__(self) -> None:
        terminated = []
        signal.signal(signal.SIGTERM, lambda number, frame: terminated.append(number))
        try:
            self.work()
        except UserError:
            # SIGTERM made the training save and stop. To fail now would end a job that SLURM is about to requeue.
            if terminated:
                time.sleep(_WAIT_FOR_SCHEDULER_SECONDS)
            raise


def predict_shard(model: Path, folds: list[str], source: Path, output: Path, shard: tuple[int, int]) -> None:
    from nnunet_emf.prediction.batch import Options, predict_files
    from nnunet_emf.prediction.predictor import Predictor

    outcome = predict_files(Predictor(model, folds), source, output, Options(skip_existing=True, shard=shard))
    if failures := outcome.failures:
        raise UserError(listing("These scans failed:", failures))
