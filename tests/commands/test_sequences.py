"""Seeded sequences of what happens to a study. No file of the user's is lost, and no report describes other data."""

import os
import random
import signal

import pytest
from little_study import flip_a_pixel
from samples import edit_json, load_json, pixels, snapshot


def data_of(study):
    """All that a model depends on, read without the product's help."""
    folds = load_json(study.set / "splits_final.json")
    return snapshot(study.set / "imagesTr"), snapshot(study.set / "labelsTr"), folds[0]


class History:
    def __init__(self, study, rng):
        self.study, self.rng = study, rng
        self.trained_on = data_of(study)
        self.precious = set()
        """The contents of hand-corrected masks and of models that were moved aside."""

    @property
    def is_current(self):
        return self.trained_on == data_of(self.study)

    def mend_a_label(self):
        flip_a_pixel(self.rng.choice(self.study.labels()), self.rng.randrange(9))

    def retouch_an_image(self):
        flip_a_pixel(self.rng.choice(self.study.images()), self.rng.randrange(9))

    def add_a_case(self):
        self.study.add_case(f"late{self.rng.randrange(10**6)}")

    def change_the_split(self):
        edit_json(self.study.set / "splits_final.json", list.reverse)

    def convert(self):
        sources = snapshot(self.study.source)
        self.study.convert("--overwrite")
        assert snapshot(self.study.source) == sources

    def copy_to_another_disk(self):
        self.study = self.study.copy_to(self.study.root.with_name(f"disk{self.rng.randrange(10**6)}"))

    def _make_current(self):
        if self.is_current:
            return
        assert "--restart" in self.study.go(status=1)
        self.precious.update(file.read_bytes() for file in self.study.model.glob("*/*.pth"))
        self.study.go("--restart")
        self.trained_on = data_of(self.study)

    def run(self):
        if self.is_current:
            assert "finished already" in self.study.go()
        self._make_current()
        self.report()

    def kill_a_run(self):
        self._make_current()
        epochs = self.study.steps() // 2
        job = self.study.begin(epochs=epochs + 6)
        job.wait_for(f"Epoch {epochs + 1}/")
        os.killpg(job.process.pid, self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        job.process.join()
        self.study.go(epochs=epochs + 6)
        assert self.study.steps() == 2 * (epochs + 6)

    def predict_and_correct(self):
        masks = self.study.root / "masks"
        scan = self.rng.choice(sorted((self.study.source / "images").iterdir())[:2])
        self.study.start("nnunet-emf", "predict", "-m", self.study.model, "-i", scan, "-o", masks).process.join()
        if (masks / scan.name).read_bytes() not in self.precious:
            flip_a_pixel(masks / scan.name)
            self.precious.add((masks / scan.name).read_bytes())

    def report(self):
        self.study.run("nnunet-emf", "report", 7, status=0 if self.is_current else 1)
        if self.is_current:
            (model,) = load_json(self.study.model.with_name("report.json"))["models"]
            areas = {row["case"]: row["tp"] + row["fn"] for row in model["cases"]}
            labels = self.study.set / "labelsTr"
            assert areas == {name: pixels(labels / f"{name}.png").sum() for name in self.trained_on[2]["val"]}

    def check(self):
        assert self.precious <= set(snapshot(self.study.root).values())
        status = self.study.run("nnunet-emf", "status", 7)
        assert ("outdated" not in status) == self.is_current


EVENTS = [
    History.mend_a_label,
    History.retouch_an_image,
    History.add_a_case,
    History.change_the_split,
    History.convert,
    History.copy_to_another_disk,
    History.run,
    History.kill_a_run,
    History.report,
    *[History.predict_and_correct] * 3,
]


@pytest.mark.parametrize("seed", [0, 1])
def test_nothing_is_lost_and_nothing_stale_is_reported(study, seed):
    rng = random.Random(seed)
    history = History(study, rng)
    for event in rng.sample(EVENTS, len(EVENTS)):
        print(event.__name__)
        event(history)
        history.check()
