"""One step of training. It needs torch alone, so it can be timed on any machine."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

from nnunet_emf.networks.precision import autocast, training_precision
from nnunet_emf.trainers.replay import Replay


class TrainingStep:
    """All gradients lie in one vector, so that averaging them over ranks and clipping them are one call each."""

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
        self.replay: Replay | None = None
        self._max_gradient_norm, self._device = max_gradient_norm, device
        self._parameters = list(network.parameters())
        sizes = [parameter.numel() for parameter in self._parameters]
        self._vector = torch.zeros(sum(sizes), device=device)
        self._gradients = [
            part.as_strided(parameter.shape, parameter.stride())
            for part, parameter in zip(self._vector.split(sizes), self._parameters, strict=True)
        ]

    def outputs_of(self, images: Tensor) -> Tensor | list[Tensor]:
        with autocast(self._device, self.precision):
            return self.network(images)

    def eager_loss_of(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.outputs_of(images), labels)

    def compile(self, backend: str = "inductor") -> None:
        """Network and loss become one graph, at the next step."""
        self.loss_of = torch.compile(self.eager_loss_of, dynamic=False, backend=backend)

    def record(self, images: Tensor, labels: Tensor) -> None:
        """For CUDA. All later batches must have these shapes."""
        self.replay = Replay(self.find_gradients, images, labels)

    def find_gradients(self, images: Tensor, labels: Tensor) -> Tensor:
        """Fills the vector, and returns the loss."""
        loss = self.loss_of(images, labels)
        found = torch.autograd.grad(self.scaler.scale(loss), self._parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradients, found)
        return loss.detach()

    def __call__(self, images: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """Returns the loss, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("rate_share", 1)
        loss = (self.replay or self.find_gradients)(images, labels)
        if distributed.is_initialized():
            distributed.all_reduce(self._vector)
            self._vector /= distributed.get_world_size()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self.scaler.unscale_(self.optimizer)
        if self._max_gradient_norm < torch.inf:
            self._vector /= (self._vector.norm() / self._max_gradient_norm).clamp(min=1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss
