"""A data set of a few small photographs, with runs of a few steps, that tests may change at will."""

import os
import shutil
from functools import partial

import numpy as np
import torch
from PIL import Image
from samples import Home, edit_json, pixels, write_photos

from nnunet_emf.report.figures import Drawings
from nnunet_emf.trainers import resumable

NAME = "Dataset007_Little"
MODEL = "PPANTrainer__PPANPlans_tiny__2d"
NETWORK = ("--net", "ppan", "--size", "tiny")


def hurry():
    """Epochs of two steps, and no plots, in a process group that a test can signal as a whole."""
    os.setpgid(0, 0)
    resumable.Schedule = partial(resumable.Schedule, steps_per_epoch=2)
    resumable.ResumableTrainer._plot = lambda trainer: None
    resumable._FORECAST_SECONDS = 0
    Drawings.add_plot = lambda drawings, name, figure: None


def flip_a_pixel(file, place=0):
    changed = pixels(file)
    changed.flat[place] = 0 if changed.flat[place] else max(changed.max(), 1)
    Image.fromarray(changed).save(file)


class LittleStudy(Home):
    def __init__(self, root):
        super().__init__(root)
        self.source, self.set, self.model = root / "photos", self.raw / NAME, self.results / NAME / MODEL

    @classmethod
    def of(cls, root, count):
        study = cls(root)
        write_photos(study.source, count, size=(24, 32))
        study.convert()
        return study

    def copy_to(self, root):
        """As to another disk: the files get new times."""
        return LittleStudy(shutil.copytree(self.root, root, copy_function=shutil.copyfile))

    def convert(self, *options):
        files = ("--images", self.source / "images", "--masks", self.source / "masks")
        return self.run("nnunet-emf", "convert", "photos", *files, "--id", 7, "--name", "Little", *options)

    def begin(self, *options, folds=(0,), epochs=1, network=NETWORK):
        wishes = (*(("--folds", *folds) if folds else ()), *(("--epochs", epochs) if epochs else ()))
        return self.start("nnunet-emf", "run", 7, *network, "--device", "cpu", *wishes, *options, prepare=hurry)

    def go(self, *options, status=0, **wishes):
        return self.begin(*options, **wishes).finish(status)

    def resume(self, fold=0, status=0):
        """With nnU-Net's own command."""
        options = ("-p", "PPANPlans_tiny", "--c")
        return self.train(
            7, fold, "PPANTrainer", *options, minutes="", nnUNet_emf_epochs=2, prepare=hurry, status=status
        )

    def labels(self):
        return sorted((self.set / "labelsTr").iterdir())

    def images(self):
        return sorted((self.set / "imagesTr").iterdir())

    def add_case(self, name):
        """By hand, into the raw set."""
        first = self.labels()[0]
        for file in self.set.glob(f"imagesTr/{first.stem}_000?.png"):
            Image.fromarray(np.flipud(pixels(file))).save(file.with_name(name + file.name[-9:]))
        Image.fromarray(np.flipud(pixels(first))).save(first.with_stem(name))
        edit_json(self.set / "dataset.json", lambda content: content.update(numTraining=len(self.labels())))

    def checkpoint(self, fold=0):
        return torch.load(self.model / f"fold_{fold}/checkpoint_final.pth", weights_only=False)

    def steps(self, fold=0):
        return self.checkpoint(fold)["optimizer_state"]["param_groups"][0]["emf_schedule"]["steps"]
