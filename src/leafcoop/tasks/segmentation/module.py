"""The segmenters as PyTorch modules: the pixel head on a frozen encoder, and DeepLabV3+."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leafcoop.encoders.devices import Device, choose_device, keep_freed_memory
from leafcoop.encoders.pytorch import Network, frozen_network, load_some
from leafcoop.encoders.spec import UNTRAINED, Encoder, is_timm
from leafcoop.errors import LeafcoopError, first_line
from leafcoop.shade.removal import NORMALISER, ShadeRemoval
from leafcoop.sums import Array, Arrays, strip_prefix
from leafcoop.tasks.segmentation.head_module import PixelHead
from leafcoop.tasks.segmentation.tiling import DECODER_FEATURES, SUMMARY, directions_of


class Segmenter(nn.Module):
    centre: Tensor
    directions: Tensor
    ood_threshold: Tensor

    def __init__(self, encoder: Encoder, classes: int, arrays: Arrays, device: Device | None = None) -> None:
        """Without `device`, the best one at hand."""
        super().__init__()
        self._size, self._device = encoder.preprocessing.size, device or choose_device()
        self.shade_removal = ShadeRemoval.trained(encoder.unshade, strip_prefix(NORMALISER, arrays))
        self.deeplab = self.network = self.head = None
        if trained := strip_prefix("deeplab", arrays):
            self.deeplab = DeepLab(encoder, classes, self._device)
            load_some(self.deeplab, trained)
        else:
            self.network = Network(encoder.plain(), device) if device else frozen_network(encoder.plain())
            self.head = PixelHead.from_arrays(arrays)
        for name, stored in [("centre", "centre"), ("ood_threshold", "reach")]:
            self.register_buffer(name, torch.tensor(arrays[stored], dtype=torch.float32))
        self.register_buffer("directions", torch.from_numpy(directions_of(arrays)))
        self.eval().to(self._device.name)
        keep_freed_memory()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (photo, class, row, column), and each photo's OOD score: above 1, it is unfamiliar."""
        pixels = pixels.to(self._device.name)
        pixels = self.shade_removal(pixels)[0] if self.shade_removal else pixels.float()
        if self.deeplab:
            logits, _, patches = self.deeplab(pixels)
        else:
            assert self.network and self.head
            patches = _patches_of(self.network, pixels, self._size)
            logits = self.head(pixels, patches)
        offset = _summary_of(patches) - self.centre
        distance = offset.square().sum(dim=1) - (offset @ self.directions.T).square().sum(dim=1)
        return logits, distance / self.ood_threshold

    def run(self, pixels: Array) -> tuple[Array, float]:
        """For one picture, as `TiledPredictor` asks."""
        with torch.inference_mode():
            logits, ood_score = self(torch.tensor(pixels)[None])
        return logits[0].cpu().numpy(), float(ood_score)


@torch.no_grad()
def without_shade(pixels: Array, encoder: Encoder) -> Array:
    """Photo, row, column, RGB byte, with the detected strips of shade divided out."""
    lit, _ = ShadeRemoval(encoder.unshade, normalise=False)(torch.from_numpy(pixels))
    return np.asarray(lit.round().byte().numpy())


def _patches_of(network: Network, pixels: Tensor, size: int) -> Tensor:
    """As `inference.patches_in`."""
    small = functional.interpolate(pixels.permute(0, 3, 1, 2).float(), size, mode="bilinear")
    return functional.normalize(network.read(small.permute(0, 2, 3, 1))[1].float(), dim=1)


def _summary_of(patches: Tensor) -> Tensor:
    """As `inference.summary_of`."""
    mean = patches.float().mean(dim=(2, 3))[:, :SUMMARY]
    return functional.normalize(functional.pad(mean, (0, SUMMARY - mean.shape[1])), dim=1)


class DeepLab(nn.Module):
    def __init__(self, encoder: Encoder, classes: int, device: Device) -> None:
        super().__init__()
        from segmentation_models_pytorch import DeepLabV3Plus

        self._device = device
        self._mean = torch.tensor(encoder.preprocessing.mean, device=device.name) * 255
        self._std = torch.tensor(encoder.preprocessing.std, device=device.name) * 255
        folder = encoder.folder()
        name = f"local-dir:{folder}" if folder else encoder.name.removeprefix(UNTRAINED)
        try:
            if (folder and not is_timm(folder)) or not (folder or name.isidentifier()):
                raise ValueError("it is not a timm network")
            # The decoder's atrous rates are for pictures of 513 pixels, and must shrink with the tiles.
            rate = max(round(encoder.preprocessing.size / 85), 1)
            model = DeepLabV3Plus(
                f"tu-{name}",
                encoder_weights=True if folder else None,
                classes=classes,
                decoder_channels=DECODER_FEATURES,
                decoder_atrous_rates=(rate, 2 * rate, 3 * rate),
            )
        except Exception as error:  # each kind of network fails in its own way on what it was not made for
            raise LeafcoopError(
                f"With masks, --train blocks and --train all train DeepLabV3+, and {encoder.name} cannot be "
                f"its encoder ({first_line(error)}). Give --encoder a timm ConvNet, such as resnet50."
            ) from error
        self.body, self.decoder, self.output = model.encoder, model.decoder, model.segmentation_head[0]
        self.eval().to(device.name, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits at the picture's size, the decoder's features, and the encoder's last patches."""
        device = self._device
        scaled = ((pixels.to(device.name) - self._mean) / self._std).permute(0, 3, 1, 2)
        with torch.autocast(device.name, device.reduced, enabled=device.reduced is not None):
            stages = self.body(scaled)
            decoded = self.decoder(stages)
            logits = self.output(decoded)
        logits = nn.functional.interpolate(logits.float(), scaled.shape[2:], mode="bilinear")
        return logits, decoded, stages[-1]
