"""Eight-bit weights and activations for an exported network."""

import heapq
import logging
import tempfile
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from nnunet_emf.errors import UserError
from nnunet_emf.export.saving import save_export
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.prediction.jobs import find_work
from nnunet_emf.prediction.onnx_backend import PATCHES, import_runtime
from nnunet_emf.prediction.predictor import Predictor

_MAX_SCANS, _PATCHES_A_SCAN = 16, 6


def _sample_patches(float_model: Path, files: list[Path]) -> list[np.ndarray]:
    """Some of the patches that the network is given for a scan, evenly drawn."""
    predictor, rng = Predictor(float_model, device="cpu"), np.random.default_rng(0)
    kept: list[tuple[float, np.ndarray]] = []

    def record(patches: np.ndarray) -> np.ndarray:
        kept.extend((rng.random(), patch) for patch in patches)
        kept[:] = heapq.nsmallest(_PATCHES_A_SCAN, kept, key=itemgetter(0))
        return np.zeros((len(patches), predictor.spec.outputs, *patches.shape[2:]), np.float32)

    predictor.tiler.network = record
    predictor.predict(files)
    return [patch for _, patch in kept]


def quantise(float_model: Path, images: Path) -> tuple[onnx.ModelProto, str]:
    """Calibrates on half of the scans, and reports the agreement with the float model on the others."""
    import_runtime()
    from onnxruntime import quantization

    reference = Predictor(float_model, device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = find_work(images, Path(scratch), reference.spec).jobs
        if len(jobs) < 2:
            raise UserError(f"--int8 needs two images or more in {images}: some to calibrate, some to check.")
        jobs = jobs[:: max(1, len(jobs) // _MAX_SCANS)][:_MAX_SCANS]
        patches = ({PATCHES: patch[None]} for job in jobs[::2] for patch in _sample_patches(float_model, job.files))
        reader: Any = SimpleNamespace(get_next=lambda: next(patches, None))
        small = Path(scratch, "int8.onnx")
        logging.disable(logging.WARNING)  # advice about steps that the exporter has taken
        try:
            # Seven-bit weights cannot overflow the multiply-add of processors without VNNI.
            quantization.quantize_static(
                onnx.load(float_model),
                small,
                reader,
                op_types_to_quantize=["Conv"],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        save_export(onnx.load(small), reference.spec, small)
        models = (reference, Predictor(small, device="cpu"))
        dice = mean_dice((models[0].predict(j.files).labels, models[1].predict(j.files).labels) for j in jobs[1::2])
        report = f" In int8 its masks agree with the float ones to Dice {dice:.4f}, on {len(jobs) // 2} other images."
        return onnx.load(small), report
