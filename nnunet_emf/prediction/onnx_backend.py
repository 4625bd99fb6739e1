"""Running an exported model with ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.pipeline.spec import METADATA_KEY, ModelSpec
from nnunet_emf.system.machine import usable_cores

PATCHES, LOGITS = "patches", "logits"
PIXELS, MASK, SCORES, BOX = "pixels", "mask", "scores", "box"

_GPU = "CUDAExecutionProvider"
_MAX_WORKERS = 16


def import_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxBackend:
    """On the CPU each core runs batches of its own: threads within layers this small mostly wait for each other."""

    def __init__(self, model: Path, device: str | None = None):
        runtime = import_runtime()
        on_gpu = device != "cpu" and _GPU in runtime.get_available_providers()
        if device not in (None, "cpu") and not on_gpu:
            raise UserError("An export runs on a GPU through the onnxruntime-gpu package only. Use --device cpu.")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        try:
            # From bytes, so that the file cannot name other files to read as its weights.
            providers = [_GPU] * on_gpu + ["CPUExecutionProvider"]
            self._session = runtime.InferenceSession(model.read_bytes(), options, providers=providers)
            description = self._session.get_modelmeta().custom_metadata_map[METADATA_KEY]
        except Exception as error:  # the runtime's errors share no base class
            raise UserError(f"{model}: is not a model from `nnunet-emf export` ({error})") from error
        self.spec = ModelSpec.from_json(description)
        self.takes_pixels = self._session.get_inputs()[0].name == PIXELS
        self.workers = 1 if on_gpu else min(usable_cores(), _MAX_WORKERS)
        self.batch_pixels = 1 << (22 if on_gpu else 15)

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        return self._session.run([LOGITS], {PATCHES: patches})[0]

    def segment_pixels(self, pixels: np.ndarray) -> list[np.ndarray]:
        """From (y, x, 3) bytes: the mask, the scores at the planned size, and their box as top, left, bottom, right."""
        return self._session.run([MASK, SCORES, BOX], {PIXELS: pixels})
