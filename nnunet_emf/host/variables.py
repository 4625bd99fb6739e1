"""nnU-Net's commands take no options for a plugin, so its settings travel as environment variables."""

MINUTES_VARIABLE = "nnUNet_emf_minutes"
EPOCHS_VARIABLE = "nnUNet_emf_epochs"
SIZE_VARIABLE = "nnUNet_emf_size"
PRETRAINED_VARIABLE = "nnUNet_emf_pretrained"
PRESET_VARIABLE = "nnUNet_emf_preset"
DICE_LOSS_VARIABLE = "nnUNet_emf_dice_loss"

SIZES = ("tiny", "small", "large", "paper")
