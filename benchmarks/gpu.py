"""All that needs a GPU: the CUDA tests, then training and prediction beside the stock U-Net.

Without nnU-Net it times our networks alone, which need only torch. With --device cpu it checks itself.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from nnunet_emf import create_network
from nnunet_emf.networks.precision import autocast, prediction_precision
from nnunet_emf.trainers.loss import DiceCrossEntropy, PyramidLoss
from nnunet_emf.trainers.optimizer import MuonAdamW
from nnunet_emf.trainers.step import TrainingStep
from nnunet_emf.trainers.targets import Targets

# ACDC's sizes. Every network gets the same batch.
PATCH, CLASSES, BATCH, SLICES = (256, 256), 4, 4, 10


def stock_unet() -> nn.Module:
    """What nnU-Net's planner builds for this patch."""
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    widths = [32, 64, 128, 256, 512, 512, 512]
    layers = {"norm_op": nn.InstanceNorm2d, "norm_op_kwargs": {"affine": True}, "nonlin": nn.LeakyReLU}
    strides = [1] + [2] * (len(widths) - 1)
    return PlainConvUNet(
        1, len(widths), widths, nn.Conv2d, 3, strides, 2, CLASSES, 2, True, deep_supervision=True, **layers
    )


def seconds_each(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    for _ in range(2):
        work()
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    wait()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        work()
        count += 1
    wait()
    return (time.perf_counter() - start) / count


def measure(name: str, device: torch.device, seconds: float) -> dict[str, float]:
    """Seconds for each kind of step, and for one pass over a volume's slices."""
    is_stock = name == "stock"
    network = (stock_unet() if is_stock else create_network(name, 1, CLASSES, PATCH, True)).to(device)
    stock_optimizer = partial(torch.optim.SGD, lr=0.01, momentum=0.99, nesterov=True)
    optimizer = stock_optimizer(network.parameters()) if is_stock else MuonAdamW(network, 4e-3, 0.03)
    step = TrainingStep(network, PyramidLoss(DiceCrossEntropy(Targets(CLASSES))), optimizer, 3, device)
    images = torch.randn(BATCH, 1, *PATCH, device=device)
    labels = (images.abs() * 2).floor().clamp(max=CLASSES - 1)
    time_step = partial(seconds_each, partial(step, images, labels, 1e-3), device, seconds)
    times = {"Eager step": time_step()}
    if device.type == "cuda":
        step.record(images, labels)
        times["Replayed"] = time_step()
        step.replay = None
        step.compile()
        times["Compiled"] = time_step()
        step.record(images, labels)
        times["Compiled and replayed"] = time_step()
    network.eval().decoder.deep_supervision = False
    volume = torch.randn(SLICES, 1, *PATCH, device=device)
    with torch.inference_mode(), autocast(device, prediction_precision(device)):
        times["Predicting a volume"] = seconds_each(partial(network, volume), device, seconds)
    return times


def show(times: dict[str, dict[str, float]]) -> None:
    print("| Milliseconds (speed beside stock) |", *(f"{name} |" for name in times))
    print("|---" * (1 + len(times)) + "|")
    for kind in times["emf-small"]:
        cells = []
        for own in times.values():
            ratio = f" ({times['stock'][kind] / own[kind]:.1f}x)" if "stock" in times else ""
            cells.append(f"{1000 * own[kind]:.1f}{ratio} |")
        print(f"| {kind} |", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    options = parser.parse_args()
    has_host, status = bool(find_spec("nnunetv2")), 0
    if has_host and options.device.type == "cuda":
        tests = Path(__file__).parents[1] / "tests/commands/test_cuda.py"
        status = subprocess.run([sys.executable, "-m", "pytest", "-q", tests]).returncode
    torch.backends.cudnn.benchmark = True  # as in nnUNetv2_train
    names = [*["stock"] * has_host, "emf-small", "ppan-small"]
    show({name: measure(name, options.device, options.seconds) for name in names})
    sys.exit(status)


if __name__ == "__main__":
    main()
