"""Ready-made preprocessing steps. Each runs once and gives static data, without TensorFlow."""

from tff_clientdata.prepare.encoder import Encoder
from tff_clientdata.prepare.sequences import pack, windows

__all__ = ["Encoder", "pack", "windows"]
