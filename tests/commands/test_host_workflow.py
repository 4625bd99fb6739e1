"""nnU-Net's own commands with the plugin's trainers and planners."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder
from samples import edit_json, figure_after, load_json, save_nifti, shorten_stock_training, voxels

from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.trainers import resumable

NAME = "Dataset001_Phantom"


def dice_on_test_cases(lab, predictions):
    labels = sorted((lab.root / "phantoms/labelsTs").iterdir())
    return mean_dice((voxels(file), voxels(predictions / file.name)) for file in labels)


def checkpoint(fold):
    return torch.load(fold / "checkpoint_final.pth", weights_only=False)


def test_stock_plans_train_and_predict_through_the_installed_commands(lab, volume_model, tmp_path):
    arguments = ("-d", 1, "-c", "2d", "-tr", "EMFformerTrainer", "-f", 0, "-device", "cpu", "-npp", 1, "-nps", 1)
    lab.run_installed("nnUNetv2_predict", "-i", lab.raw / NAME / "imagesTs", "-o", tmp_path, *arguments)
    assert dice_on_test_cases(lab, tmp_path) > 0.9
    saved = load_json(volume_model / "plans.json")["configurations"]["2d"]
    assert saved["architecture"]["network_class_name"] == "nnunet_emf.networks.EMFformer"
    assert saved["emf"]["slice_offsets"] == [-2, -1, 0, 1, 2]
    assert checkpoint(volume_model / "fold_0")["optimizer_state"]["param_groups"][0]["emf_schedule"]["steps"] == 250
    assert "emf" not in load_json(lab.preprocessed / NAME / "nnUNetPlans.json")["configurations"]["2d"]


def test_the_planner_and_the_trainer_apply_one_rule(lab, volume_model):
    output = lab.run("nnUNetv2_plan_experiment", "-d", 1, "-pl", "EMFformerPlanner")
    assert "M parameters" in output
    planned = load_json(lab.preprocessed / NAME / "EMFformerPlans.json")["configurations"]["2d"]
    resolved = load_json(volume_model / "plans.json")["configurations"]["2d"]
    assert planned == resolved | {"data_identifier": "EMFformerPlans_2d"}


def test_validation_writes_nnunets_own_summary(lab, volume_model, tmp_path):
    validation = volume_model / "fold_0/validation"
    labels, summary = lab.preprocessed / NAME / "gt_segmentations", tmp_path / "summary.json"
    compute_metrics_on_folder(str(labels), str(validation), str(summary), EMFImageIO(), ".nii.gz", [1, 2], None, 1)
    assert load_json(validation / "summary.json") == load_json(summary)


def test_val_and_c_leave_a_finished_model_as_it_is(fresh, copied):
    before = checkpoint(copied / "fold_0")["network_weights"]
    shutil.rmtree(copied / "fold_0/validation")
    assert figure_after("Mean Validation Dice:", fresh.train(1, 0, "EMFformerTrainer", "--val", minutes="")) > 0.9
    fresh.train(1, 0, "EMFformerTrainer", "--c", minutes="")
    torch.testing.assert_close(checkpoint(copied / "fold_0")["network_weights"], before, rtol=0, atol=0)


def test_pretrained_weights_start_fold_all(fresh, volume_model):
    source = volume_model / "fold_0/checkpoint_final.pth"
    fresh.train(1, "all", "EMFformerTrainer", "-pretrained_weights", source, minutes=0.005)
    fold = fresh.results / NAME / volume_model.name / "fold_all"
    first = [checkpoint(each)["network_weights"]["encoder.0.conv.weight"].flatten() for each in (fold, source.parent)]
    assert torch.cosine_similarity(*first, dim=0) > 0.95
    assert len(load_json(fold / "validation/summary.json")["metric_per_case"]) == 10


def test_a_stock_model_trains_beside_ours_and_they_ensemble(lab, fresh, copied, tmp_path):
    fresh.train(1, 0, "nnUNetTrainer", "--npz", prepare=shorten_stock_training, nnUNet_n_proc_DA=0)
    stock = copied.with_name("nnUNetTrainer__nnUNetPlans__2d")
    for model in (stock, copied):
        fresh.predict(model, lab.raw / NAME / "imagesTs", tmp_path / model.name, "--save_probabilities")
    fresh.run(
        "nnUNetv2_ensemble", "-i", tmp_path / stock.name, tmp_path / copied.name, "-o", tmp_path / "both", "-np", 1
    )
    assert dice_on_test_cases(lab, tmp_path / "both") > 0.8

    images = lab.raw / NAME / "imagesTs"
    fresh.run("nnunet-emf", "predict", "-m", stock, "-i", images, "-o", tmp_path / "fast", "--probabilities")
    ours, theirs = (np.load(tmp_path / folder / "phantom_010.npz")["probabilities"] for folder in ("fast", stock.name))
    np.testing.assert_allclose(ours, theirs[..., ::-1, ::-1], atol=0.02)  # nnU-Net's are in the reader's RAS order

    fresh.run("nnunet-emf", "report", 1)
    (comparison,) = load_json(fresh.results / NAME / "report.json")["comparisons"]
    assert (comparison["first"], comparison["cases"]) == (copied.name, 2)
    assert comparison["difference"]["mean"] > 0.2


def test_a_stock_3d_model_teaches_a_student(lab, home, tmp_path):
    for source, target in ((lab.raw, home.raw), (lab.preprocessed, home.preprocessed)):
        shutil.copytree(source / NAME, target / NAME)
    home.run("nnUNetv2_preprocess", "-d", 1, "-c", "3d_fullres", "-np", 1)
    short = partial(shorten_stock_training, steps=60)
    home.run("nnUNetv2_train", 1, "3d_fullres", 0, "-device", "cpu", prepare=short, nnUNet_n_proc_DA=0)
    teacher, student = home.results / NAME / "nnUNetTrainer__nnUNetPlans__3d_fullres", tmp_path / "student.onnx"
    output = home.run("nnunet-emf", "distill", "-m", teacher, "-o", student, "--epochs", 1)
    assert "-pretrained_weights" not in output
    home.run("nnunet-emf", "predict", "-m", student, "-i", lab.raw / NAME / "imagesTs", "-o", tmp_path / "masks")
    assert dice_on_test_cases(lab, tmp_path / "masks") > 0.7


def test_zip_export_and_install(lab, volume_model, fresh, tmp_path):
    archive = tmp_path / "model.zip"
    lab.run("nnUNetv2_export_model_to_zip", "-d", 1, "-c", "2d", "-tr", "EMFformerTrainer", "-f", 0, "-o", archive)
    fresh.run("nnUNetv2_install_pretrained_model_from_zip", archive)
    fresh.predict(volume_model, lab.raw / NAME / "imagesTs", tmp_path / "out")
    assert dice_on_test_cases(lab, tmp_path / "out") > 0.9


@pytest.fixture(scope="module")
def partly_labelled(lab):
    """Data set 3: the phantoms with wrong labels under an ignore label, and nnU-Net's own reader and split."""
    raw = shutil.copytree(lab.raw / NAME, lab.raw / "Dataset003_Partial")
    (raw / "splits_final.json").unlink()
    for file in (raw / "labelsTr").iterdir():
        labels = voxels(file)
        labels[:10] = 3
        save_nifti(file, labels, np.diag([-1.5, -1.5, 3, 1]))
    edit_json(raw / "dataset.json", lambda c: (c["labels"].update(ignore=3), c.pop("overwrite_image_reader_writer")))
    lab.run("nnUNetv2_plan_and_preprocess", "-d", 3, "-c", "2d", "-pl", "PPANPlanner", "-np", 1, "-npfp", 1)
    return raw


