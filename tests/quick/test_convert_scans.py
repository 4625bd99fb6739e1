"""ACDC, the Decathlon, archives and downloads."""

import gzip
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from collections import Counter
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from samples import cli, edit_json, load_json, save_nifti, snapshot, voxels

from nnunet_emf.dataset_conversion.replacing import staged
from nnunet_emf.errors import UserError
from nnunet_emf.runs.phantom import write_phantoms

SPACING = (1.25, 1.25, 8.0)


def write_patient(folder, group="NOR", frames=(4, 9), labelled=True):
    rng = np.random.default_rng(0)
    for frame in frames:
        stem = folder / f"{folder.name}_frame{frame:02d}"
        save_nifti(stem.with_suffix(".nii.gz"), rng.integers(1, 900, (12, 10, 4)).astype(np.int16), pixdim=SPACING)
        if labelled:
            labels = rng.integers(0, 4, (12, 10, 4)).astype(np.uint8)
            save_nifti(folder / f"{stem.name}_gt.nii.gz", labels, pixdim=SPACING)
    (folder / "Info.cfg").write_text(f"ED: {frames[0]}\nES: {frames[1]}\nGroup: {group}\nHeight: 170.0\n")
    (folder / "MANDATORY_CITATION.md").write_text("cite")


@pytest.fixture
def acdc(home):
    root = home.root / "ACDC"
    for number in range(1, 11):
        write_patient(root / f"database/training/patient{number:03d}", "DCM" if number <= 5 else "NOR")
    write_patient(root / "database/testing/patient101")
    write_patient(root / "database/testing/patient102", labelled=False)
    return root


@pytest.fixture
def task(home):
    write_phantoms(home.root / "download/Task04_Hippocampus", training=5, testing=1, size=16, slices=4)
    return home.root / "download/Task04_Hippocampus"


def refusal(home, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli("convert", *arguments)
    assert not list(home.raw.glob("*"))
    return str(stop.value)


@pytest.mark.parametrize(("level", "tests"), [("", 4), ("database", 4), ("database/training", 0), ("zip", 4)])
def test_acdc_converts_from_any_level(home, acdc, level, tests):
    cli("convert", "acdc", shutil.make_archive(acdc, "zip", acdc) if level == "zip" else acdc / level)
    (out,) = home.raw.iterdir()
    counts = [len(list(out.glob(f"{folder}/*"))) for folder in ("imagesTr", "labelsTr", "imagesTs", "labelsTs")]
    assert counts == [20, 20, tests, tests // 2]
    case = load_json(out / "cases.json")["patient003_frame04"]
    assert case == {"patient": "patient003", "group": "DCM", "phase": "ED", "test": False}


def test_acdc_folds_keep_patients_whole_and_balance_groups(home, acdc):
    cli("convert", "acdc", acdc)
    cases = load_json(home.raw / "Dataset027_ACDC/cases.json")
    for split in load_json(home.raw / "Dataset027_ACDC/splits_final.json"):
        assert Counter(cases[name]["group"] for name in split["val"]) == {"DCM": 2, "NOR": 2}
        assert not {cases[name]["patient"] for name in split["val"]} & {cases[n]["patient"] for n in split["train"]}


def test_acdc_headers_give_the_true_spacing_everywhere(home, acdc, capfd):
    cli("convert", "acdc", acdc)
    sitk.ProcessObject.SetGlobalWarningDisplay(True)
    for name in ("imagesTr/patient001_frame04_0000.nii.gz", "labelsTr/patient001_frame04.nii.gz"):
        path = home.raw / "Dataset027_ACDC" / name
        assert sitk.ReadImage(path).GetSpacing() == SPACING
        np.testing.assert_allclose(nibabel.affines.voxel_sizes(nibabel.load(path).affine), SPACING)
    assert "WARNING" not in capfd.readouterr().err


def test_files_saved_on_windows_give_the_same_result(home, acdc, task):
    for kind, source, pattern in (("acdc", acdc, "Info.cfg"), ("hippocampus", task, "dataset.json")):
        cli("convert", kind, source, "--id", 1, "--overwrite")
        clean = snapshot(home.raw)
        for file in source.rglob(pattern):
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
        cli("convert", kind, source, "--id", 1, "--overwrite")
        assert snapshot(home.raw) == clean


def test_acdc_lists_every_missing_file(home, acdc):
    training = acdc / "database/training"
    (training / "patient001/Info.cfg").unlink()
    (training / "patient002/patient002_frame09_gt.nii.gz").unlink()
    (training / "patient003/Info.cfg").write_text("ED: 1\nES: 9\n")
    message = refusal(home, "acdc", acdc)
    for expected in ("patient001/Info.cfg", "patient002_frame09_gt.nii.gz: is missing", "patient003_frame01.nii.gz"):
        assert expected in message


def change(path, edit, affine=None):
    save_nifti(path, edit(voxels(path)), nibabel.load(path).affine if affine is None else affine)


def test_float_labels_clutter_and_a_label_in_another_axis_order_are_accepted(home, task):
    truths = [voxels(task / f"labelsTr/phantom_00{number}.nii.gz") for number in (0, 1)]
    change(task / "labelsTr/phantom_000.nii.gz", lambda labels: labels.astype(np.float32))
    turned = task / "labelsTr/phantom_001.nii.gz"
    nibabel.load(turned).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(turned)
    (task / "imagesTr/._phantom_000.nii.gz").write_bytes(b"resource fork")
    cli("convert", "hippocampus", task)
    for number, truth in enumerate(truths):
        written = voxels(home.raw / f"Dataset004_Hippocampus/labelsTr/phantom_00{number}.nii.gz")
        np.testing.assert_array_equal(written, truth, strict=True)


def with_nan(image):
    image[0, 0, 0] = np.nan
    return image


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1000])


