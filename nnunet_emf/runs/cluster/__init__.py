"""Runs and predictions as SLURM jobs."""
