"""The planning rule, the schedule and the batches."""

import os
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from PIL import Image
from samples import blob, load_json, save_nifti

from nnunet_emf.errors import UserError
from nnunet_emf.pipeline.tiles import tile_starts
from nnunet_emf.planners.rules import Dataset, resolve_plans
from nnunet_emf.runs.phantom import make_phantom
from nnunet_emf.system.machine import usable_cores
from nnunet_emf.trainers.augmentation import warp
from nnunet_emf.trainers.optimizer import orthogonalise
from nnunet_emf.trainers.schedule import Schedule


@pytest.fixture
def plan(lab, tmp_path):
    """Plans pictures with the given mask."""
    stock = load_json(lab.preprocessed / "Dataset001_Phantom/nnUNetPlans.json")
    stock["configurations"]["2d"]["spacing"] = [1.0, 1.0]

    def resolve(mask, family="emf", **options):
        Image.fromarray(mask.astype(np.uint8)).save(tmp_path / "mask.png")
        description = {
            "labels": {"background": 0, "object": 1},
            "channel_names": dict(enumerate("RGB")),
            "file_ending": ".png",
        }
        fingerprint = {"shapes_after_crop": [[1, *mask.shape]], "spacings": [[999, 1, 1]]}
        dataset = Dataset(description, fingerprint, [str(tmp_path / "mask.png")])
        return resolve_plans(stock, "2d", family, dataset, **options)[0]["configurations"]["2d"]

    return resolve


def test_photographs_get_the_same_plan_at_any_resolution(plan):
    small, large = plan(blob((576, 768))), plan(blob((3000, 4000)))
    assert small == large
    assert (small["emf"]["scaling"], small["patch_size"], small["emf"]["slice_offsets"]) == (
        "long side",
        [256, 256],
        (0,),
    )


def test_many_small_objects_keep_their_pixels(plan):
    cells = plan(np.tile(blob((20, 20)), (50, 50)))
    assert (cells["emf"]["scaling"], cells["spacing"], cells["patch_size"]) == ("spacing", [1, 1], [512, 512])


@pytest.mark.parametrize("family", ["emf", "ppan"])
def test_the_memory_target_limits_batch_then_patch(plan, family):
    cells = np.tile(blob((20, 20)), (50, 50))
    pixels = [
        np.prod(each["patch_size"]) * each["batch_size"]
        for each in (plan(cells, family, memory_gb=gb) for gb in (8, 1, 0.6))
    ]
    assert pixels[0] > pixels[1] > pixels[2]
    with pytest.raises(UserError, match="does not fit"):
        plan(cells, family, memory_gb=0.4)


def test_the_plans_record_how_the_training_files_lie(lab, tmp_path):
    save_nifti(tmp_path / "ras.nii.gz", make_phantom(np.random.default_rng(0), (32, 32, 32))[1], np.eye(4))
    folder = lab.preprocessed / "Dataset001_Phantom"
    fingerprint = {"shapes_after_crop": [[32] * 3], "spacings": [[1.5] * 3]}
    dataset = Dataset(load_json(folder / "dataset.json"), fingerprint, [str(tmp_path / "ras.nii.gz")])
    layout = resolve_plans(load_json(folder / "nnUNetPlans.json"), "2d", "ppan", dataset)[0]["configurations"]["2d"][
        "emf"
    ]
    assert (layout["usual_direction"], layout["mirror_axes"]) == ((-1, 0, 0, 0, -1, 0, 0, 0, 1), ())


@given(st.integers(8, 300), st.integers(0, 900))
def test_tiles_lie_where_nnunet_puts_them(patch, extra):
    assert [tile_starts(patch + extra, patch)] == compute_steps_for_sliding_window((patch + extra,), (patch,), 0.5)


def test_a_quarter_turn_moves_image_and_labels_alike():
    labels = torch.arange(8 * 12.0).reshape(1, 1, 8, 12)
    image, warped = warp(labels * 2, labels, np.array([[[0.0, -1], [1, 0]]]), (4, 6))
    torch.testing.assert_close(warped, torch.rot90(labels[..., 1:7, 4:8], 1, (2, 3)))
    torch.testing.assert_close(image, warped * 2, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(16, 72), (64, 16)])
def test_updates_have_singular_values_near_one(shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    assert (torch.linalg.svdvals(orthogonalise(matrices * 50)) - 1).abs().max() < 0.35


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
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(128), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1
