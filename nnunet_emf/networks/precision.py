"""The number format that a device computes in."""

from contextlib import AbstractContextManager, nullcontext

import torch


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def training_precision(device: torch.device) -> torch.dtype:
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def prediction_precision(device: torch.device) -> torch.dtype:
    """Never float16: a bright scan's activations pass its largest number."""
    return torch.bfloat16 if device.type == "cuda" and has_bfloat16(device) else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision)


def without_float16(device: torch.device) -> AbstractContextManager[object]:
    """Inside a block that autocasts to float16, goes back to float32."""
    is_cast = device.type in ("cuda", "cpu") and torch.is_autocast_enabled(device.type)
    if is_cast and torch.get_autocast_dtype(device.type) == torch.float16:
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
