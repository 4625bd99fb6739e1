"""The steps between a scan and the network, and back, without a network."""

import tracemalloc
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape
from samples import model_spec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nnunet_emf.errors import UserError
from nnunet_emf.export.seal import BLANK_SEAL, SEAL_KEY, check_seal, seal
from nnunet_emf.images.geometry import PICTURE, AxisOrder, Geometry
from nnunet_emf.pipeline.context import network_input
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.placement import place, prepare_image, prepare_labels
from nnunet_emf.pipeline.postprocessing import with_values, without_values
from nnunet_emf.pipeline.resampling import Spline
from nnunet_emf.pipeline.restoring import blank_results, restore
from nnunet_emf.pipeline.space import Space
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.pipeline.tiles import tile_starts

RAS = np.diag([-1.0, -1, 1])
STEPS = st.sampled_from([0.4, 1.0, 1.0, 2.0, 3.0])


def geometry(spacing, direction=RAS):
    """From the (z, y, x) spacing."""
    return Geometry(tuple(spacing[::-1]), (0.0, 0.0, 0.0), tuple(np.ravel(direction)))


def positions(spacing, size=(36, 48, 24)):
    """Each voxel's (z, y, x) in millimetres, as three channels."""
    axes = [(np.arange(round(side / step)) + 0.5) * step for side, step in zip(size, spacing, strict=True)]
    return np.array(np.meshgrid(*axes, indexing="ij"), np.float32)


