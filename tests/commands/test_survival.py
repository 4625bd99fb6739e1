"""Trainings that are killed, starved, doubled and distributed."""

import os
import random
import resource
import shutil
import signal
import time

import pytest
import torch
from samples import FORKS, Home, edit_json, figure_after, load_json, snapshot, wait_for

from nnunet_emf.host.folders import PREPROCESSED, folder

NAME, TRAINER = "Dataset001_Phantom", "EMFformerTrainer"
MODEL = f"{NAME}/{TRAINER}__nnUNetPlans__2d"


def load(file):
    return torch.load(file, weights_only=False)


def schedule(file):
    return load(file)["optimizer_state"]["param_groups"][0]["emf_schedule"]


def dice(fold):
    return load_json(fold / "validation/summary.json")["foreground_mean"]["Dice"]


@pytest.fixture
def own_data(lab, tmp_path):
    """A copy of the preprocessed data too."""
    home = Home(tmp_path, nnUNet_raw=str(lab.raw))
    shutil.copytree(lab.preprocessed / NAME, home.preprocessed / NAME)
    return home


def test_each_signal_saves_in_mid_epoch_and_the_schedule_goes_on(fresh):
    fold, steps = fresh.results / MODEL / "fold_0", [0]
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        job = fresh.start_training(1, 0, TRAINER, "--c", minutes="", nnUNet_emf_epochs=50 if steps == [0] else "")
        job.wait_for("This split has")
        time.sleep(1)
        job.signal(number)
        assert f"Stopped by {number.name}" in job.finish(128 + number)
        assert schedule(fold / "checkpoint_latest.pth")["epochs"] == 50
        steps.append(schedule(fold / "checkpoint_latest.pth")["steps"])
    assert steps == sorted(steps) and steps[-1] > steps[1]
    assert load(fold / "checkpoint_latest.pth")["optimizer_state"]["state"][0]["step"] == steps[-1]
    assert not (fold / "checkpoint_final.pth").exists()
    assert "stopped" in fresh.run("nnunet-emf", "status", 1)


def save_often():
    from nnunet_emf.trainers import resumable

    resumable._SAVE_SECONDS = 0.2


def test_twenty_kills_each_leave_a_checkpoint_and_the_run_ends_as_well(fresh, volume_model):
    fold, rng, during_saves = fresh.results / MODEL / "fold_0", random.Random(0), 0
    options = {"minutes": "", "nnUNet_emf_epochs": 1}
    for attempt in range(20):
        job = fresh.start_training(1, 0, TRAINER, "--c", prepare=save_often, **options)
        job.wait_for("This split has")
        wait_for((fold / "checkpoint_latest.pth").exists)
        time.sleep(rng.uniform(0, 0.3))
        if attempt % 2:
            wait_for(lambda job=job: any(fold.glob(".partial-*.pth")) or not job.process.is_alive(), pause=0.001)
        job.signal(signal.SIGKILL)
        job.finish(-signal.SIGKILL)
        during_saves += any(fold.glob(".partial-*.pth"))
        assert all("network_weights" in load(file) for file in fold.glob("checkpoint_*.pth"))
    assert during_saves >= 3
    fresh.train(1, 0, TRAINER, "--c", **options)
    assert schedule(fold / "checkpoint_final.pth")["steps"] == 250
    assert dice(fold) == pytest.approx(dice(volume_model / "fold_0"), abs=0.03)
    assert not list(fold.glob(".partial-*"))


def checkpoints_of(model):
    return {
        name: content for name, content in snapshot(model).items() if name.suffix == ".pth" or name.name == "plans.json"
    }


def test_training_again_without_c_overwrites_nothing(fresh, copied):
    before = checkpoints_of(copied)
    assert "Add --c to resume" in fresh.train(1, 0, TRAINER, status=1)
    assert checkpoints_of(copied) == before


def test_a_second_job_on_a_fold_stops_and_the_first_goes_on(fresh):
    first = fresh.start_training(1, 0, TRAINER, minutes=5, OMP_NUM_THREADS=1)
    try:
        first.wait_for("Epoch 1/")
        assert "Another job is working on" in fresh.train(1, 0, TRAINER, "--c", status=1)
        assert "running" in fresh.run("nnunet-emf", "status", 1)
    finally:
        first.signal(signal.SIGTERM)
    first.finish(128 + signal.SIGTERM)


