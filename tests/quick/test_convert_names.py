"""How names pair, and who is who, in the layouts of public sets."""

import re

import pytest

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.pairing import pair_by_name
from nnunet_emf.dataset_conversion.patients import patients_by_name
from nnunet_emf.errors import UserError, by_cause

BRATS = "BraTS20_Training_{n:03d}/BraTS20_Training_{n:03d}_"
BRATS_2023 = "BraTS-GLI-{n:05d}-000/BraTS-GLI-{n:05d}-000-"
ORGANS = ("liver", "rib_left_1", "rib_left_2", "vertebrae_L1")
LAYOUTS = {
    "CHASE": (["Image_{n:02d}L"], ["Image_{n:02d}L_1stHO"]),
    "MICCAI 2012": (["10{n:02d}_SS"], ["10{n:02d}_glm"]),
    "DRIVE": (["{n:02d}_training"], ["{n:02d}_manual1"]),
    "STARE": (["im{n:04d}"], ["im{n:04d}.ah"]),
    "ISIC": (["ISIC_{n:07d}"], ["ISIC_{n:07d}_Segmentation"]),
    "PH2": (["IMD{n:03d}/IMD{n:03d}_Dermoscopic_Image/IMD{n:03d}"], ["IMD{n:03d}/IMD{n:03d}_lesion/IMD{n:03d}_lesion"]),
    "BTCV": (["img{n:04d}"], ["label{n:04d}"]),
    "LiTS": (["volume-{n}"], ["segmentation-{n}"]),
    "KiTS": (["case_{n:05d}/imaging"], ["case_{n:05d}/segmentation"]),
    "Cityscapes": (["ulm/ulm_{n:06d}_000019_leftImg8bit"], ["ulm/ulm_{n:06d}_000019_gtFine_labelIds"]),
    "other padding": (["scan{n:03d}"], ["outline {n}"]),
    "a rater's number": (["{n}"], ["{n}_rater_1"]),
    "two endings": (["{n}"], ["{n}.jpg"]),
    "folders on one side": (["ward/a{n}"], ["a{n}"]),
    "a date on one side": (["p{n}_2020{n:02d}01"], ["p{n}_outline"]),
    "BraTS": ([BRATS + name for name in ("flair", "t1", "t1ce", "t2")], [BRATS + "seg"]),
    "BraTS 2023": ([BRATS_2023 + name for name in ("t1c", "t1n", "t2f")], [BRATS_2023 + "seg"]),
    "nnU-Net": (["case_{n:04d}_0000", "case_{n:04d}_0001"], ["case_{n:04d}"]),
    "a folder for each sequence": (["flair/img{n}", "t2/img{n}"], ["label{n}"]),
    "BIDS": (["sub-{n}/anat/sub-{n}_T1w", "sub-{n}/anat/sub-{n}_T2w"], ["sub-{n}/anat/sub-{n}_T1w_lesion"]),
    "TotalSegmentator": (["s{n:04d}/ct"], [f"s{{n:04d}}/segmentations/{organ}" for organ in ORGANS]),
    "numbered folders": (["{n}/ct", "{n}/pet"], [f"{{n}}/{organ}" for organ in ORGANS]),
    "a folder for each structure": (["a{n}"], ["liver/a{n}", "spleen/a{n}"]),
}


def pairing(images, masks, **options):
    return pair_by_name(*([Entry((), name) for name in names] for names in (images, masks)), **options)


def names_in(pair):
    return [entry.name for entry in pair.images], [entry.name for entry in pair.masks]


def filled(layout, numbers):
    cases = [tuple([name.format(n=n) for name in side] for side in LAYOUTS[layout]) for n in numbers]
    return cases, *([name for case in cases for name in case[side]] for side in (0, 1))


@pytest.mark.parametrize("count", [2, 3, 12])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_public_layouts_pair(layout, count):
    cases, images, masks = filled(layout, range(1, count + 1))
    assert [names_in(pair) for pair in pairing(images, masks).pairs] == cases


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_without_a_partner_are_named_and_never_joined(layout):
    cases, images, masks = filled(layout, range(1, 9))
    lone_images, lone_masks = cases[2][0], cases[5][1]
    found = pairing([n for n in images if n not in cases[5][0]], [n for n in masks if n not in cases[2][1]])
    assert [names_in(pair) for pair in found.pairs] == [case for n, case in enumerate(cases) if n not in (2, 5)]
    assert ([each.name for each in found.lone_images], [each.name for each in found.lone_masks]) == (
        lone_images,
        lone_masks,
    )


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["anna", "bob"], ["anna", "carl"]),
        (["anna_1", "anna_2", "anna_3", "bob_1"], ["anna_1", "anna_2", "anna_3", "carl_1"]),
        (["p1_ED", "p2_ED", "p3_ED"], ["p1_ED", "p2_ED", "p3_ES"]),
        (["1_left", "2_right", "3_left"], ["1_left_x", "2_right_x", "3_right_x"]),
        (["1000_SS"], ["1001_glm"]),
    ],
)
def test_the_last_names_do_not_pair(images, masks):
    found = pairing(images, masks)
    assert [each.name for each in (*found.lone_images, *found.lone_masks)] == [images[-1], masks[-1]]


