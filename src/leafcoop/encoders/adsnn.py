"""A reconstruction of ADSNN-BO, the rice paper's second network.

What is published of it: MobileNet's depthwise separable stack (Howard et al. 2017), an attention-augmented
convolution (Bello et al. 2019) and settings tuned by Bayesian optimisation. Where the attention sits and
which settings there are is our choice: it follows the stack's stride-16 stage, where a 224 px photo has
14 x 14 positions to attend to.
"""

import torch
from torch import Tensor, nn

MIN_SIZE = 32
DEFAULTS = {"width": 1.0, "depth": 5, "attention": 0.25, "heads": 4}
"""`width` multiplies the channels, `depth` counts the repeated stride-16 blocks, and `attention` is the share
of the augmented convolution's channels that come from attention. The first two are MobileNet's own."""
_RANGES = {"width": (0.1, 2), "depth": (0, 8), "attention": (0.05, 0.9), "heads": (1, 16)}
_WHOLE = ("depth", "heads")


class Attention(nn.Module):
    """Multi-head self-attention over a map's positions, with relative position logits (Bello's equation 3).

    The logit of position i for j is q_i . (k_j + across[j_x - i_x] + down[j_y - i_y]) / sqrt(depth). The
    embeddings are shared by the heads. An offset beyond `side` - 1 takes the last one, so any map fits.
    """

    def __init__(self, inputs: int, heads: int, depth: int, side: int) -> None:
        super().__init__()
        self.heads, self.depth, self.reach = heads, depth, side - 1
        self.qkv = nn.Conv2d(inputs, 3 * heads * depth, 1, bias=False)
        self.down = nn.Parameter(torch.randn(2 * side - 1, depth) * depth**-0.5)
        self.across = nn.Parameter(torch.randn(2 * side - 1, depth) * depth**-0.5)
        self.mix = nn.Conv2d(heads * depth, heads * depth, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        parts = self.qkv(x).permute(0, 2, 3, 1).reshape(count, height * width, 3, self.heads, self.depth)
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        queries = queries * self.depth**-0.5
        grid = queries.unflatten(2, (height, width))
        down = torch.einsum("bnyxd,yvd->bnyxv", grid, self._by_offset(self.down, height))
        across = torch.einsum("bnyxd,xud->bnyxu", grid, self._by_offset(self.across, width))
        relative = (down[..., :, None] + across[..., None, :]).flatten(4).flatten(2, 3)
        attended = (queries @ keys.transpose(-1, -2) + relative).softmax(-1) @ values
        mixed: Tensor = self.mix(
            attended.transpose(1, 2).reshape(count, height, width, -1).permute(0, 3, 1, 2)
        )
        return mixed

    def _by_offset(self, table: Tensor, length: int) -> Tensor:
        at = torch.arange(length, device=table.device)
        return table[(at[None, :] - at[:, None]).clamp(-self.reach, self.reach) + self.reach]


class AugmentedConvolution(nn.Module):
    """A 3x3 convolution's channels, then attention's, `channels` in all."""

    def __init__(self, channels: int, share: float, heads: int, side: int) -> None:
        super().__init__()
        depth = max(1, min(round(channels * share / heads), (channels - 1) // heads))
        self.convolution = nn.Conv2d(channels, channels - heads * depth, 3, padding=1, bias=False)
        self.attention = Attention(channels, heads, depth, side)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.convolution(x), self.attention(x)], 1)


class Adsnn(nn.Module):
    """With the part of timm's surface that leafcoop uses. It has no classifier."""

    def __init__(self, size: int, width: float, depth: int, attention: float, heads: int) -> None:
        super().__init__()

        def scaled(channels: int) -> int:
            return max(8, round(channels * width / 8) * 8)

        def separable(inputs: int, outputs: int, stride: int) -> nn.Module:
            inputs, outputs = scaled(inputs), scaled(outputs)
            return nn.Sequential(
                *_normed(nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False), inputs),
                *_normed(nn.Conv2d(inputs, outputs, 1, bias=False), outputs),
            )

        early = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1), (256, 512, 2)]
        augmented = AugmentedConvolution(scaled(512), attention, heads, side=-(-size // 16))
        self.stem = nn.Sequential(*_normed(nn.Conv2d(3, scaled(32), 3, 2, 1, bias=False), scaled(32)))
        self.blocks = nn.Sequential(
            *(separable(*each) for each in early + [(512, 512, 1)] * depth),
            nn.Sequential(*_normed(augmented, scaled(512))),
            separable(512, 1024, 2),
            separable(1024, 1024, 1),
        )
        self.num_features = scaled(1024)

    def forward_features(self, x: Tensor) -> Tensor:
        features: Tensor = self.blocks(self.stem(x))
        return features

    def forward_head(self, features: Tensor, pre_logits: bool = True) -> Tensor:
        return features.mean((2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def build(size: int, **settings: float) -> nn.Module:
    """An untrained network for photos of `size` px, drawn from torch's global generator."""
    if size < MIN_SIZE:
        raise ValueError(f"adsnn-bo needs photos of at least {MIN_SIZE} px, not {size}")
    for name, value in settings.items():
        if name not in _RANGES:
            raise ValueError(f"adsnn-bo has no setting {name}. It has {', '.join(DEFAULTS)}")
        low, high = _RANGES[name]
        if not low <= value <= high or (name in _WHOLE and value != int(value)):
            kind = "a whole number " if name in _WHOLE else ""
            raise ValueError(f"adsnn-bo's {name} must be {kind}from {low} to {high}, not {value:g}")
    chosen = DEFAULTS | settings
    return Adsnn(size, chosen["width"], int(chosen["depth"]), chosen["attention"], int(chosen["heads"]))


def _normed(layer: nn.Module, channels: int) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
