"""A run as a chain of SLURM jobs, through submitit."""

import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import submitit
from filelock import FileLock

from nnunet_emf.errors import UserError, listing
from nnunet_emf.host.fold_state import LOCK_NAME
from nnunet_emf.runs.cluster.queue import JOB_NAME, jobs_folder, record_job, submitted_jobs
from nnunet_emf.runs.cluster.tasks import Task, predict_shard
from nnunet_emf.runs.run import Run
from nnunet_emf.runs.start import start

_MAX_REQUEUES = 100
_WARNING_SECONDS = 90


@dataclass(frozen=True)
class Resources:
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int
    partition: str | None = None
    account: str | None = None

    def parameters(self) -> dict[str, str | int]:
        for name in (self.partition, self.account):
            if name is not None and not re.fullmatch(r"[\w.,@+-]+", name):
                raise UserError(f"{name!r} is not the name of a partition or an account.")
        if self.minutes < 3:
            raise UserError(f"--time must be 3 minutes or more: a job stops {_WARNING_SECONDS} s before its limit.")
        given: dict[str, str | int | None] = {
            "job_name": JOB_NAME,
            "partition": self.partition,
            "account": self.account,
            "time": self.minutes,
            "gpus_per_node": self.gpus,
            "cpus_per_task": self.cpus,
            "mem": f"{self.memory_gb}G",
        }
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True)
class Prediction:
    source: Path
    output: Path
    shards: int


def _stages(
    run: Run, resources: Resources, prediction: Prediction | None, restart: bool = False
) -> list[tuple[list[Task], Resources]]:
    """What is missing, in order. The tasks of a stage run side by side."""
    folds, no_gpu = run.folds if restart else run.missing_folds(), replace(resources, gpus=0)
    stages = [
        ([Task("preprocessing", run.prepare)] if folds and not run.preparation.is_complete() else [], no_gpu),
        ([Task(f"fold_{fold}", partial(run.train, fold)) for fold in folds], resources),
        ([Task("report", run.conclude)] if folds or not run.is_concluded() else [], no_gpu),
    ]
    if prediction:
        shard = partial(predict_shard, run.model, list(run.folds), prediction.source, prediction.output)
        count = prediction.shards
        tasks = [
            Task(f"prediction to {prediction.output}, {n + 1}/{count}", partial(shard, (n, count)))
            for n in range(count)
        ]
        stages.append((tasks, replace(resources, gpus=min(resources.gpus, 1))))
    return [stage for stage in stages if stage[0]]


def _send(run: Run, tasks: list[Task], parameters: dict[str, str | int], after: list[str]) -> list[submitit.Job[None]]:
    executor = submitit.SlurmExecutor(jobs_folder(run.model), max_num_timeout=_MAX_REQUEUES)
    executor.update_parameters(
        **parameters,
        dependency="afterok:" + ":".join(after) if after else None,
        signal_delay_s=_WARNING_SECONDS,
        stderr_to_stdout=True,
        # Some versions of srun do not inherit the cores; and without the flag, jobs wait for ever on a failed step.
        srun_args=[f"--cpus-per-task={parameters['cpus_per_task']}"],
        additional_parameters={"requeue": True, "kill_on_invalid_dep": "yes"},
    )
    try:
        return executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"SLURM refused the job: {error}") from error


def submit(run: Run, resources: Resources, prediction: Prediction | None, restart: bool, dry_run: bool) -> None:
    resources.parameters()
    if re.search(r"[%\\\n]", str(run.model)):
        raise UserError(f"SLURM cannot write logs below {run.model}: it takes % and \\ as patterns.")
    if not dry_run and not shutil.which("sbatch"):
        raise UserError("sbatch is not on the PATH. Submit from a SLURM login node, or use `nnunet-emf run`.")
    run = start(run, restart, dry_run)
    if dry_run:
        for tasks, needs in _stages(run, resources, prediction, restart):
            flags = " ".join(f"--{name.replace('_', '-')}={value}" for name, value in needs.parameters().items())
            print(listing(f"sbatch {flags}", (task.step for task in tasks)))
        print(f"Nothing was sent. Each step would wait on the one before, for {run}")
        return
    jobs_folder(run.model).mkdir(parents=True, exist_ok=True)
    with FileLock(jobs_folder(run.model) / LOCK_NAME):
        known, after = submitted_jobs(run.model), list[str]()
        stages = _stages(run, resources, prediction)
        for tasks, needs in stages:
            active = {task.step: job for task in tasks if (job := known.get(task.step)) and job.state}
            fresh = [task for task in tasks if task.step not in active]
            sent = _send(run, fresh, needs.parameters(), after) if fresh else []
            for step, job in active.items():
                print(f"{step}: job {job.id} is {job.state} already")
            for task, new in zip(fresh, sent, strict=True):
                record_job(run.model, task.step, new.job_id, new.paths.stdout)
                print(f"{task.step}: job {new.job_id}, log {new.paths.stdout}")
            after = [*(job.id for job in active.values()), *(new.job_id for new in sent)]
    print(f"Follow it with: nnunet-emf status {run.dataset}" if stages else "Everything is finished already.")
