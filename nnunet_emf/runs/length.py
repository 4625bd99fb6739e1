"""How long a model's folds were trained, and how long a run will take."""

import math
from collections.abc import Sequence
from pathlib import Path

from nnunet_emf.host import folders
from nnunet_emf.host.contents import raw_contents
from nnunet_emf.host.fold_state import FINAL, LATEST, checkpoints
from nnunet_emf.host.record import begun_folds
from nnunet_emf.system.files import read_json
from nnunet_emf.system.machine import usable_cores
from nnunet_emf.trainers.schedule import STEPS_PER_EPOCH, Schedule, default_epochs, in_words

_ONE_CORE_STEP_SECONDS = 0.15
_GPU_STEP_SECONDS = 0.01


def saved_schedule(fold: Path) -> Schedule:
    """From the checkpoint that nnU-Net would resume."""
    from nnunet_emf.host.results import load_checkpoint

    names = [file.name for file in checkpoints(fold)]
    checkpoint = load_checkpoint(fold, next(name for name in (FINAL, LATEST, *names) if name in names))
    return Schedule(**checkpoint["optimizer_state"]["param_groups"][0]["emf_schedule"])


def longest_length(model: Path) -> dict[str, float]:
    """The "minutes" or the "epochs" of the fold with the longest; nothing before any has begun."""
    schedules = [saved_schedule(fold) for fold in begun_folds(model)]
    return max(schedules, key=lambda each: each.seconds + each.seconds_left).length if schedules else {}


def fitted_epochs(dataset: str, device: str) -> int:
    """The length that the trainer would choose. A machine may have the preprocessed set alone."""
    raw = raw_contents(dataset)
    description = raw.description if raw else read_json(folders.preprocessed(dataset) / "dataset.json")
    return default_epochs(description, device)


def forecast(folds: Sequence[Path], minutes: float | None, epochs: int | None, device: str, gpus: int) -> str:
    """Before any step has been timed, a length in epochs allows only a guess."""
    done = [saved_schedule(fold) if checkpoints(fold) else Schedule() for fold in folds]
    subject = f"{len(folds)} fold{'s' * (len(folds) != 1)}"
    if minutes:
        seconds = sum(max(60 * minutes - each.seconds, 0) for each in done)
        return f"Expect {subject} to train for {in_words(seconds)}. Preprocessing and validation come on top."
    steps = sum(max((epochs or 0) * STEPS_PER_EPOCH - each.steps, 0) for each in done)
    timed = [each.seconds / each.steps for each in done if each.steps]
    typical = _ONE_CORE_STEP_SECONDS / math.sqrt(usable_cores()) if device == "cpu" else _GPU_STEP_SECONDS / gpus
    return (
        f"Expect {subject} to train for very roughly {in_words(steps * min(timed, default=typical))} "
        f"({steps:,} steps). A measured figure follows after ten seconds of training. For a quick trial, "
        "give --minutes 1; a longer run then goes on from it."
    )
