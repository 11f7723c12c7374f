"""Keeps a process of the command from importing a package that it has no use for."""

import sys
from typing import Any

_unwanted: set[str] = set()


class _Hider:
    """A finder of modules, for which the unwanted ones are not installed."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name in _unwanted:
            raise ModuleNotFoundError(f"The command does not use {name}.", name=name)


def own_process() -> None:
    """Let `forgo_pandas` take effect, which it must not in a program that has other work."""
    sys.meta_path.insert(0, _Hider)


def forgo_pandas() -> None:
    """Arrow imports pandas, if it can, to make even an array of text. That takes longer than a small table does."""
    _unwanted.add("pandas")
