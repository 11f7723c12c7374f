"""Numbers that a layer is built with and never learns."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from sumprod.nn.logs import is_readable


class Constants:
    """Copies of arrays as tensors, made once for each device and type.

    Buffers would not do. Those outside the `state_dict` are left as garbage when a layer is built on the meta device
    and then loaded, and `.to()` rounds them.
    """

    def __init__(self) -> None:
        self._copies: dict[Hashable, Tensor] = {}

    def tensor(self, name: Hashable, array: Callable[[], Any], like: Tensor, dtype: torch.dtype) -> Tensor:
        """`array()` on the device of `like`."""
        key = name, like.device, dtype
        if (copy := self._copies.get(key)) is None:
            # A tensor that was made in inference mode could not be used for a gradient later.
            with torch.inference_mode(False):
                copy = torch.tensor(array(), dtype=dtype, device=like.device)
            if is_readable(copy):
                self._copies[key] = copy
        return copy

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Save no copies, since loading may move them to another device."""
        return Constants, ()
