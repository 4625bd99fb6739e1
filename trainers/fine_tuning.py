"""Starting a fold from a trained model, as the plans of `nnunet-emf run --from` ask."""

from pathlib import Path

import torch
from torch import Tensor, nn

from nnunet_emf.errors import UserError
from nnunet_emf.host.plans import Json
from nnunet_emf.system.files import atomic_write

START_KEY = "emf_start"
FINE_TUNING_RATE = 0.25


def keeps_outputs(configuration: Json) -> bool:
    return START_KEY in configuration and configuration[START_KEY]["keeps_outputs"]


def _start_file(preprocessed: Path, plans_name: str) -> Path:
    return preprocessed / f"{plans_name}_start.pt"


def save_start(preprocessed: Path, plans_name: str, weights_by_fold: dict[str, dict[str, Tensor]]) -> None:
    with atomic_write(_start_file(preprocessed, plans_name)) as partial:
        torch.save(weights_by_fold, partial)


def load_start(network: nn.Module, preprocessed: Path, plans_name: str, fold_name: str, with_outputs: bool) -> None:
    """From the fold of the same number, if there is one: on the same data set, it has not seen this fold's cases."""
    file = _start_file(preprocessed, plans_name)
    if not file.is_file():
        raise UserError(f"{file} is missing. Start with `nnunet-emf run --from`, which writes it.")
    by_fold = torch.load(file, weights_only=True)
    weights = by_fold.get(fold_name) or next(iter(by_fold.values()))
    fresh = {name: tensor for name, tensor in network.state_dict().items() if ".seg_layers." in name}
    network.load_state_dict(weights if with_outputs else weights | fresh)
