"""Runs the command in this process."""

import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from sumprod.cli.app import run
from sumprod.runtime.progress import COMPILING

GREENHOUSE = Path(__file__).parents[2] / "examples" / "greenhouse.bif"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=_not_strict)

    @property
    def refusal(self):
        """The message of a command that refused its input."""
        assert (self.code, self.out) == (2, "")
        assert self.err.count("Error: ") == 1
        return self.err


def _not_strict(constant):
    raise AssertionError(f"{constant} is not JSON.")


def sumprod(*arguments, encoding="utf-8"):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding, newline=""), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = run([str(argument) for argument in arguments])
    out.seek(0)
    # Whether kernels compile depends on the tests that ran before.
    return Outcome(code, out.read(), re.sub(f"{re.escape(COMPILING)}.*\\n", "", err.getvalue()))
