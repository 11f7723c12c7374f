"""Imports of optional packages."""

import importlib
import warnings
from contextlib import AbstractContextManager
from typing import Any

from sumprod.errors import MissingPackageError

# The extras of several packages. The command names the packages, since this one may not have come from an index.
EXTRAS = {
    "plot": ("matplotlib", "pygraphviz", "resvg-py"),
    "lab": ("flask", "pygraphviz"),
    "torch": ("torch", "torch-geometric"),
}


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
        wanted = " ".join([package, *_absent_beside(package)])
        raise MissingPackageError(f"This needs {package} ({error}). Run: pip install --upgrade {wanted}") from error


def _absent_beside(package: str) -> list[str]:
    """What else is missing from the package's extra, so that one command is enough."""
    from importlib.metadata import distributions

    extra = next((names for names in EXTRAS.values() if package in names), ())
    return [name for name in extra if name != package and not any(distributions(name=name))]
