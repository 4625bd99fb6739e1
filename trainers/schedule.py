"""The length of a training, in epochs or minutes, and the learning rate along it."""

import math
import os
from dataclasses import dataclass

from nnunet_emf.errors import UserError
from nnunet_emf.host.plans import Json
from nnunet_emf.host.variables import EPOCHS_VARIABLE, MINUTES_VARIABLE

STEPS_PER_EPOCH = 250
_FEWEST_EPOCHS, _MOST_EPOCHS = 20, 100
_EPOCHS_PER_ROOT = 2.5
_GPU_FACTOR = 3
_FIRST_TIMED_STEPS = 5
_WARM_UP, _DECAY = 0.03, 0.7


def _positive(variable: str, kind: type) -> float | None:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    try:
        value: float = kind(text)
    except ValueError:
        value = 0
    if not 0 < value < math.inf:
        raise UserError(f"{variable} must be a positive {'whole ' * (kind is int)}number, not {text!r}.")
    return value


def asked_length() -> tuple[float | None, int | None]:
    """The minutes or the epochs that the environment asks for, if any."""
    minutes, epochs = _positive(MINUTES_VARIABLE, float), _positive(EPOCHS_VARIABLE, int)
    if minutes and epochs:
        raise UserError(f"Set {MINUTES_VARIABLE} or {EPOCHS_VARIABLE}, not both.")
    return minutes, int(epochs) if epochs else None


def default_epochs(description: Json, device: str) -> int:
    """For a data set's dataset.json. More cases and more classes take longer to learn, and a GPU has time to spare."""
    classes = len(description["labels"].keys() - {"background", "ignore"})
    structures = classes * (description.get("numTraining") or 0)
    wanted = round(_EPOCHS_PER_ROOT * math.sqrt(structures))
    on_processor = min(max(wanted, _FEWEST_EPOCHS), _MOST_EPOCHS)
    return on_processor * (_GPU_FACTOR if device == "cuda" else 1)


def in_words(seconds: float) -> str:
    """As roughly as a forecast deserves."""
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


@dataclass
class Schedule:
    """Saved in each checkpoint. nnU-Net fixes the number of epochs at the start, so a timed run varies their steps."""

    epochs: int = _MOST_EPOCHS
    minutes: float | None = None
    steps_per_epoch: int = STEPS_PER_EPOCH
    steps: int = 0
    """The batches of all ranks together."""
    seconds: float = 0
    seconds_per_step: float | None = None
    extra_epochs: int = 0
    """How many more epochs an earlier, timed part took than its steps would fill."""
    ranks: int = 1

    def follow_environment(self, epochs_done: int = 0) -> None:
        """Takes the length that the user asks for now, if any."""
        minutes, epochs = asked_length()
        if epochs:
            if self.minutes:
                self.extra_epochs = epochs_done - self.steps // self.steps_per_epoch
            self.epochs, self.minutes = max(epochs + self.extra_epochs, epochs_done), None
        elif minutes and minutes != self.minutes:
            left = minutes - self.seconds / 60
            self.epochs = epochs_done + (min(max(round(2 * left), 4), _MOST_EPOCHS) if left > 0 else 0)
            self.minutes = minutes

    @property
    def length(self) -> dict[str, float]:
        return {"minutes": self.minutes} if self.minutes else {"epochs": self.epochs - self.extra_epochs}

    def is_short_of(self, minutes: float | None, epochs: int | None) -> bool:
        """Whether a finished training would go on, if it were given this length."""
        if minutes:
            return minutes > max(self.minutes or 0, self.seconds / 60)
        return (epochs or 0) * self.steps_per_epoch > self.steps

    def count_step(self) -> None:
        self.steps += self.ranks

    def _steps_after(self, epochs: int) -> int:
        return (epochs - self.extra_epochs) * self.steps_per_epoch

    @property
    def progress(self) -> float:
        done = self.seconds / (60 * self.minutes) if self.minutes else self.steps / self._steps_after(self.epochs)
        return min(done, 1)

    @property
    def seconds_left(self) -> float:
        if self.minutes:
            return max(60 * self.minutes - self.seconds, 0)
        return max(self._steps_after(self.epochs) - self.steps, 0) * self.seconds / max(self.steps, 1)

    @property
    def learning_rate_factor(self) -> float:
        """A short warm-up, a plateau, then a straight line to zero."""
        return min(0.05 + self.progress / _WARM_UP, 1, (1 - self.progress) / _DECAY)

    def steps_for(self, epoch: int) -> int:
        """Of each rank."""
        if not self.minutes:
            return max(1, math.ceil((self._steps_after(epoch + 1) - self.steps) / self.ranks))
        if self.seconds_per_step is None:
            return _FIRST_TIMED_STEPS
        return max(1, round(self.seconds_left / (self.epochs - epoch) / self.seconds_per_step / self.ranks))
