"""An encoder as a PyTorch module, for embedding and for training."""

import math
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leafcoop.encoders.devices import Device, choose_device, keep_freed_memory
from leafcoop.encoders.runtime import is_module
from leafcoop.encoders.spec import UNTRAINED, Encoder, does_not_run, is_timm
from leafcoop.encoders.weights import transformer_in
from leafcoop.errors import LeafcoopError
from leafcoop.shade.removal import NORMALISER, ShadeRemoval
from leafcoop.sums import Array, Arrays, strip_prefix


class Network(nn.Module):
    """From pixels (photo, row, column, RGB of 0..255) to features: unit vectors side by side, of length 1."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        super().__init__()
        self._device = device
        self._mean = torch.tensor(encoder.preprocessing.mean, device=device.name) * 255
        self._std = torch.tensor(encoder.preprocessing.std, device=device.name) * 255
        if (given := encoder.given) is not None and not is_module(given):
            raise LeafcoopError(
                f"The encoder {encoder.name} only gives features. To train its layers, segment, draw heat "
                "maps or export, give a PyTorch module."
            )
        folder = encoder.folder()
        self._like_timm, self._given = folder is None or is_timm(folder), given is not None
        self._reads_text = encoder.reads_text
        tuned = encoder.tuning.tensors if encoder.tuning else {}
        try:
            self.body: Any = _body(encoder, folder, device)
            load_some(self.body, {name: tuned[name] for name in tuned if not name.startswith(NORMALISER)})
            self.shade_removal = ShadeRemoval.trained(encoder.unshade, strip_prefix(NORMALISER, tuned))
            self.eval().to(device.name)
            for weight in self.parameters():
                if weight.ndim == 4:
                    weight.data = weight.data.contiguous(memory_format=torch.channels_last)
            with torch.no_grad():
                self(torch.zeros((1, encoder.preprocessing.size, encoder.preprocessing.size, 3)))
        except Exception as error:  # each kind of network fails in its own way on what it was not made for
            raise does_not_run(encoder, error) from error

    def forward(self, pixels: Tensor) -> Tensor:
        return self.read(pixels)[0]

    def features(self, pixels: Array) -> Array:
        with torch.inference_mode():
            return np.asarray(self(torch.tensor(pixels)).cpu().numpy())

    def patches(self, pixels: Array) -> Array:
        with torch.inference_mode():
            return np.asarray(self.read(torch.tensor(pixels))[1].float().cpu().numpy())

    def read(self, pixels: Tensor, local: bool = False) -> tuple[Tensor, Tensor]:
        """The features, and the last layer's patches: photo, channel, row, column. See `vit.add_encoder`."""
        device = self._device
        pixels = (
            self.shade_removal(pixels.to(device.name))[0] if self.shade_removal else pixels.to(device.name)
        )
        scaled = ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)
        with torch.autocast(device.name, device.reduced, enabled=device.reduced is not None):
            run = self._module if self._given else self._timm if self._like_timm else self._transformers
            parts, patches = self._image_tower(scaled, local) if self._reads_text else run(scaled)
        return torch.cat([_unit(part) for part in parts], dim=1) / math.sqrt(len(parts)), patches

    def _module(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        output = self.body(pixels)
        patches = output[:, :, None, None] if output.ndim == 2 else output
        return [patches.mean(dim=(2, 3))], patches

    def _timm(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        output = self.body.forward_features(pixels)
        if output.ndim == 3:
            return _pool_tokens(output, getattr(self.body, "num_prefix_tokens", 0)), _as_grid(output)
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        patches = output.permute(0, 3, 1, 2) if channels_last else output
        return [self.body.forward_head(output, pre_logits=True)], patches

    def _transformers(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        result = self.body(pixel_values=pixels, output_hidden_states=True)
        output, blocks = result.last_hidden_state, result.hidden_states
        if output.ndim == 4:
            return [output.mean(dim=(2, 3))], output
        # The picture is square, so whatever exceeds a square number are class and register tokens.
        prefix = output.shape[1] - math.isqrt(output.shape[1]) ** 2
        whole, peaks = _pool_tokens(output, prefix)
        # Max-pooled last-layer patch tokens, plus mean-pooled ones of block 8 of 12 for their texture.
        middle = blocks[(len(blocks) - 1) * 2 // 3]
        if middle.shape == output.shape and hasattr(self.body, "layernorm"):
            peaks = _unit(peaks) + _unit(self.body.layernorm(middle)[:, prefix:].mean(dim=1))
        return [whole, peaks], _as_grid(output)

    def _image_tower(self, pixels: Tensor, local: bool) -> tuple[list[Tensor], Tensor]:
        """Its embedding, then the texture that the tokens of block 8 of 12 hold."""
        result = self.body(pixel_values=pixels, output_hidden_states=True)
        patches, blocks = result.last_hidden_state, result.hidden_states
        middle = blocks[(len(blocks) - 1) * 2 // 3].float()
        middle = nn.functional.layer_norm(middle, middle.shape[2:], eps=self.body.config.layer_norm_eps)
        if local:
            each = self.body.head(patches.flatten(0, 1)[:, None])
            patches = torch.cat([_unit(each), _unit(middle.flatten(0, 1))], dim=1).unflatten(
                0, middle.shape[:2]
            )
        return [result.pooler_output, _unit(middle.mean(dim=1)) + _unit(middle.amax(dim=1))], _as_grid(
            patches
        )


def load_some(module: nn.Module, arrays: Arrays) -> None:
    """Replace some of a module's tensors."""
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    if unknown := module.load_state_dict(tensors, strict=False).unexpected_keys:
        raise ValueError(f"it has no tensor {unknown[0]}")


def _body(encoder: Encoder, folder: Path | None, device: Device) -> Any:
    if encoder.given is not None:
        return deepcopy(encoder.given)  # each network trains or casts its own
    if folder is None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every farm must start from the same network
            return _untrained(encoder.name.removeprefix(UNTRAINED), encoder.preprocessing.size)
    if is_timm(folder):
        import timm

        return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # On a CPU, fused attention in bfloat16 is several times slower than plain matrix products.
    eager = device.name == "cpu" and device.reduced is not None
    options = {
        "trust_remote_code": False,
        "dtype": torch.float32,
        "attn_implementation": "eager" if eager else None,
    }
    if encoder.reads_text:
        return _with_8_bit_weights(folder, options)
    model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, **options)
    return getattr(model, "vision_model", model)  # CLIP and its kin hold two towers


def _with_8_bit_weights(folder: Path, options: dict[str, Any]) -> Any:
    """An image tower, whose file the transformers library cannot read."""
    import transformers

    config, network = transformers.SiglipVisionConfig.from_pretrained(folder), transformer_in(folder)
    assert network
    model = transformers.AutoModel.from_config(config, **options)
    body = getattr(model, "vision_model", model)
    body.load_state_dict({name: torch.tensor(network.tensor(name)) for name in body.state_dict()})
    return body


def _untrained(description: str, size: int) -> Any:
    name, *settings = description.split(",")
    if name == "adsnn-bo":
        from leafcoop.encoders import adsnn

        return adsnn.build(size, **{key: float(value) for key, value in (s.split("=") for s in settings)})
    import timm

    if settings or not timm.is_model(name):
        raise ValueError("name adsnn-bo or a timm network, such as mobilenetv2_100 or resnet50")
    configuration = timm.get_pretrained_cfg(name)
    sized = {"img_size": size} if configuration and configuration.fixed_input_size else {}
    return timm.create_model(name, pretrained=False, num_classes=0, **sized)


def _pool_tokens(tokens: Tensor, prefix: int) -> list[Tensor]:
    """The whole picture, then each feature's strongest patch: a mean would dilute a small lesion."""
    patches = tokens[:, prefix:].float()
    return [tokens[:, 0] if prefix else patches.mean(dim=1), patches.amax(dim=1)]


def _as_grid(tokens: Tensor) -> Tensor:
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].transpose(1, 2).reshape(tokens.shape[0], -1, side, side)


def _unit(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(vectors.float(), dim=1)


def frozen_network(encoder: Encoder) -> Network:
    """For inference on the best device at hand. The latest one stays loaded."""
    return _frozen(encoder, choose_device())


def release() -> None:
    _frozen.cache_clear()
    torch.cuda.empty_cache()


@lru_cache(maxsize=1)
def _frozen(encoder: Encoder, device: Device) -> Network:
    network = Network(encoder, device)
    for layer in network.body.modules():
        if device.reduced and isinstance(layer, nn.Linear):
            layer.to(device.reduced)  # or autocast would convert these weights again for every batch
    keep_freed_memory()
    return network
