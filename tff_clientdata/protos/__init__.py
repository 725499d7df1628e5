"""Decoders for serialized protocol buffers, made of TensorFlow ops only."""

from tff_clientdata.protos.base import Decoder
from tff_clientdata.protos.examples import example_decoder
from tff_clientdata.protos.messages import decoder

__all__ = ["Decoder", "decoder", "example_decoder"]
