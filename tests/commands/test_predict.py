"""nnunet-emf predict, export and distill, and the Predictor class."""

import json
import shutil
import sys

import nibabel
import numpy as np
import onnx
import pytest
import SimpleITK as sitk
from dicom_samples import Study, save_all
from PIL import Image
from samples import (
    blob,
    edit_json,
    failure,
    figure_after,
    load_json,
    photo_of,
    pixels,
    predict,
    save_nifti,
    snapshot,
    voxels,
)

from nnunet_emf import Predictor
from nnunet_emf.errors import UserError
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.prediction.onnx_backend import import_runtime
from nnunet_emf.runs.phantom import make_phantom

AFFINE = np.diag([-1.5, -1.5, 3, 1])


@pytest.fixture
def scan():
    """An unseen phantom and its labels, as (x, y, z)."""
    return tuple(array.T for array in make_phantom(np.random.default_rng(99), (6, 32, 32)))


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in", tmp_path / "out"


def test_masks_agree_with_nnunetv2_predict(lab, volume_model, volume_export, folders, tmp_path):
    """Other spacings, several tiles, padding and a zero border."""
    source, _ = folders
    for number, (shape, spacing) in enumerate([((5, 50, 70), 1.0), ((7, 20, 26), 1.9), ((1, 32, 32), 1.5)]):
        image = np.pad(make_phantom(np.random.default_rng(number), shape)[0], ((0, 0), (3, 0), (0, 2)))
        save_nifti(source / f"case{number}_0000.nii.gz", image.T, np.diag([-spacing, -spacing, 3, 1]))
    lab.predict(volume_model, source, tmp_path / "stock")
    for model in (volume_model, volume_export):
        predict(model, source, tmp_path / model.name)
        pairs = [(voxels(file), voxels(tmp_path / model.name / file.name)) for file in tmp_path.glob("stock/*.nii.gz")]
        assert len(pairs) == 3
        assert mean_dice(pairs) > 0.995


def test_every_volume_format_and_axis_order_gives_the_same_anatomy(volume_export, scan, folders):
    source, output = folders
    save_nifti(source / "Zoé v1.2.nii.gz", scan[0], AFFINE)
    image = sitk.ReadImage(source / "Zoé v1.2.nii.gz")
    stored = {"a.nii": image, "b.nrrd": sitk.DICOMOrient(image, "SAR"), "deep/c.mha": sitk.DICOMOrient(image, "PIL")}
    (source / "deep").mkdir()
    for name, each in stored.items():
        sitk.WriteImage(each, source / name)
    predict(volume_export, source, output)
    expected = voxels(output / "Zoé v1.2.nii.gz")
    assert mean_dice([(expected, scan[1])]) > 0.9
    for name, each in stored.items():
        mask = sitk.ReadImage(output / name)
        assert (mask.GetSize(), mask.GetSpacing()) == (each.GetSize(), each.GetSpacing())
        np.testing.assert_allclose(mask.GetOrigin() + mask.GetDirection(), each.GetOrigin() + each.GetDirection())
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(mask, "LPS")).T, expected)
    predict(volume_export, source, output)  # each format's own masks are known again


def test_a_cine_volume_is_segmented_frame_by_frame(volume_export, scan, folders):
    source, output = folders
    frames = [scan[0], scan[0][::-1] * 2]
    save_nifti(source / "cine.nii.gz", np.stack(frames, axis=-1), pixdim=(1.5, 1.5, 3))
    predict(volume_export, source, output, "--probabilities", "--overlays")
    mask, predictor = nibabel.load(output / "cine.nii.gz"), Predictor(volume_export)
    np.testing.assert_array_equal(mask.affine, nibabel.load(source / "cine.nii.gz").affine)
    for number, frame in enumerate(frames):
        np.testing.assert_array_equal(mask.dataobj[..., number], predictor.predict(frame.T, (3, 1.5, 1.5)).labels.T)
    shares = np.load(output / "cine.npz")["probabilities"]
    np.testing.assert_allclose(shares.sum(axis=0), 1, atol=1e-5)
    np.testing.assert_array_equal(shares.argmax(axis=0).T, mask.dataobj)
    assert pixels(output / "cine.overlay.png").shape == (512, 512, 3)