@given(st.tuples(STEPS, STEPS, STEPS), st.sampled_from(list(permutations(range(3)))), st.tuples(*[st.booleans()] * 3))
def test_any_scan_is_seen_in_the_models_plane_and_spacing(spacing, order, flips):
    spec, storing = model_spec(normalizers=[Normalizer("fixed")] * 3), AxisOrder(order, flips)
    direction = (RAS[:, ::-1][:, order] * np.where(flips, -1, 1))[:, ::-1]
    stored = storing.apply(positions(spacing))
    placement = place(stored, geometry(storing.permute(spacing), direction), spec, "scan")
    image = prepare_image(stored, placement, spec)
    stack = network_input(image, image.shape[1] // 2, placement.offsets(spec)).reshape(5, 3, 48, 24)
    np.testing.assert_allclose(stack[:, 0, 20, 10] - stack[2, 0, 20, 10], [-2, -1, 0, 1, 2], atol=0.05)
    np.testing.assert_allclose(stack[2, 1:, 20, 10], [20.5, 10.5], atol=0.1)


@pytest.mark.parametrize(
    ("deviation", "stretches", "expected"),
    [
        (400, True, np.arcsinh([-2, 0, 1, 23])),
        (800, True, np.arcsinh([-1.2, 0, 0.6, 13.8])),
        (80, True, [-4.375, -2.875, -2.125, 14.375]),
        (400, False, [-0.875, -0.575, -0.425, 2.875]),
    ],
)
def test_soft_tissue_is_stretched_only_in_a_wide_ct_window(deviation, stretches, expected):
    statistics = {"percentile_00_5": -100, "percentile_99_5": 1400, "median": 20, "mean": 250, "std": deviation}
    spec = model_spec(normalizers=[Normalizer.named("CTNormalization", False, statistics, stretches)])
    spec = ModelSpec.from_json(spec.to_json())
    scan = np.resize(np.array([-1000, 20, 80, 3000], np.int16), (1, 36, 48, 24))
    prepared = prepare_image(scan, place(scan, geometry((1, 1, 1)), spec, "scan"), spec)
    np.testing.assert_allclose(prepared[0, 0, 0, :4], expected, atol=1e-5)


@given(st.tuples(STEPS, STEPS, STEPS), st.sampled_from(list(permutations(range(3)))))
def test_labels_come_back_to_where_they_were(spacing, transpose):
    spec, (z, y, x) = model_spec(space=Space("anatomical", transpose, slice_spacing=1.0)), positions(spacing)
    truth = ((z > 12) & (y > 18) & (x > 6)) * (1 + (y > 30)).astype(np.uint8)
    image = ((y > 6) * (1 + z))[None]
    placement = place(image, geometry(spacing), spec, "scan")
    logits = [10.0 * (plane == np.arange(3)[:, None, None]) for plane in prepare_labels(truth, placement)]
    labels, _ = blank_results(truth.shape, spec, False)
    restore(logits, placement, spec, labels, None)
    assert np.mean(labels == truth) > 0.995


@pytest.mark.parametrize(
    ("spacing", "shape", "degrees", "plane"),
    [
        ((1.5, 1.5, 10), (200, 200, 9), 0, 2),  # a stack like the training ones, stored as sagittal
        ((10, 1.5, 1.5), (9, 200, 200), 55, 0),  # oblique, and nearer to coronal than to axial
        ((1.5, 10, 1.5), (60, 30, 200), 0, 0),  # the training scans' own view, cut into coronal slices
    ],
)
def test_a_stack_keeps_its_plane_and_a_reformatted_scan_does_not(spacing, shape, degrees, plane):
    space = Space("anatomical", keeps_stacks=True, scan_spacing=(10, 1.5, 1.5), scan_size=(90, 300, 300))
    direction = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    assert space.turn_for(geometry(spacing, direction), shape).order[0] == plane


@pytest.mark.parametrize("factor", [1000, 10, 0.1, 0.001])
def test_a_wrong_unit_is_refused_with_both_sizes(factor):
    with pytest.raises(UserError, match=r"scan: measures .* mm, but .* about 24 x 48 x 36 mm"):
        place(np.ones((1, 36, 48, 24)), geometry([factor] * 3), model_spec(), "scan")


@pytest.mark.parametrize(("step", "side"), [(1.0, 400), (0.1, 400), (6.0, 8)])
def test_a_wider_view_and_other_voxels_are_accepted(step, side):
    placement = place(np.ones((1, 4, side, side), np.uint8), geometry([step] * 3), model_spec(), "scan")
    assert placement.shape[1:] == (round(side * step),) * 2


@pytest.mark.parametrize(("axes", "step"), [("stored", 0.001), ("anatomical", 1.0)])
def test_a_header_in_microns_counts_as_the_models_reader_counted_it(axes, step):
    scan = replace(geometry([step] * 3), source_unit="um")
    assert place(np.ones((1, 4, 48, 24)), scan, model_spec(space=Space(axes)), "scan").shape == (4, 48, 24)


@given(st.tuples(STEPS, STEPS, st.sampled_from([0.5, 1.0, 7.0])), st.sampled_from([1, 3]))
def test_splines_are_nnunets(spacing, order):
    volume, target = np.random.default_rng(0).normal(size=(3, 14, 9)), (spacing[0], 1.3, 1.3)
    shape = [round(side * old / new) for side, old, new in zip(volume.shape, spacing, target, strict=True)]
    expected = resample_data_or_seg_to_shape(volume[None], shape, spacing, target, False, order, 0, None)[0]
    spline = Spline(order)
    np.testing.assert_allclose(
        spline.resize(volume, shape[1:], spline.coarse_axis(spacing, target)), expected, atol=1e-3
    )


def test_air_is_cropped_and_stays_background():
    spec, image = model_spec(air=-100), np.full((1, 36, 48, 24), -1000)
    image[:, 10:20, 2:30, 8:12] = 40
    assert place(image, geometry([1] * 3), spec, "scan").box == (slice(7, 23), slice(0, 33), slice(5, 15))


def test_a_hundred_classes_never_lie_in_memory_at_full_size():
    spec = model_spec(labels={str(n): n for n in range(100)}, scaling="long side", spacing=[1 / 64] * 2, space=Space())
    placement = place(np.ones((1, 1, 1200, 1600), np.uint8), PICTURE, spec, "photo")
    noise = np.random.default_rng(0).normal(size=(100, 48, 64)).astype(np.float32)
    logits = 30 * ndimage.gaussian_filter(noise, (0, 3, 3))
    labels, _ = blank_results((1, 1200, 1600), spec, False)
    tracemalloc.start()
    restore([logits], placement, spec, labels, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4 * labels.size
    np.testing.assert_array_equal(labels[0, 12::25, 12::25], logits.argmax(0))


@given(st.integers(8, 300), st.integers(0, 900))
def test_tiles_lie_where_nnunet_puts_them(patch, extra):
    assert [tile_starts(patch + extra, patch)] == compute_steps_for_sliding_window((patch + extra,), (patch,), 0.5)


@given(st.lists(st.integers(1, 70_000), min_size=1, max_size=9, unique=True))
def test_label_values_go_there_and_back(values):
    labels = np.arange(len(values) + 1, dtype=np.uint8)
    assert with_values(labels, [0, *values]).tolist() == [0, *values]
    np.testing.assert_array_equal(without_values(with_values(labels, [0, *values]), [0, *values]), labels)


def test_a_spec_survives_json():
    spec = replace(model_spec(), image_spline=Spline(3), normalizers=[Normalizer("fixed", clip=(-5.0, 9.0))])
    assert ModelSpec.from_json(spec.to_json()) == spec


def test_every_changed_byte_breaks_the_seal(tmp_path):
    content = seal(b"weights" + SEAL_KEY.encode() + b"\x12\x40" + BLANK_SEAL.encode() + b"more")
    assert check_seal(content, tmp_path)
    for index in range(len(content)):
        changed = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        if SEAL_KEY.encode() in changed:
            with pytest.raises(UserError, match="is damaged"):
                check_seal(changed, tmp_path)
        else:
            assert not check_seal(changed, tmp_path)
