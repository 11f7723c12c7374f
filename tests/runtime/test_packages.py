import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

import pytest

from sumprod.errors import MissingPackageError
from sumprod.runtime.packages import EXTRAS, require


@pytest.mark.parametrize(
    ("module", "installed", "wanted"),
    [
        ("pygraphviz", [], "pygraphviz matplotlib resvg-py"),
        ("pygraphviz", ["matplotlib"], "pygraphviz resvg-py"),
        ("flask", [], "flask pygraphviz"),
        ("flask", ["flask", "pygraphviz"], "flask"),
        ("pgmpy.models", [], "pgmpy"),
    ],
)
def test_one_command_installs_the_rest_of_an_extra(module, installed, wanted, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name] if name in installed else [])
    with pytest.raises(MissingPackageError, match=f"Run: pip install --upgrade {wanted}$"):
        require(module)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_extras_are_those_of_the_project(extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert EXTRAS[extra] == tuple(re.split("[<=>]", line)[0] for line in project["optional-dependencies"][extra])
