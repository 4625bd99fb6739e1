"""Whole jobs: a run, its status, distilling, the demo and cluster jobs."""
