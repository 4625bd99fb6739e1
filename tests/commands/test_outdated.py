"""A model is current only for the data, the split and the plans that it was made from."""

import os
import shutil

import pytest
from little_study import MODEL, NAME, NETWORK, flip_a_pixel
from samples import cli, edit_json, load_json, snapshot

from nnunet_emf.host import contents
from nnunet_emf.host.record import model_changes


def mend_a_label(study):
    file = study.labels()[1]
    before = file.stat()
    flip_a_pixel(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` or an archive leaves it
    return f"labels changed: {file.stem}"


def retouch_an_image(study):
    flip_a_pixel(study.images()[0])
    return f"images changed: {study.labels()[0].stem}"


def add_a_case(study):
    study.add_case("newcomer")
    return "cases were added: newcomer"


def remove_a_case(study):
    label = study.labels()[0]
    for file in (label, *study.set.glob(f"imagesTr/{label.stem}_*")):
        file.unlink()
    return f"cases were removed: {label.stem}"


def rename_a_class(study):
    edit_json(study.set / "dataset.json", lambda content: content.update(labels={"background": 0, "other": 1}))
    return "entries of dataset.json changed: labels"


def convert_a_mended_mask(study):
    flip_a_pixel(study.source / "masks/2.png")
    study.convert("--overwrite")
    return "labels changed"


def edit_the_raw_split(study):
    edit_json(study.set / "splits_final.json", list.reverse)
    return "the split into folds changed"


def edit_the_copied_split(study):
    edit_json(study.preprocessed / NAME / "splits_final.json", list.reverse)
    return "the split into folds changed"


def edit_the_plans(study):
    plans = study.preprocessed / NAME / "PPANPlans_tiny.json"
    edit_json(plans, lambda content: content["configurations"]["2d"].update(batch_size=3))
    return "the plans changed"


DATA_EDITS = [mend_a_label, add_a_case, remove_a_case, rename_a_class, convert_a_mended_mask]


@pytest.mark.parametrize(
    "edit", [*DATA_EDITS, retouch_an_image, edit_the_raw_split, edit_the_copied_split, edit_the_plans]
)
def test_every_command_says_what_changed_and_uses_the_old_model_no_more(study, edit, capsys):
    change, before = edit(study), snapshot(study.results)
    for command in (("run", 7, *NETWORK), ("submit", 7, *NETWORK, "--dry-run"), ("report", 7)):
        with pytest.raises(SystemExit, match=f"(?s){change}.*--restart"):
            cli(*command)
    cli("status", 7)
    status = capsys.readouterr().out
    assert change in status and "outdated" in status and "finished" not in status
    assert snapshot(study.results) == before
    if edit is convert_a_mended_mask:
        planner = ("-pl", "PPANPlanner", "-overwrite_plans_name", "PPANPlans_tiny", "-np", 1, "-npfp", 1)
        study.run("nnUNetv2_plan_and_preprocess", "-d", 7, "-c", "2d", *planner, nnUNet_emf_size="tiny")
    assert change in study.resume(status=1)
    assert study.steps() == 2


@pytest.mark.parametrize("edit", [*DATA_EDITS, edit_the_copied_split])
def test_a_model_without_a_record_is_judged_by_its_traces(study, edit):
    (study.model / "fold_0/made_from.json").unlink()
    assert model_changes(study.model) == []
    change = edit(study)
    assert change in " ".join(model_changes(study.model))


def test_a_copy_and_the_same_conversion_are_no_change(study):
    study.convert("--overwrite")
    assert "finished already" in study.go()
    assert "Expect 1 fold" in study.go(folds=(0, 1))
    assert load_json(study.model.parent / "report.json")["models"][0]["overall"]["cases"] == 3


def test_restart_keeps_the_old_model_and_prepares_the_new_data(study):
    mend_a_label(study)
    add_a_case(study)
    old = snapshot(study.model)
    assert "Moved the old model" in study.go("--restart")
    assert snapshot(study.results / NAME / "earlier/1" / MODEL) == old
    assert (study.results / NAME / "earlier/1/report.html").is_file()
    prepared = study.preprocessed / NAME
    assert snapshot(prepared / "gt_segmentations") == snapshot(study.set / "labelsTr")
    assert len(load_json(prepared / "dataset_fingerprint.json")["spacings"]) == 7
    record = load_json(study.model / "fold_0/made_from.json")
    assert "newcomer" in record["split"]["train"] + record["split"]["val"]
    assert record["length"] == {"epochs": 1} and set(record["versions"]) == {"nnunet-emf", "nnunetv2", "torch"}
    assert str(study.root) not in str(record)
    assert model_changes(study.model) == []


def test_nnunets_own_commands_never_train_on_outdated_cases(study):
    def train(status=0):
        return study.train(7, 0, "PPANTrainer", minutes=0.001, nnUNet_emf_size="tiny", status=status)

    stock = study.model.with_name("PPANTrainer__nnUNetPlans__2d")
    study.run("nnUNetv2_plan_and_preprocess", "-d", 7, "-c", "2d", "-np", 1, "-npfp", 1)
    train()
    (cases,) = (study.preprocessed / NAME).glob("nnUNetPlans_2d/emf_*")
    before = snapshot(cases)
    shutil.rmtree(stock)
    retouch_an_image(study)
    train()
    assert {name.suffix for name, content in snapshot(cases).items() if content != before[name]} >= {".b2nd"}

    assert "Left out" in study.run("nnunet-emf", "report", 7)
    assert [model["name"] for model in load_json(stock.parent / "report.json")["models"]] == [stock.name]
    shutil.rmtree(stock)
    mend_a_label(study)
    assert "has changed since it was preprocessed" in train(status=1)


def test_a_renamed_model_is_judged_as_before(study):
    shutil.copytree(study.model / "fold_0", study.model / "fold_0_old")
    renamed = study.model.rename(study.model.with_name("my best"))
    assert model_changes(renamed) == []
    change = mend_a_label(study)
    assert model_changes(renamed) == [change]


def test_newer_software_is_said_and_is_no_change(study, capsys):
    edit_json(study.model / "fold_0/made_from.json", lambda record: record["versions"].update(torch="1.0"))
    cli("status", 7)
    status = capsys.readouterr().out
    assert "trained with torch 1.0" in status and "finished" in status


def test_unchanged_files_are_read_once(study, monkeypatch):
    read, digest = [], contents.file_digest
    monkeypatch.setattr(contents, "_SETTLED_SECONDS", 0)
    first = contents.raw_contents(NAME)
    monkeypatch.setattr(contents, "file_digest", lambda file: read.append(file) or digest(file))
    assert contents.raw_contents(NAME) == first and read == []
    change = mend_a_label(study)
    assert first.changes_to(contents.raw_contents(NAME)) == [change]
    assert read == [str(study.labels()[1])]
