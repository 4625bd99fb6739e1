"""Choosing a device, and saying why one cannot be used."""

import shutil
import sys
import warnings

import torch

from nnunet_emf.errors import UserError
from nnunet_emf.system.machine import usable_cores

_OLDER_CUDA = "Install a build of torch for an older CUDA, such as 12.6, from pytorch.org/get-started"


def cuda_problem() -> str | None:
    """Why PyTorch cannot compute on an NVIDIA card here, and what to install; None if it can."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_available = torch.cuda.is_available()
    if not is_available:
        if any("too old" in str(warning.message) for warning in caught):
            return f"The NVIDIA driver is too old for torch's CUDA {torch.version.cuda}. Update it. Or: {_OLDER_CUDA}."
        if torch.version.cuda is None and shutil.which("nvidia-smi"):
            return "This build of torch has no CUDA. Install one that has, from pytorch.org/get-started."
        return "PyTorch finds no CUDA GPU on this machine."
    # A build runs on cards from its oldest architecture on. AMD's builds name theirs otherwise.
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if built and 10 * major + minor < min(built):
        card = f"{torch.cuda.get_device_name()} (sm_{major}{minor})"
        return f"This build of torch needs sm_{min(built)} or later, and the GPU is a {card}. {_OLDER_CUDA}."
    return None


def check_device(device: torch.device, processor_option: str) -> None:
    if device.type == "cuda" and (problem := cuda_problem()):
        raise UserError(f"{problem} Add `{processor_option}` to run on the processor.")


def choose_device(name: str | None) -> torch.device:
    """Without a name, a GPU if one works. A card that does not is never passed over in silence."""
    if name is not None:
        check_device(torch.device(name), "--device cpu")
        return torch.device(name)
    problem = cuda_problem()
    if problem and shutil.which("nvidia-smi"):
        print(f"Running on the processor. {problem}", file=sys.stderr)
    return torch.device("cpu" if problem else "cuda")


def fit_threads_to_cores() -> None:
    """nnU-Net starts a thread for each of the machine's cores. On fewer cores, these mostly wait for each other."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
