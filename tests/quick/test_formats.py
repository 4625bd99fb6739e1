"""Stored models keep their meaning. If this fails, saved checkpoints would too: add a migration, not new numbers."""

import zlib

import numpy as np
import pytest
import torch

from nnunet_emf.errors import UserError
from nnunet_emf.networks.building import build_from_plans
from nnunet_emf.pipeline.layout import Layout

EMF = {
    "widths": [8, 16],
    "depths": [1, 1],
    "heads": [2, 4],
    "mlp_ratio": 2,
    "merge": "dsp",
    "attention": "serial-vector",
}
PPAN = {
    "widths": [8, 16, 24],
    "bottom_kernels": [2, 3, 4, 5],
    "bottom_width": 32,
    "coarse_layers": 1,
    "top_kernels": [3],
}
FORMAT_1 = [
    (
        "EMFformer",
        EMF | {"first_stride": 2, "stem_widths": [8, 8], "norm": "batch", "decoder": "top-down"},
        [-32.0248194, -35.1404156],
    ),
    (
        "EMFformer",
        EMF | {"first_stride": 4, "stem_widths": [], "norm": "layer", "decoder": "segformer", "head_width": 8},
        [5.3739735, -15.3551589],
    ),
    (
        "PPAN",
        PPAN | {"first_stride": 2, "identity_layers": 1, "final_layers": 1, "dense_input": True, "hint_channels": 4},
        [-4.6190395, 22.8692785],
    ),
    (
        "PPAN",
        PPAN | {"first_stride": 1, "identity_layers": 3, "final_layers": 2, "dense_input": False},
        [9.5899945, -1.4467598],
    ),
]


def filled(name, shape):
    """Values that follow from a weight's name alone, so a renamed weight changes the output."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-0.5, 0.5, shape)
    return torch.tensor(values + name.endswith(("running_var", "norm.weight")))


def projections(network, arguments):
    entry = {
        "network_class_name": f"nnunet_emf.networks.{network}",
        "arch_kwargs": {"patch_size": [32, 48], **arguments},
    }
    built = build_from_plans({"architecture": entry, "emf": {"slice_offsets": [-1, 0, 1]}}, 1, 3).double().eval()
    built.load_state_dict({name: filled(name, value.shape) for name, value in built.state_dict().items()})
    logits = built(filled("image", (1, 3, 32, 48)))
    return [(logits * filled(probe, logits.shape)).sum().item() for probe in ("first", "second")]


@pytest.mark.parametrize(("network", "arguments", "recorded"), FORMAT_1)
def test_format_1_networks_compute_what_they_did(network, arguments, recorded):
    assert projections(network, arguments) == pytest.approx(recorded, abs=1e-6)


def test_newer_plans_are_refused():
    with pytest.raises(UserError, match="newer nnunet-emf"):
        Layout.of({"emf": {"format": 3, "unknown": True}})
