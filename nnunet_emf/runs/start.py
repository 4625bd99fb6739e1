"""Before a run: is its model still current, and which folds and length does it have?"""

from dataclasses import replace
from pathlib import Path

from nnunet_emf.dataset_conversion.raw_set import read_case_details
from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device
from nnunet_emf.host.contents import case_files
from nnunet_emf.host.fold_state import is_running
from nnunet_emf.host.record import begun_folds, refuse_if_outdated, version_changes
from nnunet_emf.host.splits import FOLDS, cases_of, check_fold_exists, current_splits, distinct_folds, splits_for
from nnunet_emf.report import PARTS_ENDING, REPORT_NAME
from nnunet_emf.runs.cluster.queue import submitted_jobs
from nnunet_emf.runs.length import fitted_epochs, forecast, longest_length
from nnunet_emf.runs.run import Run
from nnunet_emf.trainers.schedule import asked_length


def _patients(dataset: str) -> dict[str, str]:
    """Of each training case, if the set was converted here."""
    details = read_case_details(folders.raw(dataset))
    return {name: str(case.get("patient", name)) for name, case in details.items() if not case.get("test")}


def _deal_changed_cases(dataset: str) -> None:
    """Cases that were put into a converted set by hand would be in no fold."""
    known, present = _patients(dataset), case_files(dataset)
    dealt = cases_of(current_splits(dataset) or [])
    if known and present and known.keys() != present.keys() != dealt:
        from nnunet_emf.dataset_conversion.writer import give_folds

        print(f"The cases of {dataset} have changed, so its patients are dealt into folds again.")
        print(give_folds(dataset, overwrite=True, group=None).rpartition("\nNext:")[0])


def _with_folds(run: Run) -> Run:
    """Without a wish, those of the first five that differ."""
    if list(run.folds) == ["all"]:
        return run
    splits, cases = current_splits(run.dataset), case_files(run.dataset)
    patients = set(_patients(run.dataset).values()) or set(cases)
    if not splits and len(patients) == 1:
        if run.folds:
            raise UserError(f"{run.dataset} has one patient, so none can be held out. Train with --folds all.")
        print(f"{run.dataset} has one patient, so none can be held out. Fold `all` trains on every case.")
        return replace(run, folds=["all"])
    if cases:
        splits = splits_for(run.dataset, cases)
    if not splits:
        return replace(run, folds=run.folds or [str(fold) for fold in range(FOLDS)])
    for fold in run.folds:
        check_fold_exists(fold, splits)
    return replace(run, folds=run.folds or distinct_folds(splits[:FOLDS]))


def _with_length(run: Run) -> Run:
    """Without a wish, the model keeps its length, in the folds that have yet to begin too."""
    minutes, epochs = (run.minutes, run.epochs) if run.minutes or run.epochs else asked_length()
    if not minutes and not epochs and (kept := longest_length(run.model)):
        ((unit, count),) = kept.items()
        print(f"This model keeps its length, --{unit} {count:g}. Give a greater one to train on.")
        minutes, epochs = (count, None) if unit == "minutes" else (None, int(count))
    return replace(run, minutes=minutes, epochs=epochs)


def _refuse_if_busy(model: Path) -> None:
    if any(map(is_running, model.glob("fold_*"))) or any(job.state for job in submitted_jobs(model).values()):
        raise UserError(f"A job is working on {model}, or waits to. Stop it before you restart.")


def _move_aside(model: Path) -> None:
    """The report goes along, as it describes that model."""
    earlier = folders.new_earlier_folder(model.parent)
    stem = Path(REPORT_NAME).stem
    report = [model.with_name(stem + ending) for ending in (".html", ".csv", ".json", PARTS_ENDING)]
    for path in (*filter(Path.exists, report), model):
        path.rename(earlier / path.name)
    print(f"Moved the old model to {earlier / model.name}")


def start(run: Run, restart: bool, dry_run: bool = False) -> Run:
    """The run with its folds and length filled in. The options are checked before a model is moved."""
    if restart:
        _refuse_if_busy(run.model)
    else:
        refuse_if_outdated(run.model)
        for change in version_changes(run.model):
            print(f"Note: this model was {change}.")
    if not dry_run and (restart or not begun_folds(run.model)):
        _deal_changed_cases(run.dataset)
    run = _with_folds(run)
    if run.source:
        run.source.check_fits(run.dataset)
    if not dry_run and (restart or not run.preparation.is_complete()):
        run.preparation.fetch_weights()
    if restart and begun_folds(run.model) and not dry_run:
        _move_aside(run.model)
    return _with_length(run)


def run_here(run: Run) -> None:
    if missing := run.missing_folds():
        folds = [run.model / f"fold_{fold}" for fold in missing]
        device = run.device or default_device()
        epochs = None if run.minutes else run.epochs or fitted_epochs(run.dataset, device)
        print(forecast(folds, run.minutes, epochs, device, run.gpus), flush=True)
        run.prepare()
    for fold in run.folds:
        run.train(fold, later_folds=sum(other > fold for other in missing))
    run.conclude()
