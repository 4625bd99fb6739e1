"""EMF-former and PPAN for nnU-Net v2.

Every Python start imports this file (see host/discovery.py), so it imports nothing until a name is used.
"""

_HOMES = {"create_network": "nnunet_emf.networks.building", "Predictor": "nnunet_emf.prediction.predictor"}


def __getattr__(name: str):  # type: ignore[no-untyped-def]  # noqa: ANN202 (typing.Any would slow every start)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
