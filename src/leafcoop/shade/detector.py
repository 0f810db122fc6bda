"""Finding and removing strip shadows, with no trained weights, mask or site file.

In the log domain shade is additive: a step of one depth, softness and colour along a few nearly parallel
lines that cross the whole picture. `frames` finds their direction, `edges` proposes lines and `fitting` fits
that model to them. The photo is changed only if `log_odds` is high enough, and `refinement` then fits it to
the photo's own pixels. Failing strips, `patches` may mark a shadow of another shape.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from leafcoop.shade import edges, frames
from leafcoop.shade.denoising import denoised
from leafcoop.shade.fitting import Fit, Strips, irls_step
from leafcoop.shade.frames import ACROSS, ALONG, GUESSES, Frame, constant, differences
from leafcoop.shade.patches import find_patch
from leafcoop.shade.refinement import refine
from leafcoop.shade.versions import LATEST, SETTINGS, Settings, Version

_CHANNELS = ((-0.575, 0.0, 0.575), (-0.383, 0.767, -0.383))
"""From the two colour ratios to log red, green and blue, making up for the grey that `log_channels` adds."""


class ShadeDetector(nn.Module):
    """Each photo is judged alone, and one without strips comes back exactly as it was."""

    def __init__(self, version: Version = LATEST) -> None:
        super().__init__()
        self._settings = SETTINGS[version]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For photos [B,H,W,3] of 0..255: the same without strips, a soft mask [B,H,W], and a confidence [B].

        The confidence is from 0 to 1. Where it is 0 no shade was found, and the mask is empty.
        """
        if torch.is_autocast_enabled(pixels.device.type):
            with torch.autocast(pixels.device.type, enabled=False):
                return self.forward(pixels)
        pixels = pixels.float()
        loss, mask, confidence = self.find(pixels)
        light = 1 - loss * mask.unsqueeze(3)
        divided = (pixels / light).clamp(max=255.0)
        if self._settings.refined and _may_have_strips(loss):
            planes = (each.permute(0, 3, 1, 2).contiguous() for each in (divided, light))
            divided = denoised(*planes).permute(0, 2, 3, 1).contiguous()
        return divided, mask, confidence

    def find(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The share [B,1,1,3] of each channel to give back in full shade, the mask and the confidence."""
        small, size = frames.downsample(pixels), (int(pixels.shape[1]), int(pixels.shape[2]))
        frame, fit = _fit_strips(small, self._settings)
        strips, turned = fit.strips, fit.strips.mask()
        doubt = self._settings.least_log_odds + self._settings.outline_cost * _like_an_outline(strips)
        confidence = ((log_odds(frame, fit, turned) - doubt) / 2).tanh().relu()
        found = (confidence > 0).float().view(-1, 1, 1, 1)
        kept = (strips.tint.permute(0, 2, 3, 1) @ constant(pixels, _CHANNELS) - strips.depth).exp()
        if self._settings.refined and _may_have_strips(found):
            kept, mask = refine(pixels, frame.angle, strips, kept.permute(0, 3, 1, 2).clamp(max=1.0))
            kept = kept.permute(0, 2, 3, 1)
        else:
            mask = _rotate_back(turned, frame.angle, *size)
        patch, patch_confidence = find_patch(small, self._settings)
        patch_confidence = patch_confidence * (1 - found.flatten())
        patch = patch * (patch_confidence > 0).float().view_as(found)
        mask = mask * found + functional.interpolate(patch, size, mode="bilinear")
        return (1 - kept).relu() * found, mask.squeeze(1).clamp(0.0, 1.0), confidence + patch_confidence


def _like_an_outline(strips: Strips) -> Tensor:
    """1 for two sharp edges or fewer, and more if what lies beyond them is nearly black. Else 0."""
    few = (strips.edges.used.sum((1, 2, 3)) <= 2) & (strips.softness.flatten() < 1.5)
    return few.float() * (1 + 5 * (strips.depth.flatten() - 2.1).relu())


def _may_have_strips(found: Tensor) -> bool:
    """An exported graph cannot ask, and a GPU would have to wait for the answer."""
    traced = torch.compiler.is_compiling() or torch.onnx.is_in_onnx_export()
    return traced or found.device.type != "cpu" or bool(found.any())


def _fit_strips(small: Tensor, settings: Settings) -> tuple[Frame, Fit]:
    """Two IRLS steps for each guess at the direction, and the rest for the better one."""
    frame = frames.rotated_frames(small, settings)
    fit = irls_step(frame, Strips.first_guess(edges.propose(frame, settings)), stiffness=5.0)
    fit = irls_step(frame, fit.strips, stiffness=3.0, edge_cost=settings.edge_cost)
    score = (fit.evidence * fit.strips.depth.flatten().clamp(max=1.2)).view(-1, GUESSES)
    best = score.argmax(1) + torch.arange(score.shape[0], device=score.device) * GUESSES
    lines, *shared = fit.strips
    frame = Frame(*(part.index_select(0, best) for part in frame))
    lines = edges.Edges(*(part.index_select(0, best) for part in lines))
    strips = Strips(lines, *(part.index_select(0, best) for part in shared))
    for _ in range(settings.later_steps):
        fit = irls_step(frame, strips, stiffness=3.0, edge_cost=settings.edge_cost)
        strips = fit.strips
    return frame, fit


def _rotate_back(mask: Tensor, angle: Tensor, height: int, width: int) -> Tensor:
    """A frame's mask, turned back and at the photo's size."""
    across, along = frames.frame_coordinates(angle[:, None, None], height, width)
    grid = torch.stack([across * (2 / ACROSS), along * (2 / ACROSS / (1 - 1 / ALONG))], -1)
    return functional.grid_sample(mask, grid.clamp(-1.0, 1.0), align_corners=True)


_LOG_WHITE = 5.58  # of 265, which leaves room for an error in the depth


def log_odds(frame: Frame, fit: Fit, mask: Tensor) -> Tensor:
    """Above 0 for shade. `mask` is the fit's own.

    Most coefficients are rounded from a logistic regression on clear and shaded training photos.
    """
    strips = fit.strips
    log_light = (1 - (1 - (-strips.depth).exp()) * mask).log()
    model, shaded = differences(log_light), mask[..., 1:] * frame.inside
    on_edges = model.abs() * frame.inside / strips.depth
    past_white = ((frame.level + 1).log() - log_light[..., 1:] - _LOG_WHITE).relu()
    hues = (frame.hues + model * (strips.tint / strips.depth)).square().sum(1, keepdim=True).sqrt()
    left = on_edges * torch.cat([(frame.slope - model).abs(), hues], 1)
    planes = torch.cat([on_edges, left, shaded, shaded * past_white, frame.inside], 1)
    length, unexplained, recoloured, area, overexposed, whole = planes.sum((2, 3)).unbind(1)
    against = ((-fit.gains).relu() * strips.edges.used).sum((1, 2, 3))
    depth, softness, green = strips.depth.flatten(), strips.softness.flatten(), strips.tint[:, 1].flatten()
    terms = [
        (0.6, fit.evidence.clamp(min=1.0).log()),
        (1.7, (length + 3).log()),
        (-2.5, (unexplained / (length + 1) / depth + 0.01).log()),
        (-6.0, ((recoloured / (length + 1) / depth + 0.01).log() + 1.7).relu()),  # another surface begins
        (-8.0, against / (length + 1)),  # stretches where the photo has no such edge
        (-18.0, (overexposed / (area + 1)).sqrt()),  # removing it would make things brighter than white
        (-10.0, (0.8 - depth).relu()),  # too faint
        (-13.0, (1 - area / whole / 0.15).relu()),  # only a corner or a border
        (-10.0, (softness.log() - 1.6).relu()),  # a gradual change
        (-30.0, green.abs().clamp(max=0.12)),  # neither sky nor sun is green
    ]
    coefficients, features = zip(*terms, strict=True)
    return torch.stack(features, 1) @ constant(mask, coefficients) - 8.4
