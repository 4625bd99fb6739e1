"""nnunet-emf run --from. test_released.py fine-tunes a released model."""

import re

import pytest
import torch
from little_study import NAME
from samples import cli, edit_json, load_json


def fine_tune(study, source):
    output = study.go("--from", source, network=())
    (model,) = (study.results / NAME).glob("PPANTrainer__PPANPlans_from_*__2d")
    return output, model


def weights(model):
    return torch.load(model / "fold_0/checkpoint_final.pth", weights_only=False)["network_weights"]


def test_the_same_labels_keep_the_plans_and_the_output_layers(study):
    output, model = fine_tune(study, study.model)
    before = load_json(study.model / "fold_0/validation/summary.json")["foreground_mean"]["Dice"]
    assert re.search(rf"Dice before fine-tuning: {before:.4f}; after: \d", output)
    old, new = (load_json(each / "plans.json")["configurations"]["2d"] for each in (study.model, model))
    assert {key for key in new if new[key] != old.get(key)} == {"data_identifier", "emf_start"}
    assert str(study.root) not in (model / "plans.json").read_text()
    assert (model.parent / "report_parts/methods.txt").read_text().count("It was fine-tuned") == 1
    tuned = weights(model)
    for name, tensor in weights(study.model).items():
        if name.endswith((".weight", ".bias")):
            torch.testing.assert_close(tuned[name], tensor, atol=0.01, rtol=0)


def test_other_labels_get_new_output_layers(first_run, study):
    edit_json(study.set / "dataset.json", lambda content: content["labels"].update(more=2))
    output, model = fine_tune(study, first_run[0].model)
    assert "output layers start afresh" in output and "Dice before fine-tuning" not in output
    old, new = weights(study.model), weights(model)
    first = next(iter(old))
    torch.testing.assert_close(new[first], old[first], atol=0.03, rtol=0)
    assert any(new[name].shape != old[name].shape for name in old)


def test_a_model_for_other_images_is_refused(first_run, study):
    edit_json(study.set / "dataset.json", lambda content: content.update(channel_names={"0": "CT"}))
    with pytest.raises(SystemExit, match=r"takes pictures with 3 channels.*has pictures with 1 channel \(CT\)"):
        cli("run", 7, "--from", first_run[0].model)
    with pytest.raises(SystemExit, match="Leave out --net and --size"):
        cli("run", 7, "--from", study.model, "--net", "emf")
    with pytest.raises(SystemExit, match="is not one model's folder"):
        cli("run", 7, "--from", study.source)
