"""Sphinx's settings. `make docs` builds the manual into docs/_build."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from sumprod.cli.app import COMMANDS, run

project = html_title = "sumprod"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
exclude_patterns = ["_build"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True


def add_help(app, page, source):
    """End the page of options with what each command's --help prints, so that the two cannot differ."""
    for command in COMMANDS if page == "options" else ():
        with redirect_stdout(io.StringIO()) as text:
            run([command, "--help"])
        source[0] += f"\n## {command}\n\n```text\n{text.getvalue()}```\n"
    if page == "changelog":
        source[0] = (Path(__file__).parent.parent / "CHANGELOG.md").read_text("utf-8")


def keep_returns_as_prose(app, what, name, value, options, lines):
    """Napoleon would take each line under Returns for a type."""
    lines[:] = "\n".join(lines).replace("Returns\n-------\n", "\n.. rubric:: Returns\n\n").split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", keep_returns_as_prose, priority=400)
    app.connect("source-read", add_help)
