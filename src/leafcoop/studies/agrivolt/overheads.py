"""What the shade normaliser costs beside ResNet-50: the paper's Table 5."""

from collections.abc import Sequence
from time import process_time

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from leafcoop.shade.geometry import CODE_SIZE
from leafcoop.shade.normaliser import Normaliser


class Cost(BaseModel, frozen=True):
    part: str
    size: int
    parameters: int
    multiplications: int
    seconds: float
    """Of processor time for one photo, on one thread."""


class Overheads(BaseModel):
    costs: tuple[Cost, ...]


def overheads_at(sizes: Sequence[int]) -> Overheads:
    import timm

    network, costs, threads = timm.create_model("resnet50"), [], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for size in sizes:
            pixels = torch.rand(1, 3, size, size)
            costs.append(_cost("ResNet-50", network, pixels))
            costs.append(_cost("Normaliser", Normaliser(), pixels, pixels[:, :1], torch.zeros(1, CODE_SIZE)))
    finally:
        torch.set_num_threads(threads)
    return Overheads(costs=tuple(costs))


@torch.no_grad()
def _cost(part: str, module: nn.Module, *inputs: Tensor) -> Cost:
    with FlopCounterMode(display=False) as counter:  # this pass is also the warm-up
        module.eval()(*inputs)
    began = process_time()
    module(*inputs)
    return Cost(
        part=part,
        size=inputs[0].shape[-1],
        parameters=sum(weight.numel() for weight in module.parameters()),
        multiplications=counter.get_total_flops() // 2,
        seconds=process_time() - began,
    )
