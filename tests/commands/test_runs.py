"""nnunet-emf run: its length, its verdict, small sets and fine-tuning."""

import re
import shutil
from importlib.metadata import version

import numpy as np
import pytest
import torch
from little_study import NAME, NETWORK, LittleStudy
from PIL import Image
from samples import cli, edit_json, load_json, pixels

from nnunet_emf.host.postprocessing import choose_postprocessing
from nnunet_emf.runs import distill
from nnunet_emf.runs.verdict import advice_on_length, verdict
from nnunet_emf.trainers.schedule import Schedule, default_epochs


def test_a_run_begins_with_a_forecast_and_ends_with_a_verdict(first_run):
    study, output = first_run
    assert output.index("Expect 1 fold to train for") < output.index("$ ")
    assert re.search(r"Verdict:\n  Mean Dice is 0\.\d+ on held-out cases", output)
    assert "Longer training is" in output
    assert (study.model / "crossval_results_folds_0/postprocessing.json").is_file()


def test_a_longer_length_trains_on_and_new_folds_keep_it(study):
    first_loss = study.checkpoint()["logging"]["train_losses"][0]
    study.go(epochs=3)
    assert study.steps() == 6 and study.checkpoint()["logging"]["train_losses"][0] == first_loss
    assert "Fold 0 is finished already" in study.go(folds=(0, 1), epochs=None)
    assert (study.steps(0), study.steps(1)) == (6, 6)


def test_without_a_length_the_forecast_and_the_trainer_fit_the_set(study):
    shutil.rmtree(study.model)
    assert "(5,000 steps)" in study.go(epochs=None)
    assert len(study.checkpoint()["logging"]["train_losses"]) == 20


@pytest.mark.parametrize(("cases", "classes", "epochs"), [(6, 1, 20), (160, 3, 55), (19, 135, 100)])
def test_the_default_length_grows_with_the_set_and_the_device(cases, classes, epochs):
    labels = {"background": 0, **{str(label): label for label in range(1, classes + 1)}, "ignore": classes + 1}
    description = {"numTraining": cases, "labels": labels}
    assert (default_epochs(description, "cpu"), default_epochs(description, "cuda")) == (epochs, 3 * epochs)


def run_through(schedule, epochs_done=0):
    schedule.follow_environment(epochs_done)
    rates = []
    for epoch in range(epochs_done, schedule.epochs):
        for _ in range(schedule.steps_for(epoch)):
            rates.append(schedule.learning_rate_factor)
            schedule.count_step()
            schedule.seconds, schedule.seconds_per_step = schedule.seconds + 0.1, 0.1 / schedule.ranks
    return rates


@pytest.mark.parametrize("trial", [("minutes", 0.2), ("minutes", 1.5), ("epochs", 1)])
@pytest.mark.parametrize(("longer", "steps"), [(("minutes", 5), 3000), (("epochs", 4), 1000)])
def test_any_trial_goes_on_to_any_longer_length(monkeypatch, trial, longer, steps):
    schedule, wish = Schedule(), {"minutes": None, "epochs": None} | dict([longer])
    monkeypatch.setenv(f"nnUNet_emf_{trial[0]}", str(trial[1]))
    run_through(schedule)
    assert schedule.is_short_of(**wish)
    monkeypatch.delenv(f"nnUNet_emf_{trial[0]}")
    monkeypatch.setenv(f"nnUNet_emf_{longer[0]}", str(longer[1]))
    rates = run_through(schedule, schedule.epochs)
    assert (schedule.steps, schedule.length) == (steps, dict([longer]))
    assert rates[0] > 0.1 and rates[-1] < 0.01 and not schedule.is_short_of(**wish)


def test_ranks_share_the_steps_of_a_length_in_epochs(monkeypatch):
    monkeypatch.setenv("nnUNet_emf_epochs", "4")
    rates = run_through(Schedule(ranks=4))
    assert len(rates) == 250 and rates[-1] < 0.01


@pytest.mark.parametrize(
    ("train", "val", "steps", "dice", "helps"),
    [
        ([-0.3, -0.5, -0.7], [-0.3, -0.5, -0.7], 25000, 0.8, True),
        ([-0.5, -0.7, -0.7], [-0.5, -0.7, -0.7], 25000, 0.8, False),
        ([-0.5, -0.8, -0.9], [-0.5, -0.5, -0.4], 1000, 0.6, False),
        ([0.5], [0.5], 250, 0.0, True),
        ([-0.3, -0.5, -0.9], [-0.3, -0.5, -0.9], 250, 0.99, False),
    ],
)
def test_whether_longer_training_helps(train, val, steps, dice, helps):
    assert advice_on_length(train, val, steps, dice)[0] is helps


@pytest.mark.parametrize(("dice", "expected"), [(0.0, "Not learnt"), (0.9, "Next: nnunet-emf predict")])
def test_only_a_model_that_learnt_its_classes_is_recommended(study, dice, expected):
    def score(summary):
        for case in summary["metric_per_case"]:
            case["metrics"]["1"]["Dice"] = dice

    edit_json(study.model / "fold_0/validation/summary.json", score)
    assert re.findall("Not learnt|Next: nnunet-emf predict", verdict(study.model)) == [expected]


def test_the_verdict_names_the_right_class_among_many(study):
    def score(summary):
        for case in summary["metric_per_case"]:
            case["metrics"] = {key: {"Dice": float(key != "10"), "n_ref": 1} for key in sorted(map(str, range(1, 12)))}

    edit_json(study.model / "fold_0/validation/summary.json", score)
    edit_json(study.model / "dataset.json", lambda content: content.update(labels={f"c{n}": n for n in range(12)}))
    assert "Not learnt: c10 (Dice 0.00)." in verdict(study.model)