@pytest.mark.parametrize("layout", ["DRIVE", "BTCV", "BraTS", "TotalSegmentator"])
def test_one_case_pairs(layout):
    cases, images, masks = filled(layout, [7])
    assert [names_in(pair) for pair in pairing(images, masks).pairs] == cases


def test_a_missing_mask_does_not_turn_visits_into_sequences():
    names = [f"p{n}_{visit}" for n in range(3) for visit in "ab"]
    assert [each.name for each in pairing(names, [f"{name}_x" for name in names[:-1]]).lone_images] == ["p2_b"]


def test_names_that_fit_two_ways_are_refused():
    with pytest.raises(UserError, match="more than one pairing"):
        pairing(["1_2", "2_3", "3_1"], ["1", "2", "3"])


def test_a_few_predictions_find_their_labels_among_many():
    labels = [f"p{n}_{phase}_manual" for n in range(6) for phase in "ab"]
    found = pairing(["p1_a", "p2_a"], labels, spare_masks=True)
    assert [names_in(pair) for pair in found.pairs] == [([name], [f"{name}_manual"]) for name in ("p1_a", "p2_a")]


PEOPLE = ["anna", "bob", "carl", "dora", "emil", "fay"]
ONE_PERSON = {
    "a folder each": lambda n, k: f"{PEOPLE[n]}/IMG_{10 * n + k}",
    "a folder each, within a split": lambda n, k: f"{['train', 'val'][n % 2]}/{PEOPLE[n]}/{k}",
    "a name first": lambda n, k: f"{PEOPLE[n]}_{k}",
    "slices": lambda n, k: f"case{n:02d}_slice{k}",
    "slices first": lambda n, k: f"slice{k}_case{n:02d}",
    "visits": lambda n, k: f"P{n:02d}_{k}",
    "a folder for each visit": lambda n, k: f"visit{k}/{n:03d}",
    "no separator": lambda n, k: f"P{n:02d}s{k}",
    "eyes": lambda n, k: f"Image_{n:02d}{'LR'[k]}",
    "eyes first": lambda n, k: f"{['left', 'right'][k]}_{n}",
    "a date first": lambda n, k: f"2021{n + 1:02d}1{k}_P{n}",
    "a running number first": lambda n, k: f"{2 * n + k:03d}_patient{n}",
    "BraTS 2023": lambda n, k: f"BraTS-GLI-{n:05d}-{k:03d}/BraTS-GLI-{n:05d}-{k:03d}-t1c",
    "Hippocampus": lambda n, k: f"hippocampus_{2 * n + k + 1:03d}",
}


@pytest.mark.parametrize("naming", ONE_PERSON)
def test_one_person_is_one_patient(naming):
    patients, _ = patients_by_name([ONE_PERSON[naming](n, k) for n in range(6) for k in (0, 1)], None)
    assert patients[::2] == patients[1::2] and len(set(patients)) == 6


@pytest.mark.parametrize("naming", ["a folder each", "slices", "visits"])
def test_three_people_are_three_patients(naming):
    assert len(set(patients_by_name([ONE_PERSON[naming](n, k) for n in range(3) for k in range(9)], None)[0])) == 3


@pytest.mark.parametrize(
    "names",
    [
        ["cju0qkwl35piu0993", "cju0rx1idathl0835", "cju0sxqiclckk0855", "cju13fwthn9mq0835", "cju14pxbaoksp0835"],
        [f"ISIC_{n:07d}" for n in range(9)],
        [f"{['benign', 'malignant'][n % 2]}/{n}" for n in range(9)],
        [f"{['CHNCXR', 'MCUCXR'][n % 2]}_{n:04d}_0" for n in range(60)],
        ["extra", "old", "redo", "x", *(f"knee_{n}" for n in range(30))],
    ],
)
def test_other_names_are_a_patient_each(names):
    assert len(set(patients_by_name(names, None)[0])) == len(names)


@pytest.mark.parametrize(
    ("names", "patients"), [([f"{n}_{PEOPLE[n // 2]}" for n in range(12)], 6), (["a_1", "a_2", "b_1", "b_2"], 4)]
)
def test_doubt_comes_with_the_pattern_that_settles_it(names, patients):
    (doubt,) = patients_by_name(names, None)[1]
    pattern = re.search("--group '(.*?)'", doubt)[1]
    assert len(set(patients_by_name(names, pattern)[0])) == patients


def test_the_slices_of_one_case_are_one_patient():
    assert len(set(patients_by_name([f"case01_slice{n}" for n in range(9)], None)[0])) == 1


def test_a_refusal_gives_examples_and_a_count_of_each_cause():
    problems = [f"{n}.png: has no mask" for n in range(300)] + [f"{n}.png: has size {n} x 3, but" for n in range(9)]
    lines = by_cause(problems)
    assert len(lines) == 12 and "300 in all" in lines[5] and "9 in all" in lines[11]
