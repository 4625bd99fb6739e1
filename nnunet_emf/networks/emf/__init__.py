"""EMF-former: the paper's designs, and the small one that the planner starts from."""

from nnunet_emf.networks.emf.network import EMFConfig, EMFformer

__all__ = ["PRESETS", "EMFConfig", "EMFformer"]

PRESETS = {
    "emf-paper": EMFConfig(),
    "emf-segformer": EMFConfig(merge="overlapping", attention="reduced"),
    "emf-dsp": EMFConfig(attention="reduced"),
    "emf-vaa": EMFConfig(merge="overlapping", attention="vector"),
    "emf-vaa-smha": EMFConfig(merge="overlapping"),
    "emf-dsp-vaa": EMFConfig(attention="vector"),
    "emf-shuffle": EMFConfig(merge="shuffle"),
    "emf-swift": EMFConfig(attention="serial-additive"),
    "emf-small": EMFConfig(
        widths=(64, 128, 192),
        depths=(1, 2, 1),
        heads=(2, 4, 8),
        mlp_ratio=2,
        first_stride=2,
        stem_widths=(16, 32),
        norm="batch",
        decoder="top-down",
    ),
}
