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
