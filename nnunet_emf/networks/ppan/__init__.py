"""PPAN: the paper's designs, and the small one that the planner starts from."""

from nnunet_emf.networks.ppan.network import PPAN, PPANConfig

__all__ = ["PPAN", "PRESETS", "PPANConfig"]

PRESETS = {
    "ppan-v1": PPANConfig(top_kernels=(2, 3, 5)),
    "ppan-v2": PPANConfig(top_kernels=(3, 3, 3)),
    "ppan-v3": PPANConfig(top_kernels=(2, 3, 5), feature_steps=2),
    "ppan-v4": PPANConfig(),
    "ppan-v5": PPANConfig(bottom_kernels=(2, 3, 3, 5)),
    "ppan-v6": PPANConfig(bottom_kernels=()),
    "ppan-v7": PPANConfig(top_kernels=(2, 3, 5), bottom_kernels=()),
    "ppan-v8": PPANConfig(bottom_kernels=(), coarse_layers=0),
    "ppan-v9": PPANConfig(bottom_kernels=(), coarse_layers=0, final_layers=1),
    "ppan-small": PPANConfig(
        widths=(16, 32, 64, 96, 128),
        first_stride=2,
        identity_layers=1,
        bottom_width=192,
        final_layers=1,
        dense_input=True,
        hint_channels=12,
    ),
}
