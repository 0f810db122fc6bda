"""A saved classifier as one PyTorch module, for an encoder that has no graph. It mirrors `graph.py`."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from leafcoop.encoders.devices import EXACT
from leafcoop.encoders.pytorch import Network
from leafcoop.encoders.spec import Encoder
from leafcoop.model.diagnosis import LEAST_CONFIDENCE, LEAST_LEAD
from leafcoop.model.prior import LEAST_DISTANCE, RAMP
from leafcoop.sums import Array
from leafcoop.tasks.classification.graph import FINE_GRID, TINY, head_arrays
from leafcoop.tasks.classification.head import Head


class HeadModule(nn.Module):
    """`Head.predict`, over the classes that the head knows."""

    weights: Tensor
    bias: Tensor
    centres: Tensor
    hidden_weights: Tensor
    hidden_bias: Tensor
    hidden_output: Tensor
    vectors: Tensor
    absent: Tensor
    trust: Tensor
    rest: Tensor
    votes: Tensor
    limit_weights: Tensor
    limit_bias: Tensor
    most_limit: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self._hidden, self._threshold = head.hidden is not None, max(head.ood_threshold, TINY)
        self._prior = head.prior is not None
        for name, array in head_arrays(head).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For one photo: probabilities, OOD score, unsure, and each logit's slope (class, feature)."""
        logits, slopes = functional.linear(features, self.weights, self.bias), self.weights
        if self._hidden:
            units = functional.linear(features, self.hidden_weights, self.hidden_bias).relu()
            logits = logits + functional.linear(units, self.hidden_output)
            slopes = slopes + (self.hidden_output * (units > 0)) @ self.hidden_weights
        ood_score = (features - self.centres).square().sum(dim=1)[None].amin(dim=1) / self._threshold
        if self._prior:
            shares, slopes = self._with_prior(features, logits, ood_score * self._threshold)
        else:
            shares = logits.softmax(dim=1)
        best, second = functional.pad(shares, (0, 1)).topk(2, dim=1).values.unbind(dim=1)
        unsure = (ood_score > 1) | (best < LEAST_CONFIDENCE) | (best - second < LEAST_LEAD)
        return shares, ood_score, unsure, slopes

    def _with_prior(self, features: Tensor, logits: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        limit = functional.linear(features, self.limit_weights, self.limit_bias)[0].minimum(self.most_limit)
        far = ((distance.clamp(min=LEAST_DISTANCE).log() - limit) / RAMP).clamp(0, 1)
        described, taught = (
            each.log_softmax(dim=1) + math.log(len(self.trust))
            for each in (functional.linear(features, self.vectors), logits + self.absent)
        )
        pooled = (self.trust * taught + self.rest * described).softmax(dim=1)
        elsewhere = (described + self.votes * functional.normalize(logits, dim=1)).softmax(dim=1)
        slopes = ((1 - far) * self.trust)[:, None] * self.weights + ((1 - far) * self.rest + far)[
            :, None
        ] * self.vectors
        return (1 - far) * pooled + far * elsewhere, slopes


class Classifier(nn.Module):
    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.network, self.head = Network(encoder, EXACT), HeadModule(head)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The outputs that `export.contract` describes, and then the features."""
        features, patches = self.network.read(pixels.float(), local=True)
        shares, ood_score, unsure, slopes = self.head(features)
        return shares, ood_score, unsure, _evidence(slopes, self._local(patches, features.shape[1])), features

    def _local(self, patches: Tensor, width: int) -> Tensor:
        """The patches, in the terms of the features or of each of their parts."""
        body, (_, channels, rows, columns) = self.network.body, patches.shape
        if width == channels or width != getattr(body, "head_hidden_size", None):
            return patches
        # Some of timm's networks have layers after the pooling. Each patch goes through as a whole picture.
        pictures = patches[0].flatten(1).T[:, :, None, None].expand(-1, -1, rows, columns)
        local: Tensor = body.forward_head(pictures, pre_logits=True)
        return local.T.reshape(1, width, rows, columns)

    def run(self, pixels: Array) -> tuple[Array, float, Array]:
        """For one picture: probabilities, OOD score and evidence."""
        with torch.inference_mode():
            shares, ood_score, _, evidence, _ = self(torch.tensor(pixels)[None])
        return shares[0].numpy(), float(ood_score), evidence[0].numpy()


def _evidence(slopes: Tensor, patches: Tensor) -> Tensor:
    """A class activation map: what each patch adds to a class's logit, above the photo's mean patch."""
    folded = slopes.unflatten(1, (-1, patches.shape[1])).sum(dim=1)
    scores = (folded @ functional.normalize(patches[0].flatten(1), dim=0)).reshape(1, -1, *patches.shape[2:])
    if patches.shape[2] >= FINE_GRID:
        scores = functional.avg_pool2d(scores, 3, 1, 1, count_include_pad=False)
    above: Tensor = (scores - scores.mean(dim=(2, 3), keepdim=True)).relu()
    return above / (above.amax(dim=(2, 3), keepdim=True) + TINY)