def shorten_epochs():
    resumable.Schedule = partial(resumable.Schedule, steps_per_epoch=80)


@pytest.mark.parametrize("regions", [False, True])
def test_ignore_and_region_labels(lab, fresh, partly_labelled, regions, tmp_path):
    labels = {"background": 0, "organ": [1, 2] if regions else 1, "core": 2, "ignore": 3}
    description = lab.preprocessed / partly_labelled.name / "dataset.json"
    edit_json(description, lambda content: content.update(labels=labels, regions_class_order=[1, 2]))
    fresh.train(3, 1, "PPANTrainer", "-p", "PPANPlans", minutes="", nnUNet_emf_epochs=1, prepare=shorten_epochs)
    model = fresh.results / partly_labelled.name / "PPANTrainer__PPANPlans__2d"
    summary = load_json(model / "fold_1/validation/summary.json")
    assert list(summary["mean"]) == ["(1, 2)" if regions else "1", "2"]

    fresh.predict(model, partly_labelled / "imagesTs", tmp_path / "stock", "-f", 1)
    fresh.run("nnunet-emf", "predict", "-m", model, "-i", partly_labelled / "imagesTs", "-o", tmp_path / "fast")
    assert dice_on_test_cases(lab, tmp_path / "stock") > 0.6
    assert (
        mean_dice(
            (voxels(file), voxels(tmp_path / "stock" / file.name)) for file in (tmp_path / "fast").glob("*.nii.gz")
        )
        > 0.995
    )
    fresh.run("nnunet-emf", "report", 3)
    overall = load_json(model.parent / "report.json")["models"][0]["overall"]
    assert overall["mean"]["dice"]["mean"] == pytest.approx(summary["foreground_mean"]["Dice"])


def test_a_3d_configuration_is_refused_with_the_command_to_use(fresh):
    output = fresh.run("nnUNetv2_train", 1, "3d_fullres", 0, "-tr", "PPANTrainer", "-device", "cpu", status=1)
    assert f"Use: nnUNetv2_train {NAME} 2d 0 -tr PPANTrainer" in output
    assert "Traceback" not in output
    assert not fresh.results.exists()


def test_a_missing_gpu_is_said_plainly(lab, fresh, volume_model, tmp_path):
    hidden = {"status": 1, "CUDA_VISIBLE_DEVICES": ""}
    predict = (
        "-i",
        lab.raw / NAME / "imagesTs",
        "-o",
        tmp_path,
        "-d",
        1,
        "-c",
        "2d",
        "-tr",
        "EMFformerTrainer",
        "-f",
        0,
    )
    for output in (
        fresh.run("nnUNetv2_train", 1, "2d", 0, "-tr", "PPANTrainer", **hidden),
        lab.run("nnUNetv2_predict", *predict, **hidden),
    ):
        assert "Add `-device cpu`" in output
        assert "Traceback" not in output


def test_a_bad_length_is_refused(fresh):
    assert "nnUNet_emf_minutes must be a positive number, not '3,5'" in fresh.train(
        1, 0, "PPANTrainer", minutes="3,5", status=1
    )
