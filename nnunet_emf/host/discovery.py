"""Lets nnU-Net find the plugin's classes by name.

nnU-Net searches only its own folder, through one function. nnunet_emf.pth calls `install` at every Python start; when
nnU-Net imports that function, it is wrapped with the table below. Only `sys` is imported until then.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

_HOST_FINDER = "nnunetv2.utilities.find_class_by_name"


def homes() -> dict[str, str]:
    """The module of each name. Saved plans and checkpoints hold these names, so none is ever renamed or dropped."""
    from nnunet_emf.networks.registry import FAMILIES

    return {
        **{family.trainer: "nnunet_emf.trainers.trainers" for family in FAMILIES.values()},
        **{family.planner: "nnunet_emf.planners.planners" for family in FAMILIES.values()},
        "EMFformerPaperTrainer": "nnunet_emf.trainers.paper",
        "PPANPaperTrainer": "nnunet_emf.trainers.paper",
        "EMFformerPaperPlanner": "nnunet_emf.planners.paper",
        "PPANPaperPlanner": "nnunet_emf.planners.paper",
        "EMFSignedByteNormalization": "nnunet_emf.host.preprocessor",
        "EMFImageIO": "nnunet_emf.host.reader",
        "EMFPreprocessor": "nnunet_emf.host.preprocessor",
        "emf_resample_slices": "nnunet_emf.host.way_back",
        "EMFLabelManager": "nnunet_emf.host.way_back",
    }


def _wrap(module: Any) -> None:
    from functools import wraps
    from importlib import import_module

    host_search = module.recursive_find_python_class
    modules = homes()

    @wraps(host_search)
    def search(folder: str, class_name: str, *args: Any, **kwargs: Any) -> Any:
        if class_name in modules:
            return getattr(import_module(modules[class_name]), class_name)
        return host_search(folder, class_name, *args, **kwargs)

    module.recursive_find_python_class = search
    # The launcher of several ranks loads no trainer, so this is the plugin's only turn in it.
    words = {word for argument in sys.argv[1:] for word in argument.split("=")}
    if "-num_gpus" in words and not words.isdisjoint(modules):
        import_module("nnunet_emf.host.launcher").wait_for_ranks_on_signals()


class _Hook:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != _HOST_FINDER:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_wrap(module: Any) -> None:
                execute(module)
                _wrap(module)

            loader.exec_module = execute_and_wrap
        return spec


def install() -> None:
    if _Hook not in sys.meta_path:
        sys.meta_path.insert(0, _Hook)
