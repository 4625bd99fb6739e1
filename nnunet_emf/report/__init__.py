"""Evaluation of predictions, and the report."""

REPORT_NAME = "report.html"
NSD_TOLERANCE = 2.0