def test_dicom_series_are_read_and_what_is_odd_is_named(volume_export, scan, folders, capsys):
    source, output = folders
    study, array = Study(spacing=(1.5, 1.5, 3)), scan[0].T.astype(np.int16)
    slices = study.series(array)
    save_all(source / "whole", [*slices, study.rtstruct(slices, {})])
    save_all(source / "gap", slices[:3] + slices[4:])
    predict(volume_export, source, output)
    said = capsys.readouterr().out
    assert "gap: its slices are unevenly spaced" in said
    assert "is a segmentation (RTSTRUCT); left out" in said
    assert voxels(output / "gap.nii.gz").shape == (32, 32, 5)
    mask, expected = (
        sitk.ReadImage(output / "whole.nii.gz"),
        Predictor(volume_export).predict(study.itk(array)).to_itk(),
    )
    assert mask.GetSpacing() == expected.GetSpacing() == (1.5, 1.5, 3)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(expected))


def test_any_error_in_one_scan_leaves_the_others(volume_export, scan, folders, monkeypatch):
    source, output = folders
    for name in "ab":
        save_nifti(source / f"{name}.nii.gz", scan[0], AFFINE)
    read = Predictor.read
    monkeypatch.setattr(
        Predictor, "read", lambda self, paths: read(self, paths) if "b." in paths[0].name else {}["key"]
    )
    assert "a.nii.gz: KeyError" in failure(volume_export, source, output)
    assert [file.name for file in output.glob("*.nii.gz")] == ["b.nii.gz"]


def test_bad_files_are_named_and_the_others_finish(volume_export, scan, folders):
    source, output = folders
    images = {
        "good": scan[0],
        "nan": np.where(scan[1] == 2, np.nan, scan[0]),
        "flat": np.ones_like(scan[0]),
        "cut": scan[0],
    }
    for name, image in images.items():
        save_nifti(source / f"{name}.nii.gz", image, AFFINE)
    (source / "cut.nii.gz").write_bytes((source / "cut.nii.gz").read_bytes()[:5000])
    save_nifti(source / "metres.nii.gz", scan[0], np.diag([0.0015, 0.0015, 0.003, 1]))
    Image.fromarray(photo_of(blob())).save(source / "photo.png")
    message = failure(volume_export, source, output)
    causes = (
        "nan.nii.gz: holds NaN",
        "flat.nii.gz: is constant",
        "cut.nii.gz: is truncated",
        "is it in mm",
        "photo.png: this model takes",
    )
    assert [cause for cause in causes if cause not in message] == []
    assert [file.name for file in output.glob("*.gz")] == ["good.nii.gz"]


def test_nan_stops_nnunetv2_predict_by_name(lab, volume_model, scan, folders):
    save_nifti(folders[0] / "nan_0000.nii.gz", np.where(scan[1] == 2, np.nan, scan[0]), AFFINE)
    assert "nan_0000.nii.gz: holds NaN" in lab.predict(volume_model, *folders, status=1)


def test_inputs_and_other_files_are_never_overwritten(volume_export, scan, folders):
    source, output = folders
    save_nifti(source / "a.nii.gz", scan[0], AFFINE)
    save_nifti(output / "a.nii.gz", scan[1], AFFINE)
    before = snapshot(source.parent)
    assert "is the input folder" in failure(volume_export, source, source, "--overwrite")
    assert "would replace the input" in failure(volume_export, source / "a.nii.gz", source, "--overwrite")
    assert "is not a prediction" in failure(volume_export, source, output)
    assert snapshot(source.parent) == before


