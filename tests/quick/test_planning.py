"""The planning rules, on label files alone."""

import numpy as np
import pytest
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from PIL import Image
from samples import blob, save_nifti
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.planners.dataset import Dataset
from nnunet_emf.planners.rules import resolve_plans

CASES = range(6)


@pytest.fixture
def plan(tmp_path):
    """Plans (y, x) masks of pictures, or (z, y, x) masks with their (z, y, x) spacing."""

    def resolve(masks, spacing=None, family="emf", turn=np.eye(3), **options):  # noqa: B008
        ending = ".nii" if spacing else ".png"
        files = [tmp_path / f"{number}{ending}" for number in range(len(masks))]
        for file, mask in zip(files, masks, strict=True):
            if spacing:
                affine = np.eye(4)
                affine[:3, :3] = turn * spacing[::-1]
                save_nifti(file, mask.T.astype(np.uint8), affine)
            else:
                Image.fromarray(mask.astype(np.uint8)).save(file)
        spacing = sorted(spacing or (999, 1, 1), reverse=True)
        configuration = {
            "preprocessor_name": "DefaultPreprocessor",
            "spacing": spacing[1:],
            "normalization_schemes": ["ZScoreNormalization"],
            "use_mask_for_norm": [False],
            "architecture": {},
        }
        plans = {
            "dataset_name": "Dataset001_Masks",
            "image_reader_writer": "EMFImageIO",
            "original_median_spacing_after_transp": spacing,
            "original_median_shape_after_transp": (1, *masks[0].shape)[-3:],
            "foreground_intensity_properties_per_channel": {"0": {}},
            "configurations": {"2d": configuration},
        }
        labels = {"background": 0} | {f"class{n}": n for n in range(1, 1 + max(int(mask.max()) for mask in masks))}
        description = {"labels": labels, "file_ending": ending}
        dataset = Dataset(PlansManager(plans), description, [{"label": str(file)} for file in files])
        return resolve_plans(dataset, "2d", family, **options)[0]["configurations"]["2d"]

    return resolve


def discs(seed, *centres, radius=0.1, size=(96, 96)):
    """A class for each (y, x) centre, given as shares of the size."""
    rng, (y, x), mask = np.random.default_rng(seed), np.indices(size), np.zeros(size, np.uint8)
    for label, centre in enumerate(centres, 1):
        middle = (centre + rng.uniform(-0.02, 0.02, 2)) * size
        mask[np.hypot(y - middle[0], x - middle[1]) < radius * size[0]] = label
    return mask


def stack(mask, depth=8):
    return np.pad(np.repeat(mask[None], depth - 2, 0), ((1, 1), (0, 0), (0, 0)))


def test_photographs_get_the_same_plan_at_any_resolution(plan):
    small, large = plan([blob((576, 768))]), plan([blob((1500, 2000))])
    for each in (small, large):
        del each["emf"]["space"]["scan_size"]
    assert small == large
    assert (small["emf"]["scaling"], small["patch_size"]) == ("long side", [256, 256])


def test_many_small_objects_keep_their_pixels(plan):
    cells = plan([np.tile(blob((20, 20)), (60, 60))])
    assert (cells["emf"]["scaling"], cells["spacing"], cells["patch_size"]) == ("spacing", [1, 1], [512, 512])


def test_a_thin_tree_keeps_its_resolution_and_is_predicted_whole(plan):
    tree = np.zeros((800, 800), bool)
    tree[50:750:60, 50:750] = tree[51:750:60, 50:750] = tree[50:750, 400:403] = True
    planned = plan([tree])
    assert (planned["spacing"], planned["patch_size"]) == ([1 / 800] * 2, [800, 800])
    assert max(planned["emf"]["training_patch"]) <= 256


def test_one_thin_class_does_not_keep_a_large_scan_at_full_resolution(plan, monkeypatch):
    organs = discs(0, (0.3, 0.3), (0.7, 0.6), size=(256, 256))
    organs[200:202, 20:80] = 3
    small = plan([stack(organs, 100)], (2, 1, 1))
    assert 1.6 < small["spacing"][0] < 2
    assert plan([stack(organs == 3, 100)], (2, 1, 1))["spacing"] == [1, 1]
    monkeypatch.setenv("nnUNet_emf_size", "large")
    assert plan([stack(organs, 100)], (2, 1, 1))["spacing"] == [1, 1]


