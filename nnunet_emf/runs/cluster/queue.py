"""The record of a model's submitted jobs, and what SLURM says of them now."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.system.files import read_json, write_json

JOB_NAME = "nnunet-emf"


@dataclass(frozen=True)
class Job:
    id: str
    log: str
    state: str | None
    """SLURM's word, in lower case, while the job waits or runs."""

    @property
    def failed(self) -> bool:
        """submitit's last word in the log tells, on clusters without accounting too."""
        log = Path(self.log)
        return self.state is None and log.is_file() and b"Job completed successfully" not in log.read_bytes()


def jobs_folder(model: Path) -> Path:
    return model / "slurm"


def _record(model: Path) -> dict[str, dict[str, str]]:
    file = jobs_folder(model) / "jobs.json"
    return read_json(file) if file.is_file() else {}


def record_job(model: Path, step: str, job_id: str, log: Path) -> None:
    write_json(jobs_folder(model) / "jobs.json", _record(model) | {step: {"id": job_id, "log": str(log)}})


def submitted_jobs(model: Path) -> dict[str, Job]:
    """The latest job of each step."""
    record, states = _record(model), {}
    if record and shutil.which("squeue"):
        command = ["squeue", "--noheader", "--array", f"--name={JOB_NAME}", "--format=%i %T"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise UserError(f"squeue failed: {answer.stderr.strip()}")
        states = dict(line.lower().split() for line in answer.stdout.splitlines())
    return {step: Job(job["id"], job["log"], states.get(job["id"])) for step, job in record.items()}
