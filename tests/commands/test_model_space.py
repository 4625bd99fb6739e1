"""What a model keeps of its training set, through the real commands: plane, label values, pretrained levels."""

import shutil

import numpy as np
import pytest
import studies
import timm
import torch
from nnunetv2.evaluation.evaluate_predictions import compute_metrics
from samples import Home, load_json, save_nifti, voxels

from nnunet_emf import Predictor
from nnunet_emf.errors import UserError
from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.measures.agreement import mean_dice

VALUES = [0, 7, 300]


def twins(seed, shape=(16, 24, 28)):
    """Two equal balls, left and right, on a ground that gets brighter towards the left one."""
    rng, grid = np.random.default_rng(seed), np.moveaxis(np.indices(shape), 0, -1)
    labels = np.zeros(shape, np.uint8)
    for label, across in enumerate((0.27, 0.73), 1):
        centre = rng.normal((0.5, 0.5, across), 0.025) * shape
        labels[np.linalg.norm(grid - centre, axis=-1) < 5] = label
    return (50 + 2 * grid[..., 2] + 80 * (labels > 0) + rng.normal(0, 3, shape)).astype(np.float32), labels


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("twins"))
    entries = {"label_values": VALUES, "overwrite_image_reader_writer": "EMFImageIO"}
    study = studies.Study(home, ["MRI"], ".nii.gz", **entries)
    for number in range(studies.CASES):
        image, labels = twins(number)
        study.add_volume(number, [image], labels, np.eye(4))
    study.plan("PPANPlanner")
    home.train(1, "all", "PPANTrainer", "-p", "PPANPlans", minutes="", nnUNet_emf_epochs=1)
    return home, home.results / study.raw.name / "PPANTrainer__PPANPlans__2d"


def test_thick_slices_along_each_axis_get_the_users_values_under_both_commands(trained, tmp_path):
    home, model = trained
    truths = {}
    for axis in range(3):
        every_second = tuple(slice(None, None, 1 + (each == axis)) for each in range(3))
        image, truths[f"thick{axis}"] = (array.T[every_second] for array in twins(99))
        affine = np.diag([1.0 + (each == axis) for each in range(4)])
        save_nifti(tmp_path / f"in/thick{axis}_0000.nii.gz", image, affine)
        save_nifti(tmp_path / f"labels/thick{axis}.nii.gz", truths[f"thick{axis}"], affine)
    home.predict(model, tmp_path / "in", tmp_path / "host", "-f", "all")
    home.run("nnunet-emf", "predict", "-m", model, "-i", tmp_path / "in", "-o", tmp_path / "own")
    for name, truth in truths.items():
        for folder in ("host", "own"):
            assert mean_dice([(voxels(tmp_path / folder / f"{name}.nii.gz"), np.take(VALUES, truth))]) > 0.85
        files = [str(tmp_path / folder / f"{name}.nii.gz") for folder in ("labels", "host")]
        assert compute_metrics(*files, EMFImageIO(), [1, 2])["metrics"][2]["Dice"] > 0.85


def test_a_scan_in_another_unit_stops_nnunetv2_predict(trained, tmp_path):
    home, model = trained
    save_nifti(tmp_path / "in/a_0000.nii.gz", twins(0)[0].T, np.diag([1000.0, 1000, 1000, 1]))
    output = home.predict(model, tmp_path / "in", tmp_path / "out", "-f", "all", status=1)
    assert "measures 28,000 x 24,000 x 16,000 mm, but the model's training scans measure about 28 x 24 x 16" in output


def test_weights_edited_in_a_loaded_predictor_count(trained):
    predictor, image = Predictor(trained[1]), twins(0)[0]
    assert predictor.predict(image, (1, 1, 1)).labels.any()
    predictor.networks[0].decoder.seg_layers[0].conv.bias.data[0] += 1e4
    assert not predictor.predict(image, (1, 1, 1)).labels.any()


def test_an_export_with_any_part_changed_is_refused(trained, tmp_path):
    home, model = trained
    home.run("nnunet-emf", "export", "-m", model, "-o", tmp_path / "model.onnx")
    assert Predictor(tmp_path / "model.onnx").spec.label_values == VALUES
    content = (tmp_path / "model.onnx").read_bytes()
    for index in (*range(0, len(content), len(content) // 20), *range(len(content) - 120, len(content))):
        (tmp_path / "changed.onnx").write_bytes(content[:index] + bytes([content[index] ^ 3]) + content[index + 1 :])
        with pytest.raises(UserError, match="is damaged"):
            Predictor(tmp_path / "changed.onnx")


@pytest.mark.parametrize(
    ("trainer", "make"), [("EMFformerTrainer", studies.ct_in_air), ("PPANTrainer", studies.noisy_photographs)]
)
def test_pretrained_levels_come_from_a_file_once(home, trainer, make):
    """Random weights stand in for ImageNet's, so nothing is downloaded."""
    study, file = make(home), home.root / "weights.pth"
    weights = timm.create_model("mobilenetv4_conv_small").state_dict()
    torch.save(weights, file)
    planner, plans = (trainer.replace("Trainer", part) for part in ("Planner", "Plans"))
    assert "start from the ImageNet weights" in study.plan(planner, nnUNet_emf_pretrained=file)
    file.unlink()
    home.train(1, "all", trainer, "-p", plans, minutes=0.002, HF_HUB_OFFLINE=1)
    (model,) = home.results.glob("*/*")
    assert load_json(model / "plans.json")["configurations"]["2d"]["architecture"]["arch_kwargs"]["backbone"]
    shutil.rmtree(home.preprocessed)
    predictor = Predictor(model)
    learnt = predictor.networks[0].encoder[1][0][0].conv.weight.detach().flatten()
    assert torch.cosine_similarity(learnt, weights["blocks.0.0.conv.weight"].flatten(), dim=0) > 0.99
    assert predictor.predict(study.files("case0")).labels.ndim in (2, 3)


def test_a_wrong_file_of_weights_is_refused_at_planning(home):
    study = studies.ct_in_air(home)
    (home.root / "wrong.pth").write_text("weights")
    arguments = ("-d", 1, "-c", "2d", "-pl", "PPANPlanner", "-npfp", 1)
    output = home.run(
        "nnUNetv2_plan_and_preprocess", *arguments, nnUNet_emf_pretrained=home.root / "wrong.pth", status=1
    )
    assert "wrong.pth cannot be read as the weights of timm/" in output
    assert not (home.preprocessed / study.raw.name / "PPANPlans.json").exists()
