"""Fast prediction. Only torch_backend.py, results.py and export.py need torch."""
