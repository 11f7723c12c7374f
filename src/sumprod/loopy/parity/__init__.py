"""Belief propagation on graphs of parity checks, for streams of frames that each stop when their checks hold."""

from sumprod.loopy.parity.decoder import Decoded, ParityDecoder

__all__ = ["Decoded", "ParityDecoder"]
