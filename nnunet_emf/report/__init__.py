"""Evaluation of predictions, and the report."""
