"""Photographs and masks as users save them."""

import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from samples import blob, cli, load_json, photo_of, pixels, snapshot, write_photos

from nnunet_emf.dataset_conversion import photos
from nnunet_emf.host.reader import EMFImageIO
from nnunet_emf.measures.agreement import mean_dice

# What turns an upright picture into the stored pixels of each EXIF orientation.
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class Photos:
    def __init__(self, home):
        self.root, self.raw = home.root / "source", home.raw
        self.images, self.masks, self.out = self.root / "images", self.root / "masks", home.raw / "Dataset007_Set"
        self.truths = write_photos(self.root, count=8)

    def convert(self, *options):
        cli("convert", "photos", "--images", self.images, "--masks", self.masks, "--id", 7, "--name", "Set", *options)

    def refusal(self, *options):
        with pytest.raises(SystemExit) as stop:
            self.convert(*options)
        assert not list(self.raw.glob("*"))
        return str(stop.value)

    def label(self, name):
        return pixels(self.out / "labelsTr" / f"{name}.png")

    def image(self, name):
        return pixels(self.out / "imagesTr" / f"{name}_0000.png")

    def save_masks(self, make, ending=".png", names=None):
        for name in names or self.truths:
            (self.masks / f"{name}.png").unlink()
            make(self.truths[name]).save(self.masks / f"{name}{ending}")

    def add_second_class(self):
        for truth in self.truths.values():
            truth[45:55, 50:70] = 2

    def assert_labels_true(self):
        for name, truth in self.truths.items():
            np.testing.assert_array_equal(self.label(name), truth)


@pytest.fixture
def source(home):
    return Photos(home)


def paletted(labels, colours=((0, 0, 0), (128, 0, 0), (0, 40, 0))):
    picture = Image.fromarray(labels)
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


def in_alpha(labels):
    return Image.fromarray(np.dstack([np.zeros((*labels.shape, 3), np.uint8), labels * 255]))


BINARY_FORMS = {
    "0 and 255": lambda labels: Image.fromarray(labels * 255),
    "0 and 1": Image.fromarray,
    "1-bit": lambda labels: Image.fromarray(labels > 0),
    "grey as RGB": lambda labels: Image.fromarray(labels * 255).convert("RGB"),
    "opaque RGBA": lambda labels: Image.fromarray(labels * 255).convert("RGBA"),
    "16-bit": lambda labels: Image.fromarray(labels.astype(np.uint16) * 65535),
    "dark red palette": paletted,
    "dark red RGB": lambda labels: paletted(labels).convert("RGB"),
    "alpha": in_alpha,
}


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_binary_masks_give_labels_0_and_1(source, form):
    source.save_masks(BINARY_FORMS[form])
    source.convert()
    source.assert_labels_true()
    assert load_json(source.out / "dataset.json")["labels"] == {"background": 0, "foreground": 1}


def test_binary_forms_mix_in_one_folder(source):
    for name, form in zip(source.truths, list(BINARY_FORMS.values())[1:], strict=True):
        source.save_masks(form, names=[name])
    source.convert()
    source.assert_labels_true()


def test_palette_index_decides_the_label_and_rgb_copies_follow(source):
    source.add_second_class()
    source.save_masks(paletted)
    source.save_masks(lambda labels: paletted(labels).convert("RGB"), names=["0", "1"])
    source.convert()
    source.assert_labels_true()


@pytest.mark.parametrize("ending", [".jpg", ".png"])
def test_noisy_and_soft_masks_split_at_mid_grey(source, ending):
    source.save_masks(lambda labels: Image.fromarray(labels * 255).filter(ImageFilter.GaussianBlur(1)), ending)
    source.convert()
    for name in source.truths:
        np.testing.assert_array_equal(source.label(name), pixels(source.masks / f"{name}{ending}") > 127)


def test_solid_grey_levels_are_classes(source):
    source.add_second_class()
    source.save_masks(lambda labels: Image.fromarray(labels * 100))
    source.convert()
    source.assert_labels_true()


def test_grey_levels_in_a_jpeg_are_never_merged(source):
    source.add_second_class()
    source.save_masks(lambda labels: Image.fromarray(labels * 100), ".jpg")
    assert "several classes" in source.refusal()


