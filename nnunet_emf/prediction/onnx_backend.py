"""Running an exported model with ONNX Runtime."""

import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.export.seal import check_seal
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.system.machine import usable_cores

METADATA_KEY = "nnunet_emf"
PATCHES, LOGITS = "patches", "logits"
PIXELS, MASK, SCORES, BOX = "pixels", "mask", "scores", "box"

_GPU = "CUDAExecutionProvider"
_NO_CUDA = (
    "ONNX Runtime could not start CUDA. Check the driver with nvidia-smi, and install its libraries with "
    '`pip install "onnxruntime-gpu[cuda,cudnn]"`.'
)
_MAX_WORKERS = 16
_NO_PICTURE = np.zeros((1, 1, 3), np.uint8)


def import_runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxBackend:
    """On the CPU each core runs batches of its own: threads within layers this small mostly wait for each other."""

    def __init__(self, model: Path, device: str | None = None):
        runtime = import_runtime()
        on_gpu = device in (None, "cuda") and _GPU in runtime.get_available_providers()
        if device not in (None, "cpu") and not on_gpu:
            raise UserError("An export runs on a GPU through the onnxruntime-gpu package only. Use --device cpu.")
        if on_gpu:
            runtime.preload_dlls()  # finds CUDA's libraries where pip put them
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        content = model.read_bytes()
        is_sealed = check_seal(content, model)
        try:
            # From bytes, so that the file cannot name other files to read as its weights.
            providers = [_GPU] * on_gpu + ["CPUExecutionProvider"]
            self._session = runtime.InferenceSession(content, options, providers=providers)
            self.spec = ModelSpec.from_json(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        except UserError:
            raise
        except Exception as error:  # the runtime's errors share no base class
            raise UserError(f"{model}: is damaged, or is not a model from `nnunet-emf export` ({error})") from error
        if on_gpu and _GPU not in self._session.get_providers():  # the runtime falls back by itself
            on_gpu = False
            if device is not None:
                raise UserError(f"{_NO_CUDA} Or use --device cpu.")
            print(f"Running on the processor. {_NO_CUDA}", file=sys.stderr)
        if self.spec.format > 1 and not is_sealed:
            raise UserError(f"{model}: is damaged: its checksum is missing. Copy or export it again.")
        self.takes_pixels = self._session.get_inputs()[0].name == PIXELS
        self.workers = 1 if on_gpu else min(usable_cores(), _MAX_WORKERS)
        self.batch_pixels = 1 << (22 if on_gpu else 15)

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        inputs = {PATCHES: patches, PIXELS: _NO_PICTURE} if self.takes_pixels else {PATCHES: patches}
        return self._session.run([LOGITS], inputs)[0]

    def logits_through_pixels(self, image: np.ndarray) -> np.ndarray:
        """For a photograph's export of format 1, which takes bytes alone: from its prepared (3, y, x) to logits.

        The graph normalises, crops black borders and scales to its long side. None of these changes what it gets here.
        """
        low, high = image.min((1, 2), keepdims=True), image.max((1, 2), keepdims=True)
        levels = 1 + (image - low) * (254 / np.maximum(high - low, 1e-8))
        side = round(1 / self.spec.spacing[0])
        pixels = np.zeros((side, side, 3), np.uint8)
        pixels[: image.shape[1], : image.shape[2]] = levels.round().transpose(1, 2, 0)
        (scores,) = self._session.run([SCORES], {PIXELS: pixels})
        return scores if self.spec.regions_class_order else np.concatenate([np.zeros_like(scores[:1]), scores])
