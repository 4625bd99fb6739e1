"""How long `run` spends on finding that 1,000 cases have not changed."""

import os
import tempfile
import time
from pathlib import Path

from nnunet_emf.host import folders
from nnunet_emf.host.contents import REFERENCES, raw_contents
from nnunet_emf.host.record import Record, model_changes, write_record
from nnunet_emf.host.stamps import changes_since_preprocessing, write_stamp
from nnunet_emf.system.files import write_json

NAME, CASES, IMAGE_BYTES = "Dataset001_Many", 1000, 200_000
# A run of one fold checks the model in start, prepare, the trainer (twice), conclude and the report.
MODEL_CHECKS, PREPROCESSING_CHECKS = 6, 3


def write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def check(model: Path, cases: Path) -> float:
    began = time.perf_counter()
    changes = [model_changes(model) for _ in range(MODEL_CHECKS)]
    changes += [changes_since_preprocessing(NAME, cases) for _ in range(PREPROCESSING_CHECKS)]
    assert not any(changes), changes
    return time.perf_counter() - began


def main(work: Path) -> None:
    os.environ.update({variable: str(work / variable) for variable in folders.VARIABLES})
    raw, cases = folders.raw(NAME), folders.preprocessed(NAME) / "Plans_2d"
    model = folders.results(NAME) / "Trainer__Plans__2d"
    for number in range(CASES):
        label = os.urandom(IMAGE_BYTES // 20)
        write(raw / f"imagesTr/{number}_0000.nii.gz", os.urandom(IMAGE_BYTES))
        write(raw / f"labelsTr/{number}.nii.gz", label)
        write(cases.with_name(REFERENCES) / f"{number}.nii.gz", label)
    write(model / "fold_0/checkpoint_final.pth", b"")
    cases.mkdir()
    for folder in (raw, model):
        write_json(folder / "dataset.json", {"file_ending": ".nii.gz"})
    write_json(model / "plans.json", {"plans_name": "Plans"})
    contents = raw_contents(NAME)
    write_stamp(cases, contents)
    write_record(model / "fold_0", Record(contents))
    time.sleep(3)  # files that were written a moment ago are always read
    print(f"All checks of one run, reading every file as after a copy: {check(model, cases):.2f} s")
    print(f"All checks of one run, afterwards: {check(model, cases):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