def test_one_object_in_different_values_asks_for_the_mapping(source):
    source.save_masks(lambda labels: Image.fromarray(labels * 128), names=["3"])
    assert "128 in 1 masks, such as 3.png" in source.refusal()
    assert "3.png: holds 128" in source.refusal("--labels", "organ=255")
    source.convert("--labels", "organ=128,white")
    source.assert_labels_true()


def test_few_inverted_masks_are_corrected_and_listed(source, capsys):
    source.save_masks(lambda labels: Image.fromarray(255 - labels * 255), names=["2", "5"])
    source.convert()
    source.assert_labels_true()
    assert "inverted masks put right: 2, 5" in capsys.readouterr().out


def test_many_inverted_masks_stop_by_name_until_the_user_says(source):
    source.save_masks(lambda labels: Image.fromarray(255 - labels * 255), names="0123")
    assert source.refusal().splitlines()[1:] == ["  0", "  1", "  2", "  3"]
    source.convert("--inverted", *"0123")
    source.assert_labels_true()


@pytest.mark.parametrize("close_ups", ["0", "0123", "01234567"])
def test_objects_that_fill_the_picture_are_left_alone(source, close_ups):
    for name in close_ups:
        source.truths[name] = 1 - source.truths[name]
        Image.fromarray(photo_of(source.truths[name])).save(source.images / f"{name}.png")
    source.save_masks(BINARY_FORMS["0 and 255"])
    source.convert()
    source.assert_labels_true()


