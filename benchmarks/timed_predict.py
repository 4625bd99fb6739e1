"""`nnunet-emf predict`, which then prints its seconds, its CPU seconds, those spent on measuring, and its peak MB.

Measuring is all that is added to masks: its imports, confidence, figures, flags and the table. It is timed within the
run, since two whole runs differ by more than it takes.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

STARTED = time.perf_counter()
SPENT: list[float] = []


def timed(function: Callable[..., object]) -> Callable[..., object]:
    def wrapper(*arguments: object) -> object:
        start = time.thread_time()
        result = function(*arguments)
        SPENT.append(time.thread_time() - start)
        return result

    return wrapper


def main() -> None:
    for name in ("images.formats", "pipeline.spec", "system.ledger"):  # Masks alone need these too.
        import_module(f"nnunet_emf.{name}")
    for name in ("measures.confidence", "measures.flags", "prediction.overview"):
        timed(import_module)(f"nnunet_emf.{name}")
    from nnunet_emf import cli
    from nnunet_emf.prediction import batch, predictor

    parts = {
        predictor.ConfidenceMeter: ("__init__", "add", "confidence"),
        predictor: ("measure_structures", "prediction_flags"),
        predictor.Findings: ("to_json",),
        batch: ("update_overview", "case_name"),
    }
    for owner, names in parts.items():
        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))
    cli.main(["predict", *sys.argv[1:]])
    kilobytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(json.dumps([time.perf_counter() - STARTED, time.process_time(), sum(SPENT), kilobytes / 1024]))


if __name__ == "__main__":
    main()
