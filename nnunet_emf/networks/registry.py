"""The one list of network families. It imports no torch, so the command line and the import hook can read it."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnunet_emf.networks.base import NetworkConfig, SegmentationNetwork


@dataclass(frozen=True)
class Family:
    network: str
    """The name of the network's class. Saved plans hold it, and the names of its trainer and planner follow from it."""
    package: str
    """Offers that class and `PRESETS`."""
    default_preset: str
    paper_preset: str

    @property
    def trainer(self) -> str:
        return f"{self.network}Trainer"

    @property
    def planner(self) -> str:
        return f"{self.network}Planner"

    @property
    def plans(self) -> str:
        return f"{self.network}Plans"

    @property
    def network_class(self) -> type[SegmentationNetwork]:
        return getattr(import_module(self.package), self.network)

    @property
    def presets(self) -> dict[str, NetworkConfig]:
        return import_module(self.package).PRESETS


FAMILIES = {
    "emf": Family("EMFformer", "nnunet_emf.networks.emf", "emf-small", "emf-paper"),
    "ppan": Family("PPAN", "nnunet_emf.networks.ppan", "ppan-small", "ppan-v4"),
}
