"""One step of training. It needs torch alone, so it can be timed on any machine."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nnunet_emf.networks.precision import autocast, training_precision


class TrainingStep:
    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module,
        optimizer: torch.optim.Optimizer,
        max_gradient_norm: float,
        device: torch.device,
    ):
        self.network, self.loss, self.optimizer = network, loss, optimizer
        self.precision = training_precision(device)
        self.scaler = torch.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.loss_of: Callable[[Tensor, Tensor], Tensor] = self.eager_loss_of
        self._max_gradient_norm, self._device = max_gradient_norm, device
        self._parameters = list(network.parameters())

    def outputs_of(self, images: Tensor) -> Tensor | list[Tensor]:
        with autocast(self._device, self.precision):
            return self.network(images)

    def eager_loss_of(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.outputs_of(images), labels)

    def compile(self, backend: str = "inductor") -> None:
        """Network and loss become one graph, at the next step."""
        self.loss_of = torch.compile(self.eager_loss_of, dynamic=False, backend=backend)

    def __call__(self, images: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """Returns the loss, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("rate_share", 1)
        self.optimizer.zero_grad()
        loss = self.loss_of(images, labels)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        if self._max_gradient_norm < torch.inf:
            nn.utils.clip_grad_norm_(self._parameters, self._max_gradient_norm, foreach=self._device.type != "mps")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()
