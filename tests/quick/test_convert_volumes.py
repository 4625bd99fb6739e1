"""A user's own scans and masks."""

import shutil

import numpy as np
import pytest
from samples import cli, edit_json, load_json, save_nifti, snapshot, voxels

from nnunet_emf.dataset_conversion.class_table import read_class_table
from nnunet_emf.errors import UserError

SHAPE = (14, 12, 6)


def labels_of(number, values=(1, 2)):
    labels = np.zeros(SHAPE, np.int16)
    for place, value in enumerate(values):
        labels[1 + 3 * place : 3 + 3 * place, 1 + number % 3 : 8, 1:5] = value
    return labels


def scan_of(seed, kind="MRI"):
    rng = np.random.default_rng(seed)
    tissue, air = {"MRI": (600, 20), "CT": (40, -1000), "windowed CT": (40, -1000), "subtraction": (0, 0)}[kind]
    scan = rng.normal(tissue, 60 if kind == "subtraction" else 20, SHAPE)
    scan[:4] += air - tissue
    return (scan.clip(-125, 275) if kind == "windowed CT" else scan).astype(np.int16)


class Scans:
    def __init__(self, home):
        self.home, self.root, self.out = home, home.root / "study", home.raw / "Dataset009_Study"
        self.images, self.masks = self.root / "images", self.root / "masks"

    def write(self, count=6, values=(1, 2), kind="MRI"):
        for n in range(count):
            save_nifti(self.images / f"s{n}.nii.gz", scan_of(n, kind))
            save_nifti(self.masks / f"s{n}.nii.gz", labels_of(n, values))

    def convert(self, *options):
        folders = ("--images", self.images, "--masks", self.masks)
        cli("convert", "volumes", *folders, "--id", 9, "--name", "Study", *options)
        return load_json(self.out / "dataset.json")

    def refusal(self, *options):
        before = snapshot(self.home.root)
        with pytest.raises(SystemExit) as stop:
            self.convert(*options)
        assert snapshot(self.home.root) == before
        return str(stop.value)

    def label(self, name):
        return voxels(self.out / f"labelsTr/{name}.nii.gz")

    def in_one_folder(self):
        self.images = self.masks = self.root


@pytest.fixture
def scans(home):
    return Scans(home)


def test_values_with_gaps_become_consecutive_and_are_recorded(scans):
    scans.write(values=(4, 11, 300))
    (scans.root / "labels.csv").write_text("Number,Name\n4,ventricle\n5,unused\n11,stem\n300,cortex\n")
    description = scans.convert()
    assert description["labels"] == {"background": 0, "ventricle": 1, "stem": 2, "cortex": 3}
    assert description["label_values"] == [0, 4, 11, 300]
    np.testing.assert_array_equal(scans.label("s1"), labels_of(1, (1, 2, 3)))


def test_consecutive_values_are_not_recorded(scans):
    scans.write()
    assert "label_values" not in scans.convert()


@pytest.mark.parametrize("void", [255, -1])
def test_a_void_value_is_a_question(scans, void):
    scans.write(values=(1, 3, void))
    assert f"--labels ignore={void}" in scans.refusal()
    description = scans.convert("--labels", f"ignore={void}")
    assert description["labels"] == {"background": 0, "class_1": 1, "class_3": 2, "ignore": 3}
    assert description["label_values"] == [0, 1, 3, void]


TABLES = {
    "a.csv": "\ufeffOur classes;;\r\n\r\nName;Colour;Value\r\nleft kidney;red;4\r\nliver;blue;11\r\n;;\r\n",
    "pandas.csv": ",label,name\n0,4,left kidney\n1,11,liver\n",
    "a.tsv": "index\tname\n4.0\tleft kidney\n11.0\tliver\n",
    "snap.txt": '# IDX -R- -G- -B-\n  4 255 0 0 1 1 1 "left kidney"\n 11 0 255 0 1 1 1 "liver"\n',
    "slicer.ctbl": "# Color table\n4 left kidney 1 2 3 255\n11 liver 4 5 6 255\n",
    "a.json": '{"labels": {"left kidney": 4, "liver": 11}}',
    "b.json": '{"4": "left kidney", "11": "liver"}',
}


