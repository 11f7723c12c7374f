"""Imports of optional packages."""

import importlib
import warnings
from contextlib import AbstractContextManager
from typing import Any

from sumprod.errors import MissingPackageError


def loading() -> AbstractContextManager[None]:
    """Ignore another library's deprecations. pyAgrum's crash the process if warnings are errors."""
    return warnings.catch_warnings(action="ignore", category=DeprecationWarning)


def require(module: str, package: str | None = None) -> Any:
    """Import a module of another library, or say how to install it. `package` is its name for pip, if that differs."""
    package = package or module.partition(".")[0]
    try:
        with loading():
            return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(f"This needs {package} ({error}). Run: pip install --upgrade {package}") from error
