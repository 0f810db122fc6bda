"""How many features a run's head reads."""

from leafcoop.encoders.embedding import count_features
from leafcoop.encoders.spec import Encoder
from leafcoop.model.storage import Task


def width_of(encoder: Encoder, task: Task, train: str) -> int:
    """Of a photo, of a patch, or of a pixel in DeepLabV3+'s decoder."""
    if task == "classes":
        return count_features(encoder)
    # These import PyTorch, which takes seconds.
    from leafcoop.tasks.segmentation.closed_form import count_patch_features
    from leafcoop.tasks.segmentation.module import DECODER_FEATURES

    return count_patch_features(encoder) if train == "head" else DECODER_FEATURES