@pytest.mark.parametrize("family", ["emf", "ppan"])
def test_the_memory_target_limits_batch_then_patch(plan, family):
    cells = [np.tile(blob((20, 20)), (16, 16))]
    plans = [plan(cells, family=family, memory_gb=gb) for gb in (8, 0.68, 0.56)]
    pixels = [np.prod(each["emf"]["training_patch"] or each["patch_size"]) * each["batch_size"] for each in plans]
    assert pixels[0] > pixels[1] > pixels[2]
    with pytest.raises(UserError, match="does not fit"):
        plan(cells, family=family, memory_gb=0.4)


def heart(seed):
    """A ring around a core, with a third class that leans on it from one side."""
    mask = 3 * discs(seed, (0.5, 0.38), radius=0.16)
    for label, radius in ((1, 0.16), (2, 0.12)):
        mask[discs(seed, (0.5, 0.56), radius=radius) > 0] = label
    return mask


MIRRORING = {
    "twins": (lambda n: discs(n, (0.5, 0.3), (0.5, 0.7)), {1}),
    "twins above each other": (lambda n: discs(n, (0.3, 0.5), (0.7, 0.5)), {0}),
    "twins that wander together": (lambda n: discs(n, (0.5, 0.15 + n / 12), (0.5, 0.4 + n / 12)), {1}),
    "one side is labelled": (lambda n: discs(n, (0.5, 0.3)), {1}),
    "one twin a picture": (lambda n: discs(n, (0.5, 0.5)) * (1 + n % 2), {0, 1}),
    "twins in any order": (lambda n: discs(n, *[(0.5, 0.3), (0.5, 0.7)][:: 1 if n % 2 else -1]), set()),
    "unlike classes": (heart, set()),
}


@pytest.mark.parametrize("kind", MIRRORING)
def test_mirroring_follows_the_labels(plan, kind):
    make, sided = MIRRORING[kind]
    assert set(plan([stack(make(n)) for n in CASES], (10, 1, 1))["emf"]["mirror_axes"]) == {0, 1} - sided
    assert set(plan([make(n) for n in CASES])["emf"]["mirror_axes"]) == {1} - sided


def test_objects_that_lie_anywhere_are_mirrored_both_ways(plan):
    assert plan([discs(n, (0.2 + n / 9, 0.8 - n / 9)) for n in CASES])["emf"]["mirror_axes"] == (0, 1)


@pytest.mark.parametrize(
    ("spacing", "transpose"),
    [
        ((1, 1, 1), (0, 1, 2)),
        ((2.5, 4, 4), (0, 1, 2)),
        ((1, 1, 1.2), (0, 1, 2)),
        ((1, 4, 1), (1, 0, 2)),
        ((1, 1, 4), (2, 0, 1)),
    ],
)
def test_the_plane_is_axial_unless_slices_are_thick(plan, spacing, transpose):
    layout = plan([stack(discs(0, (0.5, 0.5), size=(32, 32)), 32)], spacing)["emf"]
    assert (layout["space"]["axes"], layout["space"]["transpose"]) == ("anatomical", transpose)
    assert layout["usual_direction"] == (-1, 0, 0, 0, -1, 0, 0, 0, 1)


def test_left_and_right_twins_are_never_sliced_sagittally(plan):
    masks = [stack(discs(n, (0.5, 0.3), (0.5, 0.7), size=(32, 32)), 32) for n in CASES]
    assert plan(masks, (1, 1, 4))["emf"]["space"]["transpose"] == (0, 1, 2)


def test_oblique_stacks_keep_their_own_plane(plan):
    turn = Rotation.from_euler("xy", (40, 30), degrees=True).as_matrix()
    assert plan([stack(heart(0))], (10, 1, 1), turn=turn)["emf"]["space"]["axes"] == "acquired"
