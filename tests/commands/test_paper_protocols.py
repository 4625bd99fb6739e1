"""The papers' losses, splits and protocols."""

import math

import numpy as np
import pytest
import torch
from samples import cli, load_json, pixels

from nnunet_emf import Predictor
from nnunet_emf.planners.paper import three_way_split
from nnunet_emf.trainers.loss import PyramidLoss
from nnunet_emf.trainers.paper_loss import PPANLoss, iou_by_threshold


@pytest.mark.parametrize("dice_weight", [2, 0])
def test_ppan_loss_by_hand(dice_weight):
    """Two pixels, one of each class. Both maps give the true class 0.8 and the other 0.2."""
    z = math.atanh(0.6)
    logits, labels = torch.tensor([[[[z, -z]], [[-z, z]]]]), torch.tensor([[[[0.0, 1]]]])
    one_scale = dice_weight * (1 - 2 * 0.8 / (0.2**2 + 0.8**2 + 1)) + 0.4 - math.log(0.8)
    assert PPANLoss(dice_weight)([logits, logits], labels).item() == pytest.approx(2 * one_scale, abs=1e-4)


def test_each_coarser_output_counts_half():
    outputs = [torch.full((1, 1, side, side), value) for side, value in ((4, 1.0), (2, 8.0), (1, 20.0))]
    assert PyramidLoss(torch.nn.L1Loss())(outputs, torch.zeros(1, 1, 4, 4)).item() == pytest.approx((1 + 4 + 5) / 1.75)


def test_iou_over_ten_thresholds():
    found = iou_by_threshold(np.array([0.9, 0.5, 0.2, 0.0]), np.array([True, True, False, False]))
    np.testing.assert_allclose(found, [2 / 3] * 2 + [1] * 3 + [0.5] * 4 + [0])


@pytest.mark.parametrize(
    ("patients", "shares", "limit", "sizes"),
    [
        (100, (70, 10, 20), 100, [70, 10, 20]),
        (80, (70, 10, 20), 100, [56, 8, 16]),
        (260, (50, 10, 20), 80, [50, 10, 20]),
        (443, (3, 1, 1), None, [265, 89, 89]),
    ],
)
def test_splits_have_the_papers_sizes(patients, shares, limit, sizes):
    split = three_way_split([[f"{n}a", f"{n}b"] for n in range(patients)], shares, limit)
    members = [{name[:-1] for name in names} for names in split.values()]
    assert list(map(len, members)) == sizes
    assert len(set().union(*members)) == sum(sizes)


@pytest.mark.parametrize(
    ("network", "preset", "rate", "steps"), [("EMFformer", "emf-small", 0.0015, 2), ("PPAN", "ppan-small", 0.0002, 24)]
)
def test_a_protocol_runs_through_the_stock_commands(lab, fresh, photo_model, network, preset, rate, steps):
    trainer, plans = f"{network}PaperTrainer", f"{network}PaperPlans"
    assert f"-pl {network}PaperPlanner" in fresh.train(2, 0, trainer, "-p", "PPANPlans", status=1)
    planning = ("-d", 2, "-c", "2d", "-pl", f"{network}PaperPlanner", "-np", 1)
    lab.run("nnUNetv2_plan_and_preprocess", *planning, nnUNet_emf_preset=preset)
    fresh.train(2, 0, trainer, "-p", plans, minutes="", nnUNet_emf_epochs=1)

    fold = fresh.results / f"Dataset002_Tongue/{trainer}__{plans}__2d/fold_0"
    group = torch.load(fold / "checkpoint_final.pth", weights_only=False)["optimizer_state"]["param_groups"][0]
    assert (group["lr"], group["emf_schedule"]["steps"]) == (rate, steps)
    tested = load_json(lab.preprocessed / f"Dataset002_Tongue/{plans}_split.json")["test"]
    assert sorted(file.stem for file in fold.glob("validation/*.png")) == tested
    mask = Predictor(fold).predict(lab.root / f"photos/images/{tested[0]}.png").labels
    assert np.mean(mask == pixels(fold / f"validation/{tested[0]}.png")) > 0.97
    if network == "PPAN":
        assert len(load_json(fold / "thresholds.json")["mean_iou"]) == 10
        assert Predictor(fold).spec.normalizers[0].shift == 127.5


def test_feature_maps_show_each_scale(lab, photo_model, tmp_path):
    cli("features", "-m", photo_model, "-i", lab.root / "photos/images/0.png", "-o", tmp_path / "maps.png")
    levels = len(load_json(photo_model / "plans.json")["configurations"]["2d"]["architecture"]["arch_kwargs"]["widths"])
    assert pixels(tmp_path / "maps.png").shape == (2 * (256 + 14), levels * 258, 3)
