"""Evaluation of predictions, and the report."""

REPORT_NAME = "report.html"
NSD_TOLERANCE = 2.0
PARTS_ENDING = "_parts"
"""Of the folder that holds a report's tables and figures as files."""