def test_five_folds_start_at_once_on_one_split(own_data):
    (own_data.preprocessed / NAME / "splits_final.json").unlink()
    for job in [own_data.start_training(1, fold, TRAINER, minutes=0.01, SLURM_CPUS_PER_TASK=1) for fold in range(5)]:
        job.finish()
    validated = sorted(file.name for file in own_data.results.glob(f"{MODEL}/fold_*/validation/*.nii.gz"))
    assert validated == [f"phantom_{number:03d}.nii.gz" for number in range(10)]


def test_folds_of_different_plans_cannot_share_a_model(own_data, volume_model):
    shutil.copytree(volume_model, own_data.results / MODEL)
    plans = own_data.preprocessed / NAME / "nnUNetPlans.json"
    edit_json(plans, lambda content: content["configurations"]["2d"].update(spacing=[1.0, 1.0]))
    assert "folds that differ cannot share a model" in own_data.train(1, 1, TRAINER, status=1)
    assert figure_after("Mean Validation Dice:", own_data.train(1, 0, TRAINER, "--val", minutes="")) > 0.9


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def poison_the_images():
    from nnunet_emf.trainers import batches

    batches.vary_intensities = lambda rng, images, channels: images * torch.nan


def damage_the_cases():
    for file in folder(PREPROCESSED).rglob("*.b2nd"):
        file.write_bytes(b"damaged")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (limit_file_size, "the disk is full"),
        (poison_the_images, "The loss is not finite"),
        (damage_the_cases, "cannot be read"),
    ],
)
def test_a_fault_names_its_cause_and_keeps_the_checkpoint(own_data, volume_model, fault, cause):
    fold = shutil.copytree(volume_model, own_data.results / MODEL) / "fold_0"
    before = (fold / "checkpoint_final.pth").read_bytes()
    output = own_data.train(1, 0, TRAINER, "--c", minutes=2, prepare=fault, status=1)
    assert cause in output
    assert "Traceback" not in output
    # Unreadable cases are met before the longer training begins, so that fold stays finished.
    kept, absent = ("final", "latest") if fault is damage_the_cases else ("latest", "final")
    assert (fold / f"checkpoint_{kept}.pth").read_bytes() == before
    assert not (fold / f"checkpoint_{absent}.pth").exists()


def test_a_failed_compile_costs_one_line(fresh, tmp_path):
    broken = {"nnUNet_compile": "true", "prepare": lose_the_compiler, "TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"}
    output = fresh.train(1, 0, "PPANTrainer", nnUNet_emf_size="tiny", **broken)
    assert output.count("torch.compile failed") == 1
    assert "Mean Validation Dice" in output


def lose_the_compiler():
    import torch._inductor.config

    torch._inductor.config.cpp.cxx = ("/nowhere/c++",)


def test_one_supervised_output_has_a_finite_loss(fresh):
    fresh.train(1, 0, TRAINER, nnUNet_emf_size="paper", minutes=0.005)
    losses = load(fresh.results / MODEL / "fold_0/checkpoint_final.pth")["logging"]["train_losses"]
    assert torch.tensor(losses).isfinite().all()


def train_as_rank(rank, environment, rendezvous):
    from nnunetv2.run.run_training import get_trainer_from_args

    os.environ.update(environment, nnUNet_emf_minutes="0.05", OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", init_method=rendezvous.as_uri(), rank=rank, world_size=2)
    trainer = get_trainer_from_args("1", "2d", 0, "PPANTrainer", device=torch.device("cpu"))
    trainer.run_training()
    torch.save([trainer.schedule.steps, list(trainer.network.parameters())], rendezvous.with_name(f"rank{rank}.pt"))
    trainer.perform_actual_validation()
    torch.distributed.destroy_process_group()


def test_two_processes_on_gloo_train_one_model(fresh, tmp_path):
    ranks = [FORKS.Process(target=train_as_rank, args=(rank, fresh.folders, tmp_path / "meet")) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    torch.testing.assert_close(load(tmp_path / "rank0.pt"), load(tmp_path / "rank1.pt"))
    summary = load_json(next(fresh.results.glob("*/*/fold_0/validation/summary.json")))
    assert len(summary["metric_per_case"]) == 2
