"""The CUDA paths, through the real commands. They are skipped without a GPU."""

import os
import shutil
import signal

import numpy as np
import pytest
import torch
from samples import FORKS, edit_json, load_json, voxels

from nnunet_emf import Predictor, create_network
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.trainers.loss import DiceCrossEntropy, PyramidLoss
from nnunet_emf.trainers.optimizer import MuonAdamW
from nnunet_emf.trainers.step import TrainingStep
from nnunet_emf.trainers.targets import Targets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

NAME = "Dataset001_Phantom"
TRAINERS = ["EMFformerTrainer", "PPANTrainer"]


def train(home, trainer, *options, **environment):
    environment = {"nnUNet_emf_epochs": 1} | environment
    return home.run("nnUNetv2_train", 1, "2d", 0, "-tr", trainer, *options, **environment)


def model_of(home, trainer):
    return home.results / NAME / f"{trainer}__nnUNetPlans__2d"


def validation_dice(home, trainer):
    return load_json(model_of(home, trainer) / "fold_0/validation/summary.json")["foreground_mean"]["Dice"]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_model_trained_on_the_gpu_predicts_alike_everywhere(lab, fresh, trainer, tmp_path):
    train(fresh, trainer)
    assert validation_dice(fresh, trainer) > 0.9
    model, images = model_of(fresh, trainer), lab.raw / NAME / "imagesTs"
    fresh.predict(model, images, tmp_path / "stock", "-device", "cuda")
    fresh.run("nnunet-emf", "predict", "-m", model, "-i", images, "-o", tmp_path / "gpu")
    fresh.run("nnunet-emf", "export", "-m", model, "-o", tmp_path / "model.onnx")
    fresh.run("nnunet-emf", "predict", "-m", tmp_path / "model.onnx", "-i", images, "-o", tmp_path / "export")
    for other in ("stock", "export"):
        pairs = [(voxels(file), voxels(tmp_path / other / file.name)) for file in (tmp_path / "gpu").glob("*.nii.gz")]
        assert len(pairs) == 4
        assert mean_dice(pairs) > 0.995
    assert next(Predictor(model).networks[0].parameters()).is_cuda


@pytest.mark.parametrize("name", ["emf-small", "ppan-small"])
def test_a_replayed_step_follows_new_batches_and_weights_and_never_waits(name):
    torch.manual_seed(0)
    device, network = torch.device("cuda"), create_network(name, 1, 3, (64, 64), deep_supervision=True).cuda()
    step = TrainingStep(network, PyramidLoss(DiceCrossEntropy(Targets(3))), MuonAdamW(network, 1e-3, 0.03), 3, device)
    batches = [(images, images.abs().floor().clamp(max=2)) for images in torch.randn(6, 2, 1, 64, 64, device=device)]
    step.record(*batches[0])
    torch.cuda.set_sync_debug_mode("error" if step.precision == torch.bfloat16 else "default")
    try:
        losses = [step(*batch, 4e-3) for batch in batches[:-1]]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0]
    replayed = step.replay(*batches[-1]), step._vector.clone()
    torch.testing.assert_close(step.find_gradients(*batches[-1]), replayed[0], rtol=1e-3, atol=1e-3)
    assert (step._vector - replayed[1]).norm() < 0.05 * step._vector.norm()


def train_as_rank(rank, ranks, backend, environment, rendezvous):
    from nnunetv2.run.run_training import get_trainer_from_args

    os.environ.update(environment, nnUNet_emf_epochs="2", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.distributed.init_process_group(backend, init_method=rendezvous.as_uri(), rank=rank, world_size=ranks)
    trainer = get_trainer_from_args("1", "2d", 0, TRAINERS[0])
    trainer.device = device
    trainer.run_training()
    weights = [parameter.cpu() for parameter in trainer.network.parameters()]
    torch.save(weights, rendezvous.with_name(f"rank{rank}.pt"))
    trainer.perform_actual_validation()
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_ranks_train_one_model(fresh, tmp_path, backend):
    """NCCL needs a card for each rank. With gloo, two can share one."""
    count = 2 if backend == "gloo" else min(torch.cuda.device_count(), 2)
    settings = (count, backend, fresh.folders, tmp_path / "meet")
    ranks = [FORKS.Process(target=train_as_rank, args=(rank, *settings)) for rank in range(count)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * count
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, count - 1)))
    assert validation_dice(fresh, TRAINERS[0]) > 0.9


def lack_bfloat16():
    torch.cuda.is_bf16_supported = lambda **_: False


def test_an_older_card_trains_in_float16(fresh):
    train(fresh, TRAINERS[0], prepare=lack_bfloat16)
    saved = torch.load(model_of(fresh, TRAINERS[0]) / "fold_0/checkpoint_final.pth", weights_only=False)
    assert saved["grad_scaler_state"]["scale"] > 0
    assert validation_dice(fresh, TRAINERS[0]) > 0.9


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_compiled_network_trains(fresh, trainer):
    output = train(fresh, trainer, nnUNet_compile="true")
    assert "Compiling the network" in output
    assert "torch.compile failed" not in output
    assert validation_dice(fresh, trainer) > 0.9


def test_a_run_moves_between_the_gpu_and_the_processor(fresh):
    for device in ("cuda", "cpu"):
        arguments = (1, "2d", 0, "-tr", TRAINERS[0], "--c", "-device", device)
        job = fresh.start("nnUNetv2_train", *arguments, nnUNet_emf_epochs=6)
        job.wait_for("Pseudo dice")
        job.signal(signal.SIGTERM)
        job.finish(128 + signal.SIGTERM)
    output = train(fresh, TRAINERS[0], "--c", nnUNet_emf_epochs="")
    assert "Epoch 2/6" not in output
    assert "Epoch 6/6, step 1500" in output
    assert validation_dice(fresh, TRAINERS[0]) > 0.9


@pytest.mark.parametrize("extra", [{"organ": [1, 2]}, {"ignore": 3}])
def test_region_and_ignore_labels(lab, home, extra):
    description = shutil.copytree(lab.preprocessed / NAME, home.preprocessed / NAME) / "dataset.json"
    labels = {"background": 0, "organ": 1, "core": 2} | extra
    edit_json(description, lambda content: content.update(labels=labels, regions_class_order=[1, 2]))
    train(home, TRAINERS[1])
    assert validation_dice(home, TRAINERS[1]) > 0.8


@pytest.mark.parametrize("network", ["EMFformer", "PPAN"])
def test_a_paper_protocol_learns(lab, home, network):
    shutil.copytree(lab.raw / NAME, home.raw / NAME)
    home.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "2d", "-pl", f"{network}PaperPlanner", "-np", 1, "-npfp", 1)
    train(home, f"{network}PaperTrainer", "-p", f"{network}PaperPlans", nnUNet_emf_epochs=4)
    (file,) = home.results.glob("*/*/fold_0/checkpoint_final.pth")
    losses = torch.load(file, weights_only=False)["logging"]["train_losses"]
    assert (np.diff(losses) < 0).all()
