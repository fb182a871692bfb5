"""Which device a job runs on."""

import warnings

import torch

from orl_torch.checks import InputError, check_choice, check_count

GPU_STEP = 2**24
"""With fewer multiply-adds in a step, a CPU is done in the time that a GPU's launches take."""


def accelerator_for(work: float, accelerator: str = "auto", devices: int = 1) -> str:
    """`accelerator`, but "cpu" for "auto" if steps of this much `work` cannot gain from a GPU."""
    return "cpu" if accelerator == "auto" and devices == 1 and work < GPU_STEP else accelerator


def pick_device(accelerator: str, devices: int = 1) -> torch.device:
    """With "auto", CUDA or the CPU: Apple's GPUs have no float64."""
    check_choice("accelerator", accelerator, ("auto", "cpu", "cuda", "gpu"))
    devices, found = check_count("devices", devices), 0 if accelerator == "cpu" else usable_gpus()
    if accelerator == "cpu" or (accelerator == "auto" and not found):
        return torch.device("cpu")
    if found < devices:
        raise InputError(
            f"accelerator={accelerator} devices={devices}, but torch finds {found} GPUs that work"
        )
    return torch.device("cuda")


def usable_gpus() -> int:
    """torch also counts a GPU whose driver is too old, or that it has no code for."""
    with warnings.catch_warnings(action="ignore"):
        try:
            works = torch.cuda.is_available() and bool(torch.ones(1, device="cuda").sum())
        except (RuntimeError, AssertionError):
            return 0
    return torch.cuda.device_count() if works else 0
