import pytest
import torch

from leafcoop.tasks.segmentation.learners import dice_loss
from leafcoop.training.batches import Batch


def test_a_missed_rare_class_counts_fully_and_an_ignored_pixel_not_at_all():
    """All is called class 0. With 1 added above and below, the Dice scores are 7/8 and 1/2."""
    targets, weights = torch.tensor([[[0, 0, 0, 1, 1]]]), torch.tensor([[[1, 1, 1, 1, 0]]])
    logits = torch.tensor([50.0, 0]).view(1, 2, 1, 1).expand(1, 2, 1, 5)
    assert dice_loss(logits, Batch(logits, targets, weights)).item() == pytest.approx(1 - (7 / 8 + 1 / 2) / 2)
