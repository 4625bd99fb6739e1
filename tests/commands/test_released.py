"""What format 1 stored still opens. The archive was made by released/make.py with commit f96ce4e."""

import re
import shutil

import numpy as np
import pytest
import torch
from samples import Home, load_json, save_nifti, voxels

from nnunet_emf import Predictor
from nnunet_emf.errors import UserError
from nnunet_emf.measures.agreement import mean_dice

VOLUME_MODEL = "Dataset001_Blobs/EMFformerTrainer__EMFformerPlans__2d"
MODELS = {
    "volume_folder": f"nnUNet_results/{VOLUME_MODEL}",
    "volume_export": "volume.onnx",
    "photo_folder": "nnUNet_results/Dataset002_Tongue",
    "photo_export": "photo.onnx",
}


@pytest.fixture
def stored(released, tmp_path):
    return Home(shutil.copytree(released, tmp_path / "copy"))


@pytest.mark.parametrize("model", MODELS)
def test_models_predict_as_they_did(stored, model):
    scan = stored.root / ("scans/volume.nii.gz" if "volume" in model else "scans/photo.png")
    shares = Predictor(stored.root / MODELS[model]).predict(scan, probabilities=True).probabilities
    expected = np.load(stored.root / f"expected/{model}.npy")
    # Photographs were normalised after shrinking, unlike in training.
    np.testing.assert_allclose(shares, expected, atol=1e-3 if "volume" in model else 0.1)
    assert np.mean(shares.argmax(0) == expected.argmax(0)) > 0.999


@pytest.mark.parametrize("model", ["volume_folder", "volume_export"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_thick_slices_are_segmented_in_the_models_plane(stored, model, axis):
    every_second = tuple(slice(None, None, 1 + (each == axis)) for each in range(3))
    image, truth = (voxels(stored.root / f"scans/{name}.nii.gz")[every_second] for name in ("volume", "volume_labels"))
    save_nifti(stored.root / "thick.nii", image, np.diag([*(1.0 + (each == axis) for each in range(3)), 1]))
    assert (
        mean_dice([(Predictor(stored.root / MODELS[model]).predict(stored.root / "thick.nii").labels.T, truth)]) > 0.9
    )


@pytest.mark.parametrize("model", ["volume_folder", "volume_export"])
def test_a_wrong_unit_is_refused(stored, model):
    with pytest.raises(UserError, match="training scans measure about"):
        Predictor(stored.root / MODELS[model]).predict(voxels(stored.root / "scans/volume.nii.gz"), (1000,) * 3)


def test_nnunetv2_predict_runs_a_released_model(stored):
    save_nifti(stored.root / "in/a_0000.nii.gz", voxels(stored.root / "scans/volume.nii.gz"), np.eye(4))
    stored.predict(stored.results / VOLUME_MODEL, stored.root / "in", stored.root / "out")
    expected = np.load(stored.root / "expected/volume_folder.npy").argmax(0).T
    assert mean_dice([(voxels(stored.root / "out/a.nii.gz"), expected)]) > 0.999


@pytest.mark.parametrize("planned_again", [False, True])
def test_an_unfinished_fold_resumes(stored, planned_again):
    fold = stored.results / VOLUME_MODEL / "fold_1"
    if planned_again:
        stored.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "2d", "-pl", "EMFformerPlanner", "-np", 1)
    before = torch.load(fold / "checkpoint_latest.pth", weights_only=False)
    stored.train(1, 1, "EMFformerTrainer", "-p", "EMFformerPlans", "--c", minutes="")
    after = torch.load(fold / "checkpoint_final.pth", weights_only=False)
    assert after["optimizer_state"]["state"][0]["step"] == 500
    assert after["logging"]["train_losses"][0] == before["logging"]["train_losses"][0]
    assert load_json(fold / "validation/summary.json")["foreground_mean"]["Dice"] > 0.95


def test_a_converted_set_trains_a_new_model(stored):
    stored.run("nnunet-emf", "run", 2, "--net", "emf", "--size", "tiny", "--folds", 0, "--minutes", 0.01)
    assert (stored.results / "Dataset002_Tongue/EMFformerTrainer__EMFformerPlans_tiny__2d/fold_0/validation").is_dir()


def test_a_model_is_not_fine_tuned_on_scans_in_another_unit(stored):
    for file in stored.raw.glob("Dataset001_Blobs/imagesTr/*"):
        save_nifti(file, voxels(file).copy(), np.diag([1000.0, 1000, 1000, 1]))
    output = stored.run("nnunet-emf", "run", 1, "--from", stored.results / VOLUME_MODEL, status=1)
    assert "training scans measure about" in output


def test_a_released_model_is_fine_tuned(stored):
    output = stored.run(
        "nnunet-emf", "run", 1, "--from", stored.results / VOLUME_MODEL, "--folds", 0, "--minutes", 0.005
    )
    before, after = re.search(r"Dice before fine-tuning: (\S+); after: (\S+)\.", output).groups()
    assert float(before) > 0.9 and float(after) > 0.9
