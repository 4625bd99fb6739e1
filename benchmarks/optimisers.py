"""One step of the plugin's Muon beside torch's and timm's, on the default networks' weights."""

import argparse
from collections.abc import Callable

import timm.optim
import torch
from gpu import CLASSES, PATCH, seconds_each
from torch import Tensor, nn

from nnunet_emf import create_network
from nnunet_emf.trainers.optimizer import MuonAdamW

# The libraries get the same number of iterations, and are spared the vectors that ours steps too.
LIBRARIES = {"torch": torch.optim.Muon, "timm": timm.optim.Muon}
ITERATIONS = 4


def stepping(optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    gradients = [torch.randn_like(parameter) for parameter in parameters]

    def step() -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        optimizer.step()

    return step


def as_matrices(weights: list[Tensor]) -> list[nn.Parameter]:
    return [nn.Parameter(each.detach().flatten(1).clone()) for each in weights]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    print("| Network | Muon | A step, ms | Against ours |\n|---|---|---|---|")
    for name in ("emf-small", "ppan-small"):
        ours = MuonAdamW(create_network(name, 1, CLASSES, PATCH).to(device), 1e-3, 0.03)
        weights = ours.param_groups[1]["params"]
        theirs = {library: muon(as_matrices(weights), ns_steps=ITERATIONS) for library, muon in LIBRARIES.items()}
        times = {owner: seconds_each(stepping(each), device, 1) for owner, each in ({"ours": ours} | theirs).items()}
        for owner, seconds in times.items():
            print(f"| {name} | {owner} | {1000 * seconds:.1f} | {seconds / times['ours']:.1f}x |")


if __name__ == "__main__":
    main()
