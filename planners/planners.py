"""The planners that `nnUNetv2_plan_and_preprocess -pl` names."""

from contextlib import redirect_stdout
from io import StringIO
from typing import ClassVar

from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_emf.errors import exits_plainly, listing
from nnunet_emf.host.plans import Json
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.planners.dataset import Dataset
from nnunet_emf.planners.rules import resolve_plans


class LightPlanner(ExperimentPlanner):
    """Takes spacing, normalisation and axis order from nnU-Net's planner, and fits the rest to the network."""

    family: ClassVar[str]

    def __init__(self, dataset_name_or_id: str | int, gpu_memory_target_in_gb: float = 8, **options: object):
        options.setdefault("plans_name", FAMILIES[self.family].plans)
        # The stock pass keeps its own memory target: a U-Net may not fit where these networks do.
        super().__init__(dataset_name_or_id, **options)
        self.memory_gb = gpu_memory_target_in_gb

    def save_plans(self, plans: Json) -> None:
        """The stock pass saves nothing."""

    def fit(self, stock: Json) -> tuple[Json, list[str]]:
        dataset = Dataset(PlansManager(stock), self.dataset_json, list(self.dataset.values()))
        return resolve_plans(dataset, "2d", self.family, self.memory_gb)

    @exits_plainly
    def plan_experiment(self) -> Json:
        with redirect_stdout(StringIO()):  # it would describe U-Nets that are not built
            stock = super().plan_experiment()
        recursive_fix_for_json_export(stock)
        self.plans, reasons = self.fit(stock)
        print(listing(f"{self.plans_identifier}, configuration 2d:", reasons))
        super().save_plans(self.plans)
        return self.plans


# Each family's planner, such as EMFformerPlanner and PPANPlanner.
for _name, _family in FAMILIES.items():
    globals()[_family.planner] = type(_family.planner, (LightPlanner,), {"family": _name})
