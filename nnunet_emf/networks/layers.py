"""Layers that both networks use. Tensors are (batch, channels, height, width), stored channels-last."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Weights = tuple[Tensor, ...]


class Conv(nn.Conv2d):
    """Gives ceil(size / stride) outputs. An even kernel pads one more at the end, as in TensorFlow."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, bias: bool = True):
        super().__init__(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.kernel_size[0] == 1 < self.stride[0] and torch.is_grad_enabled():
            # With AVX-512 and few channels, PyTorch's backward pass of a strided 1x1 corrupts the heap.
            return F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], weight, bias, groups=self.groups)
        if self.groups > 1 < self.stride[0] and input.is_cpu and torch.is_autocast_enabled("cpu"):
            # A processor has no fast backward pass for a strided depthwise convolution in bfloat16.
            with torch.autocast("cpu", enabled=False):
                return self._conv_forward(input.float(), weight, bias).to(torch.get_autocast_dtype("cpu"))
        if self.kernel_size[0] % 2 == 0:
            input = F.pad(input, (0, 1, 0, 1))
        return F.conv2d(input, weight, bias, self.stride, self.padding, groups=self.groups)


class ConvNorm(nn.Module):
    """Convolution, batch norm and an optional ReLU."""

    def __init__(self, conv: Conv, relu: bool = True):
        super().__init__()
        self.conv, self.norm, self.relu = conv, nn.BatchNorm2d(conv.out_channels), relu

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return F.relu(y, inplace=True) if self.relu else y


def dense(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> ConvNorm:
    return ConvNorm(Conv(inputs, outputs, kernel, stride, bias=False))


def entry_conv(inputs: int, outputs: int, stride: int, bias: bool = False) -> Conv:
    """A convolution whose windows overlap at any stride."""
    return Conv(inputs, outputs, max(3, 2 * stride - 1), stride, bias=bias)


def separable(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Depthwise convolution, 1x1 convolution, batch norm, ReLU."""
    return nn.Sequential(Conv(inputs, inputs, kernel, stride, inputs, bias=False), ConvNorm(Conv(inputs, outputs)))


class ChannelLayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Classifier(nn.Module):
    """A 1x1 convolution to logits. With `upscale`, each position predicts that many pixels in each direction."""

    def __init__(self, inputs: int, classes: int, upscale: int = 1):
        super().__init__()
        self.conv, self.upscale = Conv(inputs, classes * upscale**2), upscale

    @torch.no_grad()
    def set_bias(self, logits: Tensor) -> None:
        assert self.conv.bias is not None
        self.conv.bias.copy_(logits.repeat_interleave(self.upscale**2))

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(self.conv(x), self.upscale) if self.upscale > 1 else self.conv(x)


def enlarge(x: Tensor, factor: int, mode: str = "bilinear") -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=float(factor), mode=mode)
