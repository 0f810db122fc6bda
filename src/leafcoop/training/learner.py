"""What a round-based method trains, as a module and as the flat vectors that go over the wire."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leafcoop.data.examples import Examples
from leafcoop.encoders.devices import Device, choose_device, keep_freed_memory, strided_depthwise_in_float32
from leafcoop.encoders.spec import UNTRAINED
from leafcoop.errors import LeafcoopError
from leafcoop.shade.removal import NORMALISER, ShadeRemoval
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix
from leafcoop.training.batches import Batch

if TYPE_CHECKING:
    from leafcoop.federation.plan import Context, Plan

_BODY = "network.body."


class Output(NamedTuple):
    logits: Tensor
    """Photo, class, and then as the batch's targets."""
    representation: Tensor
    """What the last layer reads, with its channels second."""
    patches: Tensor | None = None
    """The encoder's last layer: photo, channel, row, column."""
    shade: Tensor | None = None
    dice: Tensor | None = None
    """A segmenter's further loss, in training."""


class Learner(nn.Module, ABC):
    shade_removal: ShadeRemoval | None

    on_features = False
    """Whether it reads cached features, and no pixels."""

    def __init__(self, context: "Context") -> None:
        super().__init__()
        assert context.encoder
        plan, encoder, needs = context.plan, context.encoder, context.method.architecture
        self.plan, self.encoder, self.hidden_units = plan, encoder, context.hidden_units
        self.recipe = recipe = context.recipe
        self.device = Device("cpu", None) if recipe.train == "head" else choose_device()
        self.shade_aware = needs.shade_aware and (recipe.normaliser or recipe.consistency > 0)
        keep_freed_memory()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(plan.seed)
            self._build()
            self.shade_removal = None
            if recipe.train != "head" and (self.shade_aware or encoder.unshade):
                self.shade_removal = ShadeRemoval(encoder.unshade, self.shade_aware and recipe.normaliser)
                self.shade_removal.to(memory_format=torch.channels_last)
        self.to(self.device.name)
        if self.device == Device("cpu", torch.bfloat16):
            strided_depthwise_in_float32(self)

        tensors = {
            n: t
            for n, t in self.state_dict(keep_vars=True).items()
            if not n.startswith("shade_removal.detector")
        }
        first = _start_of_last_blocks(list(tensors), recipe.blocks) if recipe.train == "blocks" else 0
        self._trained = dict(list(tensors.items())[first:])
        for name, weight in self.named_parameters():
            weight.requires_grad_(name in self._trained)
        owners = {name: self.get_submodule(name.rpartition(".")[0]) for name in tensors}
        self._frozen = {
            owner for name, owner in owners.items() if name not in self._trained and not [*owner.children()]
        }
        # The `oneshot` head fits the features that the pretrained statistics give, and no others.
        if recipe.start == "oneshot" and not (encoder.name.startswith(UNTRAINED) or needs.local_batch_norm):
            in_body = (owner for name, owner in owners.items() if name.startswith(_BODY))
            self._frozen |= {owner for owner in in_body if isinstance(owner, _BatchNorm)}
        self._vectors: dict[str, dict[str, Tensor]] = {"parameters": {}, "buffers": {}, "norms": {}}
        for name, tensor in self._trained.items():
            local = needs.local_batch_norm and isinstance(owners[name], _BatchNorm)
            kind = "norms" if local else "parameters" if tensor.requires_grad else "buffers"
            self._vectors[kind][name] = tensor
        if needs.local_batch_norm and not self._vectors["norms"]:
            raise LeafcoopError(
                f"--method {context.method.name} needs BatchNorm, and what is trained has none. Add --hidden."
            )
        self.start = self.vectors()

    @staticmethod
    @abstractmethod
    def fixed_shapes(plan: "Plan") -> Shapes:
        """The arrays that it reads from the hub and does not train."""

    @abstractmethod
    def _build(self) -> None:
        """Make the layers. An encoder that is trained goes first, as `network.body`."""

    @abstractmethod
    def _load_fixed(self, arrays: Arrays) -> None: ...

    @abstractmethod
    def batch(
        self, examples: Examples, rows: Array, weights: Array, random: np.random.Generator, training: bool
    ) -> Batch: ...

    @abstractmethod
    def forward(self, batch: Batch) -> Output: ...

    @property
    def shared_parameters(self) -> list[Tensor]:
        return list(self._vectors["parameters"].values())

    @property
    def encoder_parameters(self) -> list[Tensor]:
        """Those that are trained."""
        return [t for name, t in self._trained.items() if name.startswith(_BODY) and t.requires_grad]

    def whole_numbers(self) -> Array:
        """Which values of the `buffers` vector are integers, such as BatchNorm's count of batches."""
        kinds = [np.full(t.numel(), not t.is_floating_point()) for t in self._vectors["buffers"].values()]
        return np.concatenate([np.zeros(0, bool), *kinds])

    @torch.no_grad()
    def vectors(self) -> dict[str, Array]:
        """Each leaves the device in one copy."""
        empty = torch.zeros(0, device=self.device.name)
        return {
            kind: torch.cat([empty, *(t.float().flatten() for t in each.values())]).cpu().numpy()
            for kind, each in self._vectors.items()
        }

    @torch.no_grad()
    def load(self, arrays: Arrays) -> None:
        for kind, tensors in self._vectors.items():
            sizes = [tensor.numel() for tensor in tensors.values()]
            parts = torch.tensor(arrays[kind], device=self.device.name).split(sizes) if sizes else ()
            for (name, tensor), part in zip(tensors.items(), parts, strict=True):
                tensor.copy_((part if tensor.is_floating_point() else part.round()).view(tensor.shape))
                if name.endswith("running_var"):
                    tensor.clamp_(min=0)  # noise can take it below
        self._load_fixed(arrays)

    def training_mode(self, batch: int) -> None:
        """Frozen layers keep their statistics, and so does BatchNorm when one photo is all there is."""
        for module in self.modules():
            module.training = module not in self._frozen and (batch > 1 or not isinstance(module, _BatchNorm))

    def trained(self, module: str) -> dict[str, Array]:
        """One module's trained tensors, by their own names."""
        return strip_prefix(
            module, {n: as_array(t) for n, t in self._trained.items() if n.startswith(module)}
        )

    def normaliser_tensors(self) -> dict[str, Array]:
        return add_prefix(NORMALISER, self.trained("shade_removal.normaliser"))

    def _without_shade(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The pixels for the network to read, and the shade's mask."""
        if self.shade_removal is None:
            return batch.inputs, None
        with torch.autocast(self.device.name, self.device.reduced, enabled=self.device.reduced is not None):
            pixels, mask = self.shade_removal(batch.inputs, batch.known)
        return pixels, mask


def as_array(tensor: Tensor) -> Array:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def _start_of_last_blocks(names: Sequence[str], count: int) -> int:
    """A block is what networks number, such as `encoder.layer.11` or `layer4.1`."""
    starts: dict[str, int] = {}
    for at, name in enumerate(names):
        if name.startswith(_BODY) and (block := re.match(r".*?(\.\d+)+(?=\.)", name)):
            starts.setdefault(block[0], at)
    if len(starts) < count:
        raise LeafcoopError(f"--blocks {count}: the encoder has {len(starts)}. Use fewer, or --train all.")
    return list(starts.values())[-count]