def test_only_its_own_probabilities_are_replaced(volume_export, scan, folders):
    source, output = folders
    save_nifti(source / "a.nii.gz", scan[0], AFFINE)
    for _ in range(2):
        predict(volume_export, source, output, "--probabilities")
    assert list(np.load(output / "a.npz")) == ["probabilities"]
    np.savez(output / "a.npz", mine=[1])
    assert "a.npz: was changed" in failure(volume_export, source, output, "--probabilities")
    assert list(np.load(output / "a.npz")) == ["mine"]


def test_shards_share_the_work_and_a_rerun_skips_it(volume_export, scan, folders, capsys):
    source, output = folders
    for number in range(5):
        save_nifti(source / f"case{number}_0000.nii.gz", scan[0], AFFINE)
    predict(volume_export, source, output, "--shard", "1/2")
    assert sorted(file.name for file in output.glob("*.gz")) == ["case1.nii.gz", "case3.nii.gz"]
    predict(volume_export, source, output, "--skip-existing")
    assert "Wrote 3 masks" in capsys.readouterr().out


def keep_largest_part(model):
    (model / "crossval_results_folds_0").mkdir()
    choice = {"postprocessing_kwargs": [{"labels_or_regions": [1, 2]}]}
    (model / "crossval_results_folds_0/postprocessing.json").write_text(json.dumps(choice))


def test_the_hosts_postprocessing_is_applied(copied, scan):
    twins = np.concatenate([scan[0], scan[0]]).T

    def parts():
        labels = Predictor(copied).predict(twins, (3, 1.5, 1.5)).labels
        return sitk.GetArrayFromImage(sitk.ConnectedComponent(sitk.GetImageFromArray(np.uint8(labels > 0)), True)).max()

    assert parts() >= 2
    keep_largest_part(copied)
    assert parts() == 1


def test_an_array_lies_as_the_training_files_did(copied, scan, tmp_path):
    ras = [-1, 0, 0, 0, -1, 0, 0, 0, 1]
    edit_json(copied / "plans.json", lambda plans: plans["configurations"]["2d"]["emf"].update(usual_direction=ras))
    save_nifti(tmp_path / "ras.nii", scan[0], np.diag([1.5, 1.5, 3, 1]))
    predictor = Predictor(copied, mirror=False)
    from_file = predictor.predict(tmp_path / "ras.nii", probabilities=True).probabilities
    np.testing.assert_allclose(predictor.predict(scan[0].T, (3, 1.5, 1.5), True).probabilities, from_file, atol=1e-5)


def test_an_array_needs_its_spacing(volume_export, scan):
    with pytest.raises(UserError, match="needs a positive spacing"):
        Predictor(volume_export).predict(scan[0])


@pytest.mark.parametrize("fixture", ["photo_model", "photo_export"])
def test_photographs_at_any_size_name_and_rotation(request, fixture, folders):
    source, output = folders
    truth = blob((96, 128), 99)
    photo, exif = Image.fromarray(photo_of(truth)), Image.Exif()
    exif[0x0112] = 6
    photo.save(source / "IMG_0000.bmp")
    photo.resize((512, 384)).save(source / "IMG_0001.bmp")
    photo.transpose(Image.Transpose.ROTATE_90).save(source / "Zoé 1.2.JPG", exif=exif, quality=95)
    photo.convert("CMYK").save(source / "print.tif")
    predict(request.getfixturevalue(fixture), source, output, "--cutouts")
    mask = pixels(output / "IMG_0000.png")
    assert mean_dice([(mask, truth)]) > 0.9
    assert mean_dice([(pixels(output / "IMG_0001.png")[2::4, 2::4], mask)]) > 0.98
    for name in ("Zoé 1.2.png", "print.png"):
        assert mean_dice([(pixels(output / name), mask)]) > 0.98
    with Image.open(output / "IMG_0000.png") as viewed:
        assert set(np.unique(mask)) == {0, 1}
        assert viewed.convert("L").getextrema()[1] > 60
    np.testing.assert_array_equal(
        pixels(output / "IMG_0000.cutout.png"), np.array(photo.convert("RGBA")) * mask[..., None]
    )


