"""The final validation of a fold: the plugin's batched prediction, then nnU-Net's own export and metrics."""

from typing import Any

import numpy as np
from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from torch import distributed

from nnunet_emf.files import atomic_write
from nnunet_emf.fold_state import summary_file
from nnunet_emf.machine import map_in_threads, usable_cores
from nnunet_emf.prediction.tiles import Tiler
from nnunet_emf.prediction.torch_backend import TorchBackend
from nnunet_emf.progress import progress_bar


def validate(trainer: Any, save_probabilities: bool) -> None:
    plans, configuration, labels = trainer.plans_manager, trainer.configuration_manager, trainer.label_manager
    summary = summary_file(trainer.fold_folder)
    summary.parent.mkdir(exist_ok=True)
    summary.unlink(missing_ok=True)
    names = trainer.do_split()[1]
    if trainer.is_ddp:
        names = names[trainer.local_rank :: distributed.get_world_size()]
    store = trainer.slice_store(trainer.dataset_class(trainer.preprocessed_dataset_folder, names))
    backend = TorchBackend([trainer.bare_network], trainer.device)
    tiler = Tiler(backend, configuration.patch_size, trainer.layout.slice_offsets, trainer.inference_allowed_mirroring_axes or ())

    def predict(name: str) -> None:
        volume, properties = store.whole_case(name)
        logits = np.stack(list(tiler.logits(volume)), axis=1)
        export_prediction_from_logits(
            logits, properties, configuration, plans, trainer.dataset_json, str(summary.parent / name),
            save_probabilities, backend.threads,
        )

    with tiler:
        list(progress_bar(map_in_threads(predict, names, threads=2), "Validating", total=len(names)))
    if trainer.is_ddp:
        distributed.barrier()
    if trainer.local_rank != 0:
        return
    with atomic_write(summary) as partial:
        metrics = compute_metrics_on_folder(
            f"{trainer.preprocessed_dataset_folder_base}/gt_segmentations",
            str(summary.parent),
            str(partial),
            plans.image_reader_writer_class(),
            trainer.dataset_json["file_ending"],
            labels.foreground_regions if labels.has_regions else labels.foreground_labels,
            labels.ignore_label,
            num_processes=min(usable_cores(), 1 + len(names) // 100),  # each takes seconds to start
        )
    for label, means in metrics["mean"].items():
        trainer.logger.log_summary(f"final_val/class_{label}_dice", means["Dice"])
    trainer.logger.log_summary("final_val/foreground_dice", metrics["foreground_mean"]["Dice"])
    trainer.print_to_log_file("Dice by class:", {str(k): round(m["Dice"], 4) for k, m in metrics["mean"].items()})
    trainer.print_to_log_file("Mean Validation Dice:", metrics["foreground_mean"]["Dice"])
