"""Image augmentation for `cohorts(transform=)`, run ahead, on whole cohorts and on all cores.

A step names a feature (`"meta/0"` if nested) whose examples are `[height, width, channels]` or
`[height, width]`. Each example gets its own draws, from the same distributions as in torchvision.
"""

from tff_clientdata.augment.compose import Compose
from tff_clientdata.augment.steps import (
    CenterCrop,
    ChannelsFirst,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
)

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "Compose",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
]
