"""Keeping a results folder whole while folds start, run and die beside each other."""

import json
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from nnunet_emf.errors import UserError
from nnunet_emf.host.contents import json_digest
from nnunet_emf.host.fold_state import LOCK_NAME, checkpoints, is_running
from nnunet_emf.host.plans import Json
from nnunet_emf.system.files import read_json, write_json


def claim_fold(fold: Path) -> FileLock:
    """The system drops this lock with its process, so a killed job blocks nobody."""
    lock = FileLock(fold / LOCK_NAME, thread_local=False)
    try:
        lock.acquire(timeout=2)  # `nnunet-emf status` holds it for an instant
    except Timeout:
        raise UserError(f"Another job is working on {fold}. Wait for it, or stop it first.") from None
    for leftover in fold.rglob(".partial-*"):
        leftover.unlink()
    return lock


def settle_plans(fold: Path, given: Json, dataset_json: Json, resolve: Callable[[], Json]) -> Json:
    """The plans that all folds of this model share. The first fold resolves and saves them; the others read them."""
    model = fold.parent
    sources = [given["configurations"], dataset_json["labels"], dataset_json.get("channel_names")]
    digest = json_digest(sources)
    with FileLock(model / LOCK_NAME):
        others = [other for other in sorted(model.glob("fold_*")) if other != fold]
        in_use = [other.name for other in others if checkpoints(other) or is_running(other)]
        if (model / "plans.json").is_file() and (checkpoints(fold) or in_use):
            saved: Json = read_json(model / "plans.json")
            if checkpoints(fold) or saved.get("emf_source_digest") == digest:
                return saved
            raise UserError(
                f"The plans or labels have changed since {', '.join(in_use)} of {model} began, and folds that differ "
                "cannot share a model. Move that folder away, or give the new plans another name."
            )
        plans = json.loads(json.dumps(resolve())) | {"emf_source_digest": digest}
        write_json(model / "dataset.json", dataset_json)
        write_json(model / "plans.json", plans)
        return plans
