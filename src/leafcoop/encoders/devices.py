"""Choosing where PyTorch runs, and in what precision."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from leafcoop.encoders.runtime import in_full_precision, setting


@dataclass(frozen=True)
class Device:
    name: str
    reduced: torch.dtype | None
    """The 16-bit type that this hardware computes natively, if it has one."""

    @property
    def batch_size(self) -> int:
        return 4 if self.name == "cpu" else 32  # a small batch stays in the processor's cache


EXACT = Device("cpu", None)


def choose_device(*, overridden: bool = True) -> Device:
    """CUDA, else MPS, else the CPU. LEAFCOOP_DEVICE and LEAFCOOP_PRECISION override the choice."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    names = [name for name, found in present.items() if found]
    name = setting("LEAFCOOP_DEVICE", names) if overridden else names[0]
    return Device(name, None if overridden and in_full_precision() else _native_16_bits(name))


def _native_16_bits(device: str) -> torch.dtype | None:
    if device == "cuda":
        generation, _ = torch.cuda.get_device_capability()
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    if device == "mps":
        return torch.float16
    # Emulated bfloat16 is slower than float32, and PyTorch 2.9 has no public test for the native kind.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def moved(tensor: torch.Tensor, device: str | torch.device) -> torch.Tensor:
    """On that device. A plain copy to CUDA would first wait for all the work that is queued there."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def strided_depthwise_in_float32(network: torch.nn.Module) -> None:
    """For training on a CPU. In bfloat16, oneDNN's gradient of these few layers doubles MobileNet's step."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.groups > 1 and max(layer.stride) > 1:
            layer.forward = partial(_in_float32, layer)  # type: ignore[method-assign]


def _in_float32(layer: torch.nn.Conv2d, inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, inputs.float()).to(inputs.dtype)


def keep_freed_memory() -> None:
    """Once it has seen so large a block freed, glibc keeps freed memory for reuse.

    Otherwise it maps each batch's activations afresh, and page faults take a third of the time.
    """
    np.empty(32_000_000, np.uint8)
