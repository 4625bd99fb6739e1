"""predict replaces only an untouched output that it made from the same scan, and skips only what is current."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
import SimpleITK as sitk
from PIL import Image, PngImagePlugin
from samples import failure, predict, save_nifti, snapshot, voxels

from nnunet_emf import Predictor
from nnunet_emf.errors import UserError
from nnunet_emf.prediction.batch import Options, predict_files
from nnunet_emf.system.ledger import Ledger
from nnunet_emf.system.locks import locked

VOLUME_MODEL = "nnUNet_results/Dataset001_Blobs/EMFformerTrainer__EMFformerPlans__2d"


@pytest.fixture
def other_model(model, tmp_path):
    graph = onnx.load(model)
    weights = max(graph.graph.initializer, key=lambda each: len(each.raw_data))
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.5, weights.name))
    onnx.save(graph, tmp_path / "other.onnx")
    return tmp_path / "other.onnx"


def save_as(path, scan):
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(sitk.GetImageFromArray(scan.T), path)


def correct(mask):
    """As an editor does that keeps the whole header."""
    if mask.suffix == ".png":
        with Image.open(mask) as picture:
            texts = PngImagePlugin.PngInfo()
            texts.add_text("Software", picture.info["Software"])
            picture.putpixel((0, 0), 1)
            picture.save(mask, pnginfo=texts)
    elif ".nii" in mask.name:
        image = nibabel.load(mask, mmap=False)
        labels = np.asarray(image.dataobj)
        labels[0, 0, 0] = 1
        nibabel.Nifti1Image(labels, None, image.header).to_filename(mask)
    else:
        image = sitk.ReadImage(mask)
        image[0, 0, 0] = 1
        sitk.WriteImage(image, mask)


@pytest.mark.parametrize("options", [(), ("--skip-existing",)])
@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha", ".png"])
def test_a_corrected_mask_is_kept_and_the_others_finish(released, scan, tmp_path, ending, options):
    source, output = tmp_path / "in", tmp_path / "out"
    model = released / ("photo.onnx" if ending == ".png" else "volume.onnx")
    source.mkdir()
    if ending == ".png":
        shutil.copy(released / "scans/photo.png", source / "a.png")
    else:
        save_as(source / f"a{ending}", scan)
    predict(model, source, output)
    mask = output / f"a{ending}"
    predicted = mask.read_bytes()
    correct(mask)
    corrected = mask.read_bytes()
    shutil.copy(source / f"a{ending}", source / f"b{ending}")
    assert f"{mask}: was changed" in failure(model, source, output, *options)
    assert mask.read_bytes() == corrected
    assert (output / f"b{ending}").read_bytes() == predicted
    predict(model, source, output, "--overwrite", *options)
    assert mask.read_bytes() == predicted


@pytest.mark.parametrize("options", [(), ("--skip-existing",)])
@pytest.mark.parametrize("ending", [".nii.gz", ".mhd", ".hdr"])
def test_the_mask_of_another_scan_with_the_same_name_is_kept(model, scan, tmp_path, ending, options):
    save_as(tmp_path / f"A/t1{ending}", scan)
    save_as(tmp_path / f"B/t1{ending}", scan[::-1])
    predict(model, tmp_path / "A", tmp_path / "out")
    before = snapshot(tmp_path / "out")
    assert "was made from another scan" in failure(model, tmp_path / "B", tmp_path / "out", *options)
    assert snapshot(tmp_path / "out") == before


def test_a_mask_without_a_record_is_kept_whatever_its_header_says(model, folders):
    predict(model, *folders)
    (record,) = folders[1].glob(".*/a.nii.gz.json")
    record.write_text("[{")
    assert "a.nii.gz: exists and is not a prediction" in failure(model, *folders)
    shutil.rmtree(record.parent)
    assert "a.nii.gz: exists and is not a prediction" in failure(model, *folders, "--skip-existing")


def test_copied_scans_masks_and_models_are_still_current(model, folders, tmp_path, capsys):
    predict(model, *folders)
    copies = [shutil.copytree(each, tmp_path / "disk" / each.name, copy_function=shutil.copy) for each in folders]
    predict(shutil.copy(model, tmp_path / "renamed.onnx"), *copies, "--skip-existing")
    assert "Wrote 0 masks" in capsys.readouterr().out


def test_another_model_skips_nothing_and_leaves_no_stale_extra(model, other_model, folders, tmp_path):
    predict(model, *folders, "--probabilities", "--overlays")
    before = np.load(folders[1] / "a.npz")["probabilities"]
    predict(other_model, *folders, "--skip-existing")
    expected = Predictor(other_model).predict(folders[0] / "a.nii.gz", probabilities=True)
    np.testing.assert_array_equal(voxels(folders[1] / "a.nii.gz").T, expected.labels)
    np.testing.assert_array_equal(np.load(folders[1] / "a.npz")["probabilities"], expected.probabilities)
    assert not np.array_equal(before, expected.probabilities)


def test_an_extra_that_is_missing_is_not_skipped(model, folders):
    predict(model, *folders)
    predict(model, *folders, "--skip-existing", "--overlays")
    assert (folders[1] / "a.overlay.png").is_file()


def test_a_model_of_a_later_host_is_not_called_unfinished(released, tmp_path):
    folder = shutil.copytree(released / VOLUME_MODEL, tmp_path / "model")
    (folder / "fold_0/checkpoint_final.pth").rename(folder / "fold_0/checkpoint_final.safetensors")
    with pytest.raises(UserError, match=r"nnU-Net 2\.9"):
        Predictor(folder)


def test_weights_folds_mirroring_and_postprocessing_each_make_another_model(released, tmp_path):
    folder = shutil.copytree(released / VOLUME_MODEL, tmp_path / "model")
    predictor = Predictor(folder)
    digests = [predictor.digest()]
    assert digests == [Predictor(released / VOLUME_MODEL).digest()]
    next(predictor.networks[0].parameters()).data += 1
    digests.append(predictor.digest())
    shutil.copy(folder / "fold_0/checkpoint_final.pth", folder / "fold_1")
    digests.append(Predictor(folder).digest())
    (folder / "crossval_results_folds_0").mkdir()
    choice = {"postprocessing_kwargs": [{"labels_or_regions": [1]}]}
    (folder / "crossval_results_folds_0/postprocessing.json").write_text(json.dumps(choice))
    digests.append(Predictor(folder).digest())
    digests += [Predictor(released / "nnUNet_results/Dataset002_Tongue", mirror=each).digest() for each in (0, 1)]
    assert len(set(digests)) == 6


def test_a_correction_during_the_prediction_is_kept(model, folders, monkeypatch):
    predict(model, *folders)
    segment = Predictor.segment

    def slowly(*arguments):
        correct(folders[1] / "a.nii.gz")
        return segment(*arguments)

    monkeypatch.setattr(Predictor, "segment", slowly)
    assert "was changed" in failure(model, *folders, "--overlays")
    assert voxels(folders[1] / "a.nii.gz")[0, 0, 0] == 1
    assert not list(folders[1].glob("*.png"))


def test_a_stop_between_record_and_mask_loses_nothing(model, other_model, folders, monkeypatch, capsys):
    predict(model, *folders)
    rename = Path.replace

    def fail_for_masks(file, target):
        if target.suffix == ".gz":
            raise OSError("stopped")
        return rename(file, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_for_masks)
        assert "stopped" in failure(other_model, *folders)
    capsys.readouterr()
    predict(model, *folders, "--skip-existing")
    assert "Wrote 0 masks" in capsys.readouterr().out


def test_of_two_runs_at_once_with_one_name_exactly_one_wins(model, scan, tmp_path):
    for number in range(6):
        save_nifti(tmp_path / f"A/{number}.nii", scan)
        save_nifti(tmp_path / f"B/{number}.nii", scan[::-1])

    def run(folder):
        return predict_files(Predictor(model), tmp_path / folder, tmp_path / "out", Options())

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(run, "AB"))
    assert sum(outcome.written for outcome in outcomes) == sum(len(outcome.failures) for outcome in outcomes) == 6
    ledger = Ledger(tmp_path / "out")
    assert all(ledger.untouched(mask) for mask in ledger.outputs())


def test_the_lock_holds_against_another_process_and_ends_with_its_own(tmp_path):
    code = (
        "import os, pathlib, sys\nfrom nnunet_emf.system import locks\nlocks._WAIT_SECONDS = 0\n"
        "with locks.locked(pathlib.Path(sys.argv[1])): os._exit(7)"
    )
    command = [sys.executable, "-c", code, tmp_path / "lock"]
    with locked(tmp_path / "lock"):
        assert "cannot be locked" in subprocess.run(command, capture_output=True, text=True).stderr
    assert [subprocess.run(command).returncode for _ in range(2)] == [7, 7]


def test_outputs_name_no_path(model, scan, tmp_path):
    save_nifti(tmp_path / "Jane Doe/a.nii", scan)
    predict(model, tmp_path / "Jane Doe", tmp_path / "out", "--overlays")
    written = b"".join(snapshot(tmp_path / "out").values())
    assert [text for text in ("Jane", tmp_path.name, model.parent.name) if text.encode() in written] == []
