"""What differs from nnUNetTrainer."""
