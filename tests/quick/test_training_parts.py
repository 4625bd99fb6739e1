"""The parts of training, directly: the slice store, batches, loss, optimiser, step and schedule."""

import os
import subprocess
import sys
from copy import deepcopy
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nnunetv2.evaluation.evaluate_predictions import compute_tp_fp_fn_tn
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.loss.compound_losses import DC_and_BCE_loss, DC_and_CE_loss
from samples import model_spec

from nnunet_emf import create_network
from nnunet_emf.host.stored_cases import StoredCases
from nnunet_emf.system.machine import usable_cores
from nnunet_emf.trainers.augmentation import random_transforms, warp
from nnunet_emf.trainers.batches import Batches
from nnunet_emf.trainers.loss import DiceCrossEntropy
from nnunet_emf.trainers.optimizer import MatrixBatches, MuonAdamW, orthogonalise
from nnunet_emf.trainers.schedule import Schedule
from nnunet_emf.trainers.slices import SliceStore
from nnunet_emf.trainers.targets import Targets
from nnunet_emf.trainers.validation import case_metrics

CPU = torch.device("cpu")


@pytest.fixture
def stored(tmp_path):
    """One case of 2 mm slices. A slice's intensity is its number, plus 10 on class 1 and 20 on class 2."""
    labels = np.zeros((1, 6, 40, 50), np.int16)
    labels[0, 2:4, 4:14, 30:44], labels[0, 5, 33, 7] = 1, 2
    image = (np.arange(6)[:, None, None] + 10 * labels).astype(np.float32)
    properties = {"spacing": [2, 1, 1], "bbox_used_for_cropping": [[0, 6], [0, 40], [0, 50]]}
    blocks = {"chunks": (1, 1, 40, 50), "blocks": (1, 1, 40, 50)}
    nnUNetDatasetBlosc2.save_case(image, labels, properties, str(tmp_path / "case"), **blocks)
    return StoredCases(tmp_path)


@pytest.fixture
def store(stored):
    return SliceStore(stored, model_spec(), (0, 1, 2), Targets(3))


def test_the_store_gives_neighbours_at_the_models_distances(store):
    assert [plane[0, 0, 0] for plane in store.context("case", 2)] == [1, 1.5, 2, 2.5, 3]
    assert [plane[0, 0, 0] for plane in store.context("case", 5)] == [4, 4.5, 5, 5, 5]


def test_the_store_finds_every_class_however_small(store):
    large, single = store.index("case").objects
    assert {store.labels("case", z)[y, x] for z, y, x in large} == {1}
    assert single.tolist() == [[5, 33, 7]]


def test_cases_open_under_the_later_host_too(stored):
    image, labels, _, properties = stored._dataset.load_case("case")
    stored._dataset = SimpleNamespace(
        source_folder=stored._dataset.source_folder, load_case=lambda _: (image, labels, None)
    )
    assert stored.open("case") == (image, labels, properties)