def test_every_colour_mode_becomes_rgb_without_clipping(source):
    colour = Image.fromarray(photo_of(source.truths["0"]))
    grey = np.asarray(colour.convert("L"))
    forms = {
        "0.png": (colour.convert("RGBA"), colour),
        "1.png": (colour.convert("L"), np.dstack([grey] * 3)),
        "2.png": (Image.fromarray(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        "3.tif": (colour.convert("CMYK"), colour),
    }
    for name, (picture, _) in forms.items():
        (source.images / name).with_suffix(".png").unlink()
        picture.save(source.images / name)
    source.convert()
    for name, (_, expected) in forms.items():
        np.testing.assert_array_equal(source.image(name[0]), expected)


@pytest.mark.parametrize("mask_frame", ["upright", "stored", "stored with the tag"])
def test_exif_turns_keep_image_and_mask_together(source, mask_frame):
    for (name, truth), (orientation, turn) in zip(source.truths.items(), TO_STORED.items(), strict=False):
        exif = Image.Exif()
        exif[0x0112] = orientation
        (source.images / f"{name}.png").unlink()
        Image.fromarray(photo_of(truth)).transpose(turn).save(source.images / f"{name}.jpg", exif=exif)
        if mask_frame != "upright":
            tag = {"exif": exif} if "tag" in mask_frame else {}
            Image.fromarray(truth * 255).transpose(turn).save(source.masks / f"{name}.png", **tag)
    source.convert()
    source.assert_labels_true()
    assert mean_dice((source.image(name)[..., 0] > 130, truth) for name, truth in source.truths.items()) > 0.97


def test_names_pair_across_case_suffix_accents_and_dots(source):
    names = {
        "0": ("IMG 1.PNG", "img 1_mask.png", "IMG_1"),
        "1": ("Zoé.v2.png", unicodedata.normalize("NFD", "zoé.v2.png"), "Zoe_v2"),
        "2": ("舌.png", "舌-label.png", "舌"),
        "3": ("image_9.png", "mask_9.png", "image_9"),
        "4": ("left_seg.png", "left_seg.png", "left-seg"),
    }
    for old, (image, mask, _) in names.items():
        (source.images / f"{old}.png").rename(source.images / image)
        (source.masks / f"{old}.png").rename(source.masks / mask)
    source.convert()
    for old, (image, _, case) in names.items():
        np.testing.assert_array_equal(source.label(case), source.truths[old])
        assert load_json(source.out / "cases.json")[case]["source"] == image


def test_two_files_with_one_case_name_stop(source):
    for folder in (source.images, source.masks):
        (folder / "0.png").rename(folder / "a b.png")
        (folder / "1.png").rename(folder / "a_b.png")
    assert f"{source.images / 'a b.png'} and {source.images / 'a_b.png'}" in source.refusal()


def test_clutter_is_ignored_and_the_source_is_unchanged(source):
    (source.images / "__MACOSX").mkdir()
    for name in ("._0.png", ".DS_Store", "Thumbs.db", "__MACOSX/1.png"):
        (source.images / name).write_bytes(b"clutter")
    before = snapshot(source.root)
    source.convert()
    assert load_json(source.out / "dataset.json")["numTraining"] == 8
    assert snapshot(source.root) == before
    assert pixels(source.out / "contact_sheet.png").shape[1] > 8 * 160


def test_one_message_lists_every_bad_file(source):
    (source.masks / "0.png").unlink()
    (source.images / "1.png").unlink()
    Image.fromarray(blob((30, 40))).save(source.masks / "2.png")
    (source.images / "3.png").write_bytes((source.images / "3.png").read_bytes()[:900])
    (source.masks / "3.png").write_bytes(b"")
    Image.new("RGB", (80, 60), "grey").save(source.images / "4.png")
    message = source.refusal()
    for expected in ("0.png: has no mask", "1.png: has no image", "2.png: has size 40 x 30", "4.png: is constant"):
        assert expected in message
    assert message.count("3.png: is truncated") == 2


def test_a_header_that_claims_too_many_pixels_is_refused(source):
    data = (source.images / "0.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 90_000, 90_000) + data[24:29]
    (source.images / "0.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "0.png: is larger than the limit of 250 megapixels" in source.refusal()


@pytest.mark.parametrize(("prefix", "options"), [("Patient", ()), ("id", ("--group", r"id(\d+)"))])
def test_a_patient_is_never_on_both_sides(source, prefix, options):
    for folder in (source.images, source.masks):
        for number in range(8):
            for visit in "ab":
                shutil.copy(folder / f"{number}.png", folder / f"{prefix}{number}_{visit}.png")
            (folder / f"{number}.png").unlink()
    source.convert(*options)
    splits = load_json(source.out / "splits_final.json")
    assert sum(len(split["val"]) for split in splits) == 16
    for split in splits:
        assert not {name[:-2] for name in split["train"]} & {name[:-2] for name in split["val"]}


def test_a_taken_id_is_replaced_only_on_request(source, home):
    source.convert()
    stale = home.preprocessed / "Dataset007_Set"
    stale.mkdir(parents=True)
    with pytest.raises(SystemExit, match="Id 7 is taken"):
        source.convert("--name", "Other")
    source.convert("--name", "Other", "--overwrite")
    assert [path.name for path in home.raw.iterdir()] == ["Dataset007_Other"]
    assert not stale.exists()


def test_overwrite_never_removes_the_source(source):
    source.convert()
    source.images, source.masks = source.out / "imagesTr", source.out / "labelsTr"
    with pytest.raises(SystemExit, match="The source lies in"):
        source.convert("--overwrite")
    source.assert_labels_true()


def test_an_interruption_leaves_the_old_set_and_nothing_else(source, monkeypatch):
    source.convert()
    before, save = snapshot(source.raw), photos.write_image

    def interrupt(path, *arguments):
        if path.name == "5.png":
            raise KeyboardInterrupt
        save(path, *arguments)

    monkeypatch.setattr(photos, "write_image", interrupt)
    with pytest.raises(SystemExit, match="130"):
        source.convert("--overwrite")
    assert snapshot(source.raw) == before


def test_biohit_layout_takes_the_plain_photographs(source, home):
    shutil.copytree(source.masks, source.root / "BioHit/groundtruth/mask")
    source.masks.rename(source.root / "BioHit/groundtruth/images")
    source.images.rename(source.root / "BioHit/dataset")
    cli("convert", "tongue", shutil.make_archive(home.root / "biohit", "zip", source.root))
    written = pixels(home.raw / "Dataset501_Tongue/imagesTr/0_0000.png")
    np.testing.assert_array_equal(written, photo_of(source.truths["0"]))


@pytest.mark.parametrize(("void", "dtype"), [(255, np.uint8), (65535, np.uint16)])
def test_a_void_value_is_a_question_and_no_class_is_lost(source, void, dtype):
    source.add_second_class()
    for truth in source.truths.values():
        truth[:2, 5:30] = 3
    source.save_masks(lambda labels: Image.fromarray(np.array([0, 1, 2, void], dtype)[labels]))
    assert f"--labels ignore={void}" in source.refusal()
    source.convert("--labels", f"ignore={void}")
    source.assert_labels_true()
    assert load_json(source.out / "dataset.json")["labels"]["ignore"] == 3


def test_thin_classes_beside_a_void_value_are_not_taken_for_a_soft_edge(source):
    for truth in source.truths.values():
        truth[:] *= 13
        truth[45:57, 60:75] = np.arange(1, 13)[:, None]
    source.save_masks(lambda labels: Image.fromarray(np.where(labels == 13, 255, labels).astype(np.uint8)))
    source.convert("--labels", "ignore=255")
    source.assert_labels_true()


def test_jpeg_masks_in_two_colours_are_kept_apart(source):
    source.save_masks(lambda labels: paletted(labels, [(0, 0, 0), (255, 0, 0)]).convert("RGB"), ".jpg", "0123")
    source.save_masks(lambda labels: paletted(labels, [(0, 0, 0), (0, 255, 0)]).convert("RGB"), ".jpg", "4567")
    assert "different values" in source.refusal()
    source.convert("--labels", "artery=red", "vein=lime")
    for name, truth in source.truths.items():
        assert mean_dice([(source.label(name) == (1 if name < "4" else 2), truth)]) > 0.95


def test_thin_lines_of_two_colours_in_a_jpeg_are_refused(source):
    lines = np.zeros((60, 80, 3), np.uint8)
    lines[10:13, :, 0], lines[30:33, :, 2] = 255, 255
    source.save_masks(lambda labels: Image.fromarray(lines), ".jpg")
    assert "several classes" in source.refusal()


@pytest.mark.parametrize("colours", [[(0, 0, 255, 255), (255, 0, 0, 90)], [(0, 0, 0, 90), (0, 0, 0, 200)]])
def test_a_translucent_class_is_kept(source, colours):
    source.add_second_class()
    source.save_masks(lambda labels: Image.fromarray(np.array([(0, 0, 0, 0), *colours], np.uint8)[labels]))
    source.convert()
    source.assert_labels_true()


@pytest.mark.parametrize(
    ("dtype", "channels", "ending"),
    [
        (np.uint8, 1, ".png"),
        (np.uint16, 1, ".png"),
        (np.uint8, 4, ".tif"),
        (np.float32, 1, ".tif"),
        (np.uint16, 3, ".tif"),
        (np.uint8, 2, ".tif"),
        (np.uint16, 2, ".tif"),
        (np.float32, 5, ".tif"),
    ],
)
def test_pictures_keep_their_depth_and_channels(source, dtype, channels, ending):
    for name in source.truths:
        values = np.random.default_rng(int(name)).uniform(0, 255 if dtype == np.uint8 else 60000, (60, 80, channels))
        values = values.astype(dtype)
        (source.images / f"{name}.png").unlink()
        if ending == ".png" or dtype == np.uint8:
            Image.fromarray(values.squeeze()).save(source.images / f"{name}.png")
        else:
            layout = {"photometric": "rgb" if channels == 3 else "minisblack", "planarconfig": "contig"}
            tifffile.imwrite(source.images / f"{name}.tif", values.squeeze(), **layout if channels > 1 else {})
    source.convert()
    description = load_json(source.out / "dataset.json")
    assert (len(description["channel_names"]), description["file_ending"]) == (channels, ending)
    written, _ = EMFImageIO().read_images([str(source.out / f"imagesTr/7_0000{ending}")])
    np.testing.assert_array_equal(written[:, 0].transpose(1, 2, 0), values)
    np.testing.assert_array_equal(
        EMFImageIO().read_seg(str(source.out / f"labelsTr/7{ending}"))[0][0, 0], source.truths["7"]
    )


def test_two_observers_in_one_folder_need_a_choice(source, capsys):
    for name in source.truths:
        (source.images / f"{name}.png").rename(source.root / f"Image_0{name}L.png")
        shutil.copy(source.masks / f"{name}.png", source.root / f"Image_0{name}L_1stHO.png")
        (source.masks / f"{name}.png").rename(source.root / f"Image_0{name}L_2ndHO.png")
    source.images = source.masks = source.root
    assert "has several masks" in source.refusal()
    source.images, source.masks = source.root / "*L.png", source.root / "*_1stHO.png"
    source.convert()
    np.testing.assert_array_equal(source.label("Image_03L"), source.truths["3"])
    assert "as in Image_00L.png with Image_00L_1stHO.png" in capsys.readouterr().out
