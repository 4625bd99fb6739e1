"""The traps of the public data sets. These skip where the data is absent."""

import numpy as np
import pytest
from samples import cli, load_json, pixels


def test_tongue_masks_266_and_278_are_put_right(home, real_data, capsys):
    cli("convert", "tongue", real_data / "tongue")
    assert "inverted masks put right: 266, 278\n" in capsys.readouterr().out
    for name, inverted in {"266": True, "278": True, "1": False}.items():
        written = pixels(home.raw / f"Dataset501_Tongue/labelsTr/{name}.png")
        np.testing.assert_array_equal(written, (pixels(real_data / f"tongue/masks/{name}.png") > 0) != inverted)


def test_biohit_as_released(home, real_data, capsys):
    cli("convert", "tongue", real_data / "tongue-as-released")
    assert "inverted masks put right: 266\n" in capsys.readouterr().out
    written = pixels(home.raw / "Dataset501_Tongue/imagesTr/1_0000.png")
    np.testing.assert_array_equal(written, pixels(real_data / "tongue-as-released/dataset/1.bmp"))


@pytest.mark.parametrize(
    ("kind", "folder", "case"),
    [("acdc", "acdc", "patient090_frame04"), ("hippocampus", "Task04_Hippocampus", "hippocampus_003")],
)
def test_volumes_convert(home, real_data, kind, folder, case):
    cli("convert", kind, real_data / folder)
    (out,) = home.raw.iterdir()
    assert case in load_json(out / "cases.json")
    assert (out / "labelsTr" / f"{case}.nii.gz").is_file()


def test_both_sides_of_a_hippocampus_share_their_fold(home, real_data):
    cli("convert", "hippocampus", real_data / "Task04_Hippocampus")
    for split in load_json(home.raw / "Dataset004_Hippocampus/splits_final.json"):
        trained, validated = ({(int(name[-3:]) + 1) // 2 for name in split[side]} for side in ("train", "val"))
        assert not trained & validated


@pytest.mark.parametrize(
    ("kind", "name", "masks", "channel", "patients"),
    [
        ("volumes", "abdomen-ct", "labels", "CT", 24),
        ("volumes", "neck-ct", "labels", "CT", 48),
        ("volumes", "brain", "labels", "image", 19),
        ("photos", "polyps", "masks", "R", 250),
        ("photos", "vessels", "masks", "R", 14),
    ],
)
def test_studies_convert_as_they_lie(home, real_data, kind, name, masks, channel, patients):
    folders = ("--images", real_data / name / "images", "--masks", real_data / name / masks)
    cli("convert", kind, *folders, "--id", 1, "--name", "A")
    assert load_json(home.raw / "Dataset001_A/dataset.json")["channel_names"]["0"] == channel
    assert len({case["patient"] for case in load_json(home.raw / "Dataset001_A/cases.json").values()}) == patients