@pytest.mark.parametrize("size", [(16, 16), (64, 56)])
def test_plain_patches_hold_an_object_with_its_labels(store, size):
    batch = next(Batches(store, size, 12, 1.0, CPU, augment=False))
    assert batch["data"].shape == (12, 5, *size)
    assert batch["target"].flatten(1).any(1).all()
    torch.testing.assert_close(batch["data"][:, 2:3] // 10, batch["target"])


def test_augmented_patches_keep_image_and_labels_together(store):
    batch = next(Batches(store, (48, 56), 32, 1.0, CPU, True, (0, 1), np.random.default_rng(0)))
    pairs = [
        (image[2], labels[0] == 1) for image, labels in zip(*batch.values(), strict=True) if (labels == 1).sum() > 30
    ]
    assert len(pairs) > 8
    assert all(image[inside].mean() > image[~inside].quantile(0.95) for image, inside in pairs)


@pytest.mark.parametrize("mirror_axes", [(), (0,), (1,)])
def test_an_axis_that_is_not_mirrored_keeps_its_direction(mirror_axes):
    matrices = random_transforms(np.random.default_rng(0), 500, mirror_axes)
    for axis in (0, 1):
        assert (matrices[:, 1 - axis, 1 - axis] < 0).any() == (axis in mirror_axes)


@pytest.mark.parametrize(("share", "expected"), [(1, 0.75), (0.2, 0.15)])
def test_only_a_share_of_patches_leaves_the_usual_pose(share, expected):
    matrices = random_transforms(np.random.default_rng(0), 2000, (0, 1), share)
    assert (matrices.diagonal(axis1=1, axis2=2) < 0).any(axis=1).mean() == pytest.approx(expected, abs=0.03)


def test_a_quarter_turn_moves_image_and_labels_alike():
    labels = torch.arange(8 * 12.0).reshape(1, 1, 8, 12)
    image, warped = warp(labels * 2, labels, np.array([[[0.0, -1], [1, 0]]]), (4, 6))
    torch.testing.assert_close(warped, torch.rot90(labels[..., 1:7, 4:8], 1, (2, 3)))
    torch.testing.assert_close(image, warped * 2, atol=1e-3, rtol=0)


@pytest.mark.parametrize("ignores", [False, True])
@pytest.mark.parametrize(("outputs", "regions"), [(3, None), (40, None), (2, [[1, 2], [2]])])
def test_the_loss_is_nnunets(outputs, regions, ignores):
    torch.manual_seed(0)
    classes = 3 if regions else outputs
    targets = Targets(outputs, regions, classes if ignores else None)
    logits, labels = torch.randn(2, outputs, 9, 7), torch.randint(classes + ignores, (2, 1, 9, 7)).float()
    dice = {"batch_dice": True, "smooth": 1e-5, "do_bg": bool(regions), "ddp": False}
    if regions:
        channels = torch.cat([targets.in_regions(labels), *[labels == classes] * ignores], 1)
        expected = DC_and_BCE_loss({}, dice, use_ignore_label=ignores)(logits, channels)
    else:
        expected = DC_and_CE_loss(dice, {}, ignore_label=targets.ignore)(logits, labels)
    torch.testing.assert_close(DiceCrossEntropy(targets)(logits, labels), expected)


@pytest.mark.parametrize("regions", [None, [(1, 2), (2,)]])
def test_counts_of_overlap_are_nnunets(regions):
    torch.manual_seed(0)
    targets = Targets(2 if regions else 3, regions, ignore=3)
    found, truth = torch.randint(3, (2, 1, 9, 7)), torch.randint(4, (2, 1, 9, 7))
    logits = targets.in_regions(found).float() - 0.5 if regions else 1.0 * (found == torch.arange(3)[:, None, None])
    of_patches = torch.stack(targets.overlap(logits, truth.float()), 1).tolist()
    metrics = case_metrics(truth[:, 0].numpy(), found[:, 0].numpy(), regions or [1, 2], 3)
    for index, (labels, figures) in enumerate(metrics.items()):
        expected = compute_tp_fp_fn_tn(np.isin(truth, labels), np.isin(found, labels), truth.numpy() == 3)
        assert tuple(figures[name] for name in ("TP", "FP", "FN", "TN")) == expected
        assert of_patches[index] == list(expected[:3])


@pytest.mark.parametrize("pads", [False, True])
def test_each_matrix_gets_its_own_orthogonal_update(pads):
    torch.manual_seed(0)
    shapes = [(16, 72), (64, 16), (16, 72), (24, 60)]
    matrices = [50 * torch.randn(shape) for shape in shapes]
    updates = MatrixBatches(shapes, CPU, pads, in_blocks=False)(torch.cat([each.flatten() for each in matrices]))
    for matrix, update in zip(matrices, updates.split([each.numel() for each in matrices]), strict=True):
        update = update.view(matrix.shape) / max(matrix.shape) ** 0.5
        assert (torch.linalg.svdvals(update) - 1).abs().max() < 0.4
        torch.testing.assert_close(update, orthogonalise(matrix[None])[0], atol=0.04, rtol=0)


@pytest.mark.parametrize("is_tall", [False, True])
def test_blocks_of_rows_get_their_own_orthogonal_updates(is_tall):
    torch.manual_seed(0)
    wide = torch.randn(72, 160)
    matrix = wide.T if is_tall else wide
    update = MatrixBatches([matrix.shape], CPU, pads=False, in_blocks=True)(matrix.flatten()).view(matrix.shape)
    expected = orthogonalise(wide.view(3, 24, 160)).view(wide.shape)
    torch.testing.assert_close((update.T if is_tall else update) / 160**0.5, expected, atol=0.04, rtol=0)


def test_a_reloaded_optimiser_takes_the_same_step():
    def step(network, optimizer):
        optimizer.zero_grad()
        network(images).square().mean().backward()
        optimizer.step()

    torch.manual_seed(0)
    images, network = torch.randn(2, 1, 32, 32), create_network("emf-small", 1, 2, (32, 32))
    optimizer, start = MuonAdamW(network, 1e-2, 0.03), deepcopy(network)
    step(network, optimizer)
    assert not torch.equal(network.encoder[1][1].conv.weight, start.encoder[1][1].conv.weight)
    copy = deepcopy(network)
    reloaded = MuonAdamW(copy, 1e-2, 0.03)
    reloaded.load_state_dict(deepcopy(optimizer.state_dict()))
    step(network, optimizer)
    step(copy, reloaded)
    torch.testing.assert_close(copy.state_dict(), network.state_dict())
    torch.testing.assert_close(reloaded.state_dict()["state"], optimizer.state_dict()["state"])


def test_the_training_step_needs_torch_alone():
    parts = ", ".join(f"nnunet_emf.trainers.{part}" for part in ("step", "loss", "optimizer", "augmentation"))
    code = f"import sys, nnunet_emf.networks.building, {parts}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"nnunetv2", "SimpleITK", "nibabel", "scipy"} & set(loaded)


@pytest.mark.parametrize("variable", ["nnUNet_emf_minutes", "nnUNet_emf_epochs"])
def test_the_schedule_fills_its_length_and_ends_near_zero(monkeypatch, variable):
    monkeypatch.setenv(variable, "3")
    schedule, rates = Schedule(), []
    schedule.follow_environment()
    for epoch in range(schedule.epochs):
        for _ in range(schedule.steps_for(epoch)):
            rates.append(schedule.learning_rate_factor)
            schedule.steps, schedule.seconds, schedule.seconds_per_step = (
                schedule.steps + 1,
                schedule.seconds + 0.1,
                0.1,
            )
    assert schedule.steps == (1800 if "minutes" in variable else 750)
    assert rates[0] < 0.1 and max(rates) == 1 and 0 < rates[-1] < 0.01
    assert all(later <= earlier for earlier, later in pairwise(rates[rates.index(1) :]))


def test_cores_fit_the_allocation(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1