@pytest.mark.parametrize("others_have_two_pieces", [False, True])
def test_one_fold_keeps_the_largest_piece_only_if_all_labels_allow_it(study, others_have_two_pieces):
    fold = study.model / "fold_0"
    for label in study.labels():
        speckled, found = pixels(label), fold / "validation" / label.name
        speckled[-4:, -4:] = 1
        if found.exists() or others_have_two_pieces:
            Image.fromarray(speckled).save(found if found.exists() else label)
    file = study.model / "crossval_results_folds_0/postprocessing.json"
    choose_postprocessing([fold], file)
    assert load_json(file)["postprocessing_kwargs"] == ([] if others_have_two_pieces else [{"labels_or_regions": [1]}])


def test_one_patient_trains_fold_all(tmp_path):
    study = LittleStudy.of(tmp_path, 1)
    assert "has one patient" in study.go(status=1)
    assert "on the training cases, which flatters" in study.go(folds=())
    assert [fold.name for fold in study.model.glob("fold_*")] == ["fold_all"]


@pytest.mark.parametrize("is_converted", [True, False])
def test_two_patients_and_a_class_that_no_case_has(tmp_path, is_converted):
    study = LittleStudy.of(tmp_path, 2)
    edit_json(study.set / "dataset.json", lambda content: content["labels"].update(rare=2))
    if not is_converted:
        for name in ("cases.json", "splits_final.json"):
            (study.set / name).unlink()
    output = study.go(folds=(0, 1, 2) if is_converted else ())  # the converter's fold 2 repeats its fold 0
    assert "and the whole run for about" in output
    assert "Not checked, as no validation case has them: rare" in output
    assert "nan" not in output.partition("Post-processing")[2].split()
    assert len(load_json(study.model / "crossval_results_folds_0_1/summary.json")["metric_per_case"]) == 2


@pytest.mark.parametrize(
    ("part", "cause"), [("all", "All masks of"), ("train", "this fold's training cases are empty")]
)
def test_empty_masks_stop_before_training(study, part, cause):
    shutil.rmtree(study.model)
    training = load_json(study.set / "splits_final.json")[0]["train"]
    for label in study.labels():
        if part == "all" or label.stem in training:
            Image.fromarray(np.zeros_like(pixels(label))).save(label)
    output = study.go(status=1)
    assert cause in output and "Traceback" not in output
    assert not list(study.model.glob("*/*.pth"))


def test_folds_that_do_not_exist_are_refused_before_anything_moves(study, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli("run", 7, "--folds", -1)
    assert "-1 is not a fold" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="There is no fold 5"):
        cli("run", 7, *NETWORK, "--folds", 5, "--restart")
    assert study.steps() == 2


def make_it_find_only(label, study):
    checkpoint = study.checkpoint()
    for name, tensor in checkpoint["network_weights"].items():
        if ".seg_layers." in name and tensor.shape == (2,):
            tensor[:] = 1e3 * torch.eye(2)[label]
    torch.save(checkpoint, study.model / "fold_0/checkpoint_final.pth")


def test_a_students_labels_are_consecutive_whatever_values_the_teacher_writes(study):
    make_it_find_only(1, study)
    edit_json(study.model / "dataset.json", lambda content: content.update(label_values=[0, 7]))
    shutil.rmtree(study.set / "labelsTr")
    distill._label(study.model, ["0"], study.set, ".png", "cpu")
    assert np.unique([pixels(file) for file in study.set.glob("labelsTr/*.png")]).tolist() == [1]


def test_a_teacher_that_finds_nothing_stops_before_training(study):
    make_it_find_only(0, study)
    output = study.run("nnunet-emf", "distill", "-m", study.model, "-o", study.root / "student.onnx", status=1)
    assert "The teacher finds nothing" in output and "nnUNetv2_train" not in output


def test_pretrained_weights_have_plans_of_their_own(study):
    import timm

    file = study.root / "imagenet weights.pth"
    torch.save(timm.create_model("mobilenetv4_conv_small").state_dict(), file)
    study.go("--pretrained", file.name)
    plans = (study.results / NAME / "PPANTrainer__PPANPlans_tiny_pretrained__2d/plans.json").read_text()
    assert "mobilenetv4" in plans and str(study.root) not in plans
    assert "ImageNet weights" in (study.results / NAME / "report_parts/methods.txt").read_text()


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capsys.readouterr().out == f"nnunet-emf {version('nnunet-emf')}\n"


def test_run_ends_with_a_report_that_marks_unfinished_folds(photo_model):
    (model,) = load_json(photo_model.parent / "report.json")["models"]
    summary = load_json(photo_model / "fold_0/validation/summary.json")
    assert model["overall"]["mean"]["dice"]["mean"] == pytest.approx(summary["foreground_mean"]["Dice"])
    assert model["unscored_folds"] == dict.fromkeys("1234", "not started")
    assert "without fold 1, 2, 3, 4" in (photo_model.parent / "report.html").read_text()
    methods = (photo_model.parent / "report_parts/methods.txt").read_text()
    patch = load_json(photo_model / "plans.json")["configurations"]["2d"]["patch_size"]
    assert f"patches of {patch[0]} x {patch[1]}" in methods and "[1] Yang T" in methods
