"""The encoders that this release knows by their digests, so that any source may supply their files."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Pin:
    repository: str
    revision: str
    digest: str
    """Of config.json and the weights, as `Encoder.digest` is."""
    features: Mapping[str, int]
    """How many each task's head reads, so that a dry run needs no files."""
    is_tower: bool = False
    """Then the digest is that of the image tower which leafcoop makes from the repository's files."""


# Each DINOv2 takes 224 pixels with ImageNet's mean and deviation, though its config.json gives 518. So none
# needs its preprocessor_config.json, which the digest does not cover.
PINNED = [
    Pin(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "841979360ebc5a2880fca1c78ec69e7b8449f55957dc10102004b6985682bbd2",
        {"classes": 768, "masks": 384},
    ),
    Pin(
        "facebook/dinov2-base",
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "8f390ac7c3efe1743ba5571db2bfd459df049f24dcbd50360939d6c148e763d6",
        {"classes": 1536, "masks": 768},
    ),
    Pin(
        "google/siglip2-base-patch16-224",
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "357acc5abcbef093bbecfa73cb605b30070dc6fb96bd0ada240bfb484c43442f",
        {"classes": 1536, "masks": 768},
        is_tower=True,
    ),
]


def pin_named(name: str, *, towers: bool = True) -> Pin | None:
    """For `owner/name`, or `owner/name@revision` with the pinned revision."""
    named = (pin for pin in PINNED if name in (pin.repository, f"{pin.repository}@{pin.revision}"))
    return next((pin for pin in named if towers or not pin.is_tower), None)


def pin_with(digest: str) -> Pin | None:
    return next((pin for pin in PINNED if pin.digest == digest), None)
