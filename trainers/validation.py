"""The final validation of a fold: the plugin's batched prediction, then nnU-Net's own export and metrics."""

from typing import Any

import numpy as np
import torch
from nnunetv2.evaluation.evaluate_predictions import compute_metrics, save_summary_json
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from torch import distributed

from nnunet_emf.host.fold_state import summary_file
from nnunet_emf.pipeline.tiles import Tiler
from nnunet_emf.prediction.torch_backend import TorchBackend
from nnunet_emf.system.files import atomic_write
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar


def _summarise(cases: list[dict[str, Any]]) -> dict[str, Any]:
    """nnU-Net's summary. Its own function for this starts a pool of processes, which takes longer than the metrics."""
    means = {
        label: {name: float(np.nanmean([case["metrics"][label][name] for case in cases])) for name in first}
        for label, first in cases[0]["metrics"].items()
    }
    overall = {name: float(np.mean([each[name] for each in means.values()])) for name in next(iter(means.values()))}
    for part in (*cases, means):
        recursive_fix_for_json_export(part)
    return {"metric_per_case": cases, "mean": means, "foreground_mean": overall}


def validate(trainer: Any, save_probabilities: bool) -> None:
    plans, configuration, labels = trainer.plans_manager, trainer.configuration_manager, trainer.label_manager
    summary = summary_file(trainer.fold_folder)
    summary.parent.mkdir(exist_ok=True)
    summary.unlink(missing_ok=True)
    names = trainer.do_split()[1]
    if trainer.is_ddp:
        names = names[trainer.local_rank :: distributed.get_world_size()]
    store = trainer.slice_store(trainer.dataset_class(trainer.preprocessed_dataset_folder, names))
    torch.backends.cudnn.benchmark = False  # it would try every algorithm again for each size of batch
    backend = TorchBackend([trainer.bare_network], trainer.device)
    tiler = Tiler(
        backend, configuration.patch_size, trainer.layout.slice_offsets, trainer.inference_allowed_mirroring_axes or ()
    )

    classes = labels.foreground_regions if labels.has_regions else labels.foreground_labels

    def evaluate(name: str) -> dict[str, Any]:
        volume, properties = store.whole_case(name)
        logits = np.stack(list(tiler.logits(volume)), axis=1)
        export_prediction_from_logits(
            logits,
            properties,
            configuration,
            plans,
            trainer.dataset_json,
            str(summary.parent / name),
            save_probabilities,
            backend.threads,
        )
        file = name + trainer.dataset_json["file_ending"]
        reference = f"{trainer.preprocessed_dataset_folder_base}/gt_segmentations/{file}"
        reader = plans.image_reader_writer_class()
        return compute_metrics(reference, str(summary.parent / file), reader, classes, labels.ignore_label)

    plans.image_reader_writer_class, configuration.resampling_fn_probabilities  # noqa: B018 (the search is not thread-safe)
    with tiler:
        cases = list(progress_bar(map_in_threads(evaluate, names, threads=2), "Validating", total=len(names)))
    if trainer.is_ddp:
        shares: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(shares, cases)
        cases = [case for share in shares for case in share]
    if trainer.local_rank != 0:
        return
    metrics = _summarise(cases)
    with atomic_write(summary) as partial:
        save_summary_json(metrics, str(partial))
    for label, means in metrics["mean"].items():
        trainer.logger.log_summary(f"final_val/class_{label}_dice", means["Dice"])
    trainer.logger.log_summary("final_val/foreground_dice", metrics["foreground_mean"]["Dice"])
    trainer.print_to_log_file("Dice by class:", {str(k): round(m["Dice"], 4) for k, m in metrics["mean"].items()})
    trainer.print_to_log_file("Mean Validation Dice:", metrics["foreground_mean"]["Dice"])