def claim_terabytes(path):
    data = bytearray(gzip.decompress(path.read_bytes()))
    data[42:48] = np.full(3, 30_000, np.int16).tobytes()
    path.write_bytes(gzip.compress(data))


SHEARED = np.array([[1.5, 0.4, 0, 0], [0, 1.5, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
FAULTS = {
    "holds NaN": ("images", partial(change, edit=with_nan)),
    "is constant": ("images", partial(change, edit=np.ones_like)),
    "is truncated": ("images", truncate),
    "claims 30000 x 30000 x 30000 voxels": ("images", claim_terabytes),
    "has a shear": ("images", partial(change, edit=np.copy, affine=SHEARED)),
    "holds labels [4]": ("labels", partial(change, edit=lambda labels: labels * 2)),
    "holds values that are not whole": ("labels", partial(change, edit=lambda labels: labels / np.float32(2))),
    "has size 15 x 16 x 4": ("labels", partial(change, edit=lambda labels: labels[1:])),
    "lies up to": ("labels", partial(change, edit=np.copy, affine=np.diag([-2.0, -2, 3, 1]))),
    "is listed in dataset.json, but missing": ("labels", lambda path: path.unlink()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_volume_is_refused_by_name(home, task, fault):
    kind, spoil = FAULTS[fault]
    spoil(task / f"{kind}Tr/phantom_002.nii.gz")
    assert f"{kind}Tr/phantom_002.nii.gz: {fault}" in refusal(home, "hippocampus", task)


def test_a_task_with_several_channels_is_split(home, task):
    for path in task.glob("images*/*"):
        change(path, lambda image: np.stack([image, -image], axis=-1))
    edit_json(task / "dataset.json", lambda content: content.update(modality={"0": "T2", "1": "ADC"}))
    cli("convert", "decathlon", task, "--id", 5, "--name", "Two")
    out, source = home.raw / "Dataset005_Two", voxels(task / "imagesTr/phantom_000.nii.gz")
    assert load_json(out / "dataset.json")["channel_names"] == {"0": "T2", "1": "ADC"}
    for channel in (0, 1):
        np.testing.assert_array_equal(voxels(out / f"imagesTr/phantom_000_000{channel}.nii.gz"), source[..., channel])


@pytest.mark.parametrize("kind", ["tar", "tar link", "zip"])
def test_archive_members_cannot_leave_the_target(home, kind):
    archive = home.root / "bad"
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("../../escaped", "x")
    else:
        with tarfile.open(archive, "w") as tar:
            if kind == "tar link":
                link = tarfile.TarInfo("link")
                link.type, link.linkname = tarfile.SYMTYPE, "../.."
                tar.addfile(link)
            tar.addfile(tarfile.TarInfo("../../escaped" if kind == "tar" else "link/escaped"), io.BytesIO())
    assert "outside" in refusal(home, "hippocampus", archive)
    assert not list(home.root.rglob("escaped"))


@pytest.mark.parametrize("kind", ["zip", "gztar", "bztar", "xztar", "zstdtar"])
def test_an_archive_of_any_compression_is_read_and_its_damage_named(home, task, kind):
    archive = Path(shutil.make_archive(home.root / "task", kind, task.parent, task.name))
    whole = archive.read_bytes()
    middle = len(whole) // 2
    archive.write_bytes(whole[:middle] + bytes(len(whole) - middle))
    assert "cannot be unpacked" in refusal(home, "decathlon", archive, "--id", 5, "--name", "Packed")
    archive.write_bytes(whole)
    cli("convert", "decathlon", archive, "--id", 5, "--name", "Packed")
    assert len(list(home.raw.glob("*/labelsTr/*"))) == len(list(task.glob("labelsTr/[!.]*")))


@pytest.mark.parametrize("name", ["Dataset005_Slow", "Dataset005_Other"])
def test_a_conversion_gives_way_to_one_that_took_its_id_meanwhile(home, task, name):
    with pytest.raises(UserError, match="took id 5"), staged(home.raw / name, []):
        cli("convert", "decathlon", task, "--id", 5, "--name", "Other")
    assert [path.name for path in home.raw.iterdir()] == ["Dataset005_Other"]
    assert (home.raw / "Dataset005_Other/dataset.json").is_file()


def test_download_checks_its_checksum(home, task):
    served = home.root / "served"
    shutil.make_archive(served / "Task04_Hippocampus", "tar", task.parent)
    md5 = hashlib.md5((served / "Task04_Hippocampus.tar").read_bytes()).hexdigest()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/Task04_Hippocampus.tar"
        arguments = ("hippocampus", home.root / "kept", "--download", "--url", url)
        try:
            assert f"has checksum {md5}" in refusal(home, *arguments)
            assert not list((home.root / "kept").iterdir())
            assert "404" in refusal(home, *arguments[:-1], url + "x")
            cli("convert", *arguments, "--md5", md5)
        finally:
            server.shutdown()
    assert load_json(home.raw / "Dataset004_Hippocampus/dataset.json")["numTraining"] == 5


def test_a_modality_with_spaces_is_ct(home, task):
    edit_json(task / "dataset.json", lambda content: content.update(modality={"0": " CT "}))
    cli("convert", "hippocampus", task)
    assert load_json(home.raw / "Dataset004_Hippocampus/dataset.json")["channel_names"] == {"0": "CT"}


def test_overwrite_never_removes_the_archive(home, task):
    cli("convert", "hippocampus", task)
    archive = shutil.make_archive(home.raw / "Dataset004_Hippocampus/download", "tar", task.parent)
    with pytest.raises(SystemExit, match="The source lies in"):
        cli("convert", "hippocampus", archive, "--overwrite")
