"""Writing a graph with its spec and its checksum."""

from pathlib import Path

import onnx

from nnunet_emf.export.seal import BLANK_SEAL, SEAL_KEY, seal
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.prediction.onnx_backend import METADATA_KEY


def save_export(model: onnx.ModelProto, spec: ModelSpec, path: Path) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: spec.to_json(), SEAL_KEY: BLANK_SEAL})
    onnx.checker.check_model(model)
    path.write_bytes(seal(model.SerializeToString()))