def test_the_photograph_graph_needs_nothing_but_a_runtime(lab, photo_model, photo_export, folders):
    source, output = folders
    photo = np.pad(photo_of(blob((90, 70), 5)), ((4, 0), (0, 9), (0, 0)))
    Image.fromarray(photo).save(source / "a_0000.png")
    lab.predict(photo_model, source, output, "--save_probabilities")
    (mask,) = import_runtime().InferenceSession(photo_export).run(["mask"], {"pixels": photo})
    assert mean_dice([(mask, pixels(output / "a.png"))]) > 0.995
    shares = Predictor(photo_export).predict(photo, probabilities=True).probabilities
    assert np.abs(shares - np.load(output / "a.npz")["probabilities"][:, 0]).mean() < 0.002


def test_an_export_names_no_case_or_path(lab, volume_export, photo_export):
    for export in (volume_export, photo_export):
        content = export.read_bytes()
        for private in (lab.root.name, sys.prefix, "phantom_0", ".py"):
            assert private.encode() not in content
    description = json.loads(onnx.load(volume_export).metadata_props[0].value)
    assert (description["format"], description["labels"]) == (2, {"background": 0, "ring": 1, "core": 2})


def test_a_newer_or_foreign_file_is_refused(volume_export, tmp_path):
    model = onnx.load(volume_export)
    onnx.helper.set_model_props(model, {"nnunet_emf": '{"format": 99}'})
    onnx.save(model, tmp_path / "new.onnx")
    (tmp_path / "other.onnx").write_bytes(b"not a model")
    for name, cause in {"new.onnx": "newer nnunet-emf", "other.onnx": "is not a model from"}.items():
        with pytest.raises(UserError, match=cause):
            Predictor(tmp_path / name)


def test_an_int8_ensemble_reports_its_agreement(lab, fresh, copied, volume_export, scan, tmp_path):
    shutil.copytree(copied / "fold_0", copied / "fold_1")
    images, file = lab.raw / "Dataset001_Phantom/imagesTs", tmp_path / "small.onnx"
    output = fresh.run("nnunet-emf", "export", "-m", copied, "-o", file, "--int8", images)
    assert "2 of the model's folds" in output
    assert figure_after("agree with the float ones to Dice", output) > 0.9
    assert file.stat().st_size < 0.7 * 2 * volume_export.stat().st_size
    assert mean_dice([(Predictor(file).predict(scan[0].T, (3, 1.5, 1.5)).labels.T, scan[1])]) > 0.85
    assert "exists" in fresh.run("nnunet-emf", "export", "-m", copied, "-o", file, status=1)


def test_distill_makes_a_one_pass_model(lab, copied, scan, tmp_path):
    extra, file = lab.raw / "Dataset001_Phantom/imagesTs", tmp_path / "out/student.onnx"
    keep_largest_part(copied)
    output = lab.run("nnunet-emf", "distill", "-m", copied, "-o", file, "-i", extra, "--epochs", 1)
    held_out = load_json(lab.raw / "Dataset001_Phantom/splits_final.json")[0]["val"]
    assert f"12 training and {len(held_out)} validation cases" in output
    assert figure_after("agrees with its teacher to Dice", output) > 0.7
    assert "-pretrained_weights" in output
    student = Predictor(file)
    assert student.spec.mirror_axes == []
    assert student.spec.keep_largest == [[1, 2]]
    assert mean_dice([(student.predict(scan[0].T, (3, 1.5, 1.5)).labels.T, scan[1])]) > 0.7
    assert list(file.parent.iterdir()) == [file]