@pytest.mark.parametrize("name", TABLES)
def test_class_tables(tmp_path, name):
    (tmp_path / name).write_text(TABLES[name], encoding="utf-8", newline="")
    assert read_class_table(tmp_path / name) == {4: "left kidney", 11: "liver"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,a\n1,b\n", "both 'a' and 'b'"),
        ("name,r,g\na,1,2\n", "several columns"),
        ("a,b", "no row"),
        ("value,name\n#REF!,a\n2,b\n", "no whole number"),
        ("value,name,colour\n1,,red\n", "no name"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_class_table(tmp_path / "table.csv")


def test_a_table_that_lacks_a_value_is_refused(scans):
    scans.write()
    (scans.root / "names.csv").write_text("1,liver\n")
    assert "s0.nii.gz: holds 2" in scans.refusal("--labels", scans.root / "names.csv")


@pytest.mark.parametrize(
    ("kind", "options", "channel"),
    [
        ("CT", (), "CT"),
        ("windowed CT", (), "CT"),
        ("MRI", (), "image"),
        ("subtraction", (), "image"),
        ("MRI", ("--modality", " ct "), "CT"),
        ("CT", ("--modality", "MRI"), "MRI"),
    ],
)
def test_ct_is_found_and_said(scans, capsys, kind, options, channel):
    scans.write(kind=kind)
    assert scans.convert(*options)["channel_names"] == {"0": channel}
    assert ("Modality: CT" in capsys.readouterr().out) == (channel == "CT")


def write_brats(scans, count=3):
    scans.in_one_folder()
    for n in range(count):
        for seed, sequence in enumerate(("flair", "t1", "t1ce")):
            save_nifti(scans.root / f"B_{n:03d}/B_{n:03d}_{sequence}.nii.gz", scan_of(10 * n + seed))
        save_nifti(scans.root / f"B_{n:03d}/B_{n:03d}_seg.nii.gz", labels_of(n, (1, 2, 4)))


def test_sequences_in_a_folder_for_each_patient(scans):
    write_brats(scans)
    for seed, sequence in enumerate(("flair", "t1", "t1ce")):
        save_nifti(scans.home.root / f"test/B_009/B_009_{sequence}.nii.gz", scan_of(90 + seed))
    description = scans.convert("--test-images", scans.home.root / "test")
    assert description["channel_names"] == {"0": "flair", "1": "t1", "2": "t1ce"}
    np.testing.assert_array_equal(voxels(scans.out / "imagesTr/B_001_0002.nii.gz"), scan_of(12))
    np.testing.assert_array_equal(voxels(scans.out / "imagesTs/B_009_0001.nii.gz"), scan_of(91))


def test_a_missing_sequence_is_refused(scans):
    write_brats(scans)
    (scans.root / "B_001/B_001_t1.nii.gz").unlink()
    assert "B_001_flair.nii.gz: has other sequences" in scans.refusal()


def write_structures(scans, folder="segmentations/", **extra):
    scans.in_one_folder()
    for n in range(3):
        save_nifti(scans.root / f"s{n}/ct.nii.gz", scan_of(n, "CT"))
        labels = labels_of(n)
        masks = {"kidney_left": labels > 0, "tumour_L1": labels == 2, "brain": labels < 0}
        for name, mask in (masks | {name: make(labels) for name, make in extra.items()}).items():
            save_nifti(scans.root / f"s{n}/{folder}{name}.nii.gz", mask.astype(np.uint8))


@pytest.mark.parametrize("folder", ["segmentations/", ""])
def test_a_file_for_each_structure(scans, capsys, folder):
    write_structures(scans, folder)
    assert scans.convert()["labels"] == {"background": 0, "kidney_left": 1, "tumour_L1": 2}
    np.testing.assert_array_equal(scans.label("s1"), labels_of(1))
    assert "not asked for: brain" in capsys.readouterr().out


def test_two_raters_are_not_two_classes(scans):
    write_structures(scans, again=lambda labels: labels > 0)
    assert "Other structures cover most of" in scans.refusal()
    assert "No mask has the structure tumor" in scans.refusal("--labels", "tumor")
    assert scans.convert("--labels", "kidney=again", "tumour l1")["labels"]["kidney"] == 1
    np.testing.assert_array_equal(scans.label("s1"), labels_of(1))


def test_patterns_choose_among_several_label_maps(scans):
    scans.in_one_folder()
    for n in range(3):
        save_nifti(scans.root / f"case_{n}/imaging.nii.gz", scan_of(n))
        save_nifti(scans.root / f"case_{n}/segmentation.nii.gz", labels_of(n))
        save_nifti(scans.root / f"case_{n}/instances/kidney_annotation-1.nii.gz", labels_of(n, (1,)))
    assert "is one of several masks" in scans.refusal()
    scans.masks = scans.root / "*/segmentation.*"
    scans.convert()
    np.testing.assert_array_equal(scans.label("case_2"), labels_of(2))


def test_a_mask_never_becomes_a_channel(scans):
    write_structures(scans)
    for n in range(3):
        shutil.move(scans.root / f"s{n}/segmentations/kidney_left.nii.gz", scans.root / f"s{n}")
    assert "kidney_left.nii.gz: lies among the images, but looks like a mask" in scans.refusal()


def test_a_test_share_takes_whole_patients(scans):
    for n in range(10):
        save_nifti(scans.images / f"P{n // 2}_{n % 2}.nii.gz", scan_of(n))
        save_nifti(scans.masks / f"P{n // 2}_{n % 2}.nii.gz", labels_of(n))
    assert scans.convert("--test-share", 0.2)["numTraining"] == 8
    assert len({file.name[:2] for file in (scans.out / "labelsTs").iterdir()}) == 1


def test_test_cases_with_the_names_of_training_cases_stay_apart(scans):
    scans.write(count=2)
    save_nifti(scans.root / "test/s0.nii.gz", scan_of(7))
    scans.convert("--test-images", scans.root / "test")
    cases = load_json(scans.out / "cases.json")
    assert {name: case["test"] for name, case in cases.items()} == {"s0": False, "s1": False, "test_s0": True}


def test_identical_scans_are_one_patient(scans):
    scans.write()
    save_nifti(scans.images / "s5.nii.gz", scan_of(0))
    scans.convert()
    assert all(("s0" in split["val"]) == ("s5" in split["val"]) for split in load_json(scans.out / "splits_final.json"))


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_small_sets_get_the_folds_that_they_allow(scans, capsys, count):
    scans.write(count)
    scans.convert()
    folds = " ".join(map(str, range(count))) if count > 1 else "all"
    assert capsys.readouterr().out.endswith(f"--folds {folds}\n")
    splits = load_json(scans.out / "splits_final.json") if count > 1 else []
    assert all(len(split["val"]) == 1 and len(split["train"]) == count - 1 for split in splits)


@pytest.mark.parametrize("options", [(), ("--labels", "liver=1")])
def test_empty_masks_alone_stop(scans, options):
    scans.write(values=())
    assert "Every mask is empty" in scans.refusal(*options)


@pytest.mark.parametrize("second", range(1, 10))
def test_a_rare_class_is_in_the_training_cases_of_every_fold(scans, second):
    scans.write(10, values=(1,))
    for n in (0, second):
        save_nifti(scans.masks / f"s{n}.nii.gz", labels_of(n))
    scans.convert()
    assert all({"s0", f"s{second}"} & set(split["train"]) for split in load_json(scans.out / "splits_final.json"))


@pytest.fixture
def raw_set(home):
    root = home.raw / "Dataset003_Mine"
    for n in range(12):
        for channel in (0, 1):
            save_nifti(root / f"imagesTr/p{n // 2}_v{n % 2}_000{channel}.nii.gz", scan_of(2 * n + channel))
        save_nifti(root / f"labelsTr/p{n // 2}_v{n % 2}.nii.gz", labels_of(n))
    (root / "dataset.json").write_text("{}")
    description = {"channel_names": {"0": " CT ", "1": "PET"}, "numTraining": 12, "file_ending": ".nii.gz"}
    regions = {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]}
    edit_json(root / "dataset.json", lambda content: content.update(description | regions))
    return root


def keeps_patients_whole(folder):
    splits = load_json(folder / "splits_final.json")
    return all(not {name[:2] for name in s["val"]} & {name[:2] for name in s["train"]} for s in splits)


def test_a_raw_set_is_copied_with_its_regions(scans, raw_set):
    scans.images, scans.masks = raw_set / "imagesTr", raw_set / "labelsTr"
    description = scans.convert()
    assert (description["channel_names"], description["labels"]["whole"]) == ({"0": "CT", "1": "PET"}, [1, 2])
    assert keeps_patients_whole(scans.out)


def test_a_raw_set_is_checked_and_given_folds_where_it_lies(home, raw_set):
    with pytest.raises(SystemExit, match="does not know ' CT ' for CT"):
        cli("convert", "raw", 3)
    edit_json(raw_set / "dataset.json", lambda content: content["channel_names"].update({"0": "CT"}))
    (raw_set / "splits_final.json").write_text("[]")
    before = snapshot(raw_set)
    with pytest.raises(SystemExit, match="holds other folds"):
        cli("convert", "raw", 3)
    cli("convert", "raw", 3, "--overwrite")
    assert keeps_patients_whole(raw_set) and set(before.values()) <= set(snapshot(raw_set).values())
    save_nifti(raw_set / "labelsTr/p0_v0.nii.gz", labels_of(0, (7,)))
    with pytest.raises(SystemExit, match=r"p0_v0.nii.gz: holds labels \[7\]"):
        cli("convert", "raw", 3)


def source_behind_a_link(scans, doomed):
    (doomed / "link").symlink_to(scans.images)
    scans.images = doomed / "link"


def source_that_a_link_points_to(scans, doomed):
    (scans.images / "s0.nii.gz").rename(doomed / "s0.nii.gz")
    (scans.images / "s0.nii.gz").symlink_to(doomed / "s0.nii.gz")


def link_to_the_models(scans, doomed):
    (scans.home.results / scans.out.name).mkdir(parents=True)
    (doomed / "models").symlink_to(scans.home.results / scans.out.name)


def models_that_a_link_points_to(scans, doomed):
    (doomed / "models").mkdir()
    scans.home.results.mkdir()
    (scans.home.results / scans.out.name).symlink_to(doomed / "models")


def a_checkpoint(scans, doomed):
    (doomed / "checkpoint_final.pth").write_text("weights")


def a_checkpoint_of_a_later_host(scans, doomed):
    (doomed / "checkpoint_final.safetensors").write_text("weights")


@pytest.mark.parametrize("place", ["raw", "preprocessed"])
@pytest.mark.parametrize(
    "arrange",
    [
        source_behind_a_link,
        source_that_a_link_points_to,
        link_to_the_models,
        models_that_a_link_points_to,
        a_checkpoint,
        a_checkpoint_of_a_later_host,
    ],
)
def test_overwrite_removes_no_source_and_no_model(scans, place, arrange):
    scans.write(count=2)
    doomed = getattr(scans.home, place) / scans.out.name
    doomed.mkdir(parents=True)
    arrange(scans, doomed)
    assert "which --overwrite would remove" in scans.refusal("--overwrite")


def test_overwrite_removes_a_linked_folder_but_not_its_content(scans):
    scans.write(count=2)
    scans.home.preprocessed.mkdir()
    save_nifti(scans.home.root / "fast/kept.nii.gz", scan_of(0))
    (scans.home.preprocessed / scans.out.name).symlink_to(scans.home.root / "fast")
    scans.convert("--overwrite")
    assert (scans.home.root / "fast/kept.nii.gz").is_file() and not list(scans.home.preprocessed.iterdir())
