"""Figures that are read from masks."""
