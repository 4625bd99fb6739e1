"""The public names of each network's parts."""

from typing import NamedTuple


class Family(NamedTuple):
    network: str
    trainer: str
    planner: str
    plans: str


FAMILIES = {
    family: Family(network, f"{network}Trainer", f"{network}Planner", f"{network}Plans")
    for family, network in {"emf": "EMFformer", "ppan": "PPAN"}.items()
}
MINUTES_VARIABLE, EPOCHS_VARIABLE = "nnUNet_emf_minutes", "nnUNet_emf_epochs"
SIZE_VARIABLE, SIZES = "nnUNet_emf_size", ("tiny", "small", "large", "paper")
PRESET_VARIABLE, DICE_LOSS_VARIABLE = "nnUNet_emf_preset", "nnUNet_emf_dice_loss"
REPORT_NAME = "report.html"
NSD_TOLERANCE = 2.0
