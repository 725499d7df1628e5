"""Controlled differences between clients, beyond those that a partitioner makes.

Each skew runs once, without TensorFlow, and writes only the feature that it changes. The result
keeps each client's level as an attribute, and the parameters in `origin["steps"]`.
"""

from tff_clientdata.skew.features import feature_noise, rotation
from tff_clientdata.skew.labels import label_noise

__all__ = ["feature_noise", "label_noise", "rotation"]
