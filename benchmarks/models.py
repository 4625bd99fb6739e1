"""The models that the benchmarks compare, and training them."""

from dataclasses import dataclass
from pathlib import Path

from common import DataSet, train

from nnunet_emf.host import folders
from nnunet_emf.system.files import read_json, write_json


@dataclass(frozen=True)
class Model:
    trainer: str
    planner: str
    plans: str
    takes_pretrained: bool = False

    def plans_for(self, dataset: DataSet) -> str:
        return self.plans + "_pretrained" * (self.takes_pretrained and dataset.pretrained)

    def folder(self, dataset: DataSet) -> Path:
        return dataset.folder(folders.RESULTS) / f"{self.trainer}__{self.plans_for(dataset)}__2d"


MODELS = {
    "emf": Model("EMFformerTrainer", "EMFformerPlanner", "EMFformerPlans", takes_pretrained=True),
    "ppan": Model("PPANTrainer", "PPANPlanner", "PPANPlans", takes_pretrained=True),
    "unet": Model("RecipeUNetTrainer", "EMFformerPlanner", "EMFformerPlans"),
    "stock": Model("TimedUNetTrainer", "ExperimentPlanner", "smallBatchPlans"),
}


def _shrink_batch(file: Path) -> None:
    """The stock batch fills a GPU, and would leave a processor a handful of steps."""
    plans = read_json(file)
    configuration = plans["configurations"]["2d"]
    configuration["batch_size"] = 16 if max(configuration["patch_size"]) <= 64 else 4
    write_json(file, plans)


def train_for(dataset: DataSet, name: str, minutes: float, fold: int) -> Path:
    model = MODELS[name]
    plans = model.plans_for(dataset)
    dataset.plan(model.planner, plans, nnUNet_emf_pretrained=int(plans != model.plans))
    if name == "stock":
        _shrink_batch(dataset.folder(folders.PREPROCESSED) / f"{plans}.json")
    return train(dataset, model.trainer, plans, fold, nnUNet_emf_minutes=minutes, nnUNet_n_proc_DA=0)


def trained(dataset: DataSet, name: str) -> Path:
    """For timing: a model that accuracy.py has not trained is trained for seconds only."""
    model = MODELS[name].folder(dataset)
    return model if (model / "fold_0/checkpoint_final.pth").exists() else train_for(dataset, name, 0.05, 0)
