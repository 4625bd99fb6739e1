"""The networks. They need torch alone, which loads only when one of them is named."""

from nnunet_emf.networks.registry import FAMILIES


def __getattr__(name: str) -> type:
    """Saved plans name a network as nnunet_emf.networks.NAME."""
    for family in FAMILIES.values():
        if family.network == name:
            return family.network_class
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
