"""A table of every fold of a data set's models."""

from datetime import timedelta
from pathlib import Path

from nnunet_emf.host import folders
from nnunet_emf.host.fold_state import FINAL, PROGRESS_NAME, checkpoints, is_finished, is_running, summary_file
from nnunet_emf.host.record import model_changes, outdated_message, version_changes
from nnunet_emf.runs.cluster.queue import Job, submitted_jobs
from nnunet_emf.system.files import read_json


def _row(fold: Path, job: Job | None) -> tuple[str, str, str, str]:
    if is_finished(fold):
        return "finished", "100%", f"{read_json(summary_file(fold))['foreground_mean']['Dice']:.4f}", ""
    if is_running(fold):
        state = "validating" if (fold / FINAL).is_file() else "running"
    else:
        state = (job and (job.state or (job.failed and "failed"))) or (
            "stopped" if checkpoints(fold) else "not started"
        )
    if not (fold / PROGRESS_NAME).is_file():
        return state, "", "", ""
    progress = read_json(fold / PROGRESS_NAME)
    dice = "" if progress["pseudo_dice"] is None else f"~{progress['pseudo_dice']:.4f}"
    return state, f"{progress['progress']:.0%}", dice, str(timedelta(seconds=round(progress["seconds_left"])))


def status_table(dataset: str) -> str:
    """A Dice with ~ is the latest on validation patches; one without is the final validation's."""
    lines = []
    for model in sorted(folders.results(dataset).glob("*__*__*")):
        jobs = submitted_jobs(model)
        names = sorted(
            {*(fold.name for fold in model.glob("fold_*")), *(step for step in jobs if step.startswith("fold_"))}
        )
        rows = [("fold", "state", "progress", "Dice", "time left")]
        changes = model_changes(model)
        for name in names:
            cells = ("outdated", "", "", "") if changes else _row(model / name, jobs.get(name))
            rows.append((name.removeprefix("fold_"), *cells))
        lines += [model.name, *("  {:<6}{:<13}{:<10}{:<9}{}".format(*row).rstrip() for row in rows)]
        if changes:
            lines.append(outdated_message(model, changes))
        lines += [f"  {change}" for change in version_changes(model)]
        for step, job in jobs.items():
            if job.failed and not is_finished(model / step):
                lines.append(f"  {step} failed: see {job.log}")
            elif job.state and step not in names:
                lines.append(f"  {step} is {job.state}")
    return "\n".join(lines) or f"{dataset} has no models yet."
