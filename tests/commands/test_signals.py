"""A request to stop reaches the trainer, which saves before the processes around it end."""

import importlib
import os
import signal
import sys
from functools import partial

import torch
from little_study import NETWORK, hurry

from nnunet_emf.runs import start
from nnunet_emf.runs.cluster.tasks import Task

LONG = ("--folds", 0, "--device", "cpu", "--epochs", 1000)


def start_long_run(study, prepare):
    job = study.start("nnunet-emf", "run", 7, *NETWORK, *LONG, prepare=prepare)
    job.wait_for("Epoch 2/")
    return job


def as_a_cluster_task():
    hurry()
    run_here = start.run_here
    start.run_here = lambda run: Task("fold_0", partial(run_here, run))()


def test_sigterm_that_reaches_only_a_task_stops_its_trainer(study):
    job = start_long_run(study, as_a_cluster_task)
    try:
        job.signal(signal.SIGTERM)
        job.wait_for("Stopped by SIGTERM")
        assert job.process.is_alive()  # it leaves the requeueing to the scheduler
    finally:
        job.process.kill()


def as_on_windows():
    from nnunet_emf.host import commands

    class Windows:
        platform, executable = "win32", sys.executable

    commands.sys = Windows
    commands.start_host.send_signal = lambda self, number: self.process.kill()  # what Popen does there
    hurry()


def test_ctrl_c_on_windows_lets_the_trainer_save(study):
    job = start_long_run(study, as_on_windows)
    os.killpg(job.process.pid, signal.SIGINT)  # a console tells every process
    assert "Stopped by SIGINT" in job.finish(128 + signal.SIGINT)


def with_processors_for_gpus():
    """nnU-Net's own launcher, with gloo in the place of NCCL."""
    from nnunetv2.run import run_training as host

    hurry()
    importlib.reload(sys.modules["nnunetv2.utilities.find_class_by_name"])  # the hook sees this command line
    meeting = f"file://{os.getcwd()}/meeting"  # noqa: PTH109
    host.setup_ddp = lambda rank, ranks: torch.distributed.init_process_group(
        "gloo", meeting, rank=rank, world_size=ranks
    )
    host.get_trainer_from_args = partial(host.get_trainer_from_args, device=torch.device("cpu"))
    torch.multiprocessing.spawn = partial(torch.multiprocessing.start_processes, start_method="fork")
    torch.cuda.set_device = lambda device: None


def test_the_launcher_of_two_ranks_ends_after_they_have_saved(study):
    arguments = (7, "2d", 1, "-tr", "PPANTrainer", "-p", "PPANPlans_tiny", "-num_gpus", 2)
    settings = {"nnUNet_emf_epochs": 1000, "GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": 0}
    job = study.start("nnUNetv2_train", *arguments, prepare=with_processors_for_gpus, **settings)
    job.wait_for("Epoch 2/")
    job.signal(signal.SIGUSR1)
    assert "Stopped by SIGUSR1" in job.finish(128 + signal.SIGUSR1)
    optimizer = torch.load(study.model / "fold_1/checkpoint_latest.pth", weights_only=False)["optimizer_state"]
    assert optimizer["param_groups"][0]["emf_schedule"]["steps"] == 2 * optimizer["state"][0]["step"]
