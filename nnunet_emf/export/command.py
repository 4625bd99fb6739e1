"""One ONNX file from a results folder, checked against PyTorch."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from nnunet_emf.errors import UserError
from nnunet_emf.export.picture_graph import fits_one_patch, wrap_for_pictures
from nnunet_emf.export.quantisation import quantise
from nnunet_emf.export.quick_layers import use_quick_layers
from nnunet_emf.export.saving import save_export
from nnunet_emf.host.results import load_results
from nnunet_emf.prediction.onnx_backend import LOGITS, PATCHES, OnnxBackend
from nnunet_emf.prediction.torch_backend import Ensemble
from nnunet_emf.system.files import atomic_write, check_free

_OPSET = 20
_TOLERANCE = 1e-3


def _trace(ensemble: nn.Module, patches: torch.Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            ensemble,
            (patches,),
            input_names=[PATCHES],
            output_names=[LOGITS],
            opset_version=_OPSET,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The exporter notes the source file and line of every node.
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
        part.doc_string = ""
    return model


def export_model(
    folder: Path,
    output: Path,
    folds: Sequence[str] | None = None,
    mirror: bool = True,
    overwrite: bool = False,
    calibration: Path | None = None,
) -> str:
    """Returns a summary for the user. With `calibration`, a folder of typical images, the export is int8."""
    check_free(output, overwrite)
    spec, networks = load_results(folder, folds)
    spec = spec if mirror else replace(spec, mirror_axes=[])
    ensemble = Ensemble(networks).eval()
    shape = (spec.channels * len(spec.slice_offsets), *spec.patch_size)
    patches = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = ensemble(patches).numpy()
    use_quick_layers(ensemble)
    model = _trace(ensemble, patches[:2])

    output.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(output) as partial:
        save_export(model, spec, partial)
        error = np.abs(OnnxBackend(partial, "cpu")(patches.numpy()) - expected).max() / np.abs(expected).max()
        if not error < _TOLERANCE:
            raise UserError(f"The export differs from PyTorch by {error:.1e} of the largest logit. It was discarded.")
        agreement = ""
        if calibration:
            model, agreement = quantise(partial, calibration)
        if fits_one_patch(spec):
            wrap_for_pictures(model, spec)
        save_export(model, spec, partial)
        OnnxBackend(partial, "cpu")  # the runtime accepts the finished graph
    return (
        f"Wrote {output}: {output.stat().st_size / 1e6:.1f} MB, {len(networks)} of the model's folds, "
        f"{'from pixels to mask' if fits_one_patch(spec) else 'from patches to logits'}. "
        f"In float it differs from PyTorch by {error:.1e} of the largest logit.{agreement}"
    )
