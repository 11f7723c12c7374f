"""Low-density parity-check codes: building, encoding, decoding and simulating."""

from sumprod.apps.ldpc.code import LDPC
from sumprod.apps.ldpc.rates import ErrorRate, ErrorRates
from sumprod.apps.ldpc.results import Decoding

__all__ = ["LDPC", "Decoding", "ErrorRate", "ErrorRates"]
