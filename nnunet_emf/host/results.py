"""Loading a model from nnU-Net's results folder."""

from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import torch
from torch import nn

from nnunet_emf.errors import UserError
from nnunet_emf.host.fold_state import FINAL, POSTPROCESSING_FILES, locate_folds
from nnunet_emf.host.plans import Json, check_runs_without_host, spec_from_plans
from nnunet_emf.networks.building import build_from_plans, planned_family
from nnunet_emf.pipeline.spec import ModelSpec, flatten
from nnunet_emf.system.files import read_json


def _postprocessing(model: Path) -> list[list[int]]:
    """What nnUNetv2_find_best_configuration chose for this model, from its widest cross-validation."""
    found = sorted(model.glob(POSTPROCESSING_FILES), key=lambda file: len(file.parent.name))
    steps = read_json(found[-1])["postprocessing_kwargs"] if found else []
    return [flatten(step["labels_or_regions"]) for step in steps]


def load_checkpoint(fold: Path, name: str = FINAL) -> Json:
    """Checkpoints are pickles, which can run code: load only folders that you trust."""
    try:
        return torch.load(fold / name, map_location="cpu", weights_only=False)
    except Exception as error:  # unpickling raises whatever it meets
        raise UserError(f"{fold / name}: is damaged ({error})") from error


def load_network(fold: Path, checkpoint: Json) -> tuple[nn.Module, Json]:
    """A fold's network and configuration. The plugin's own load without nnU-Net, which takes seconds to import."""
    plans = read_json(fold.parent / "plans.json")
    configuration = plans["configurations"][checkpoint["init_args"]["configuration"]]
    if planned_family(configuration):
        spec = spec_from_plans(plans, configuration, read_json(fold.parent / "dataset.json"))
        network = build_from_plans(configuration, spec.channels, spec.outputs)
        network.load_state_dict(checkpoint["network_weights"])
        return network.eval(), configuration

    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    with redirect_stdout(StringIO()):
        host = nnUNetPredictor(device=torch.device("cpu"))
        host.initialize_from_trained_model_folder(str(fold.parent), [fold.name.removeprefix("fold_")])
    return host.network.eval(), host.configuration_manager.configuration


def load_results(folder: Path, folds: Sequence[str] | None = None) -> tuple[ModelSpec, list[nn.Module]]:
    model, fold_folders = locate_folds(folder, folds)
    networks = []
    for fold in fold_folders:
        network, configuration = load_network(fold, checkpoint := load_checkpoint(fold))
        networks.append(network)
    plans = read_json(model / "plans.json")
    check_runs_without_host(plans, configuration)
    spec = spec_from_plans(plans, configuration, read_json(model / "dataset.json"))
    mirror_axes = list(checkpoint.get("inference_allowed_mirroring_axes") or ())
    return replace(spec, mirror_axes=mirror_axes, keep_largest=_postprocessing(model)), networks
