"""The `sumprod` command: it parses arguments, calls the public API and prints."""

import os
import signal
import sys
from typing import NoReturn

from sumprod.cli.imports import own_process
from sumprod.cli.terminal import INTERRUPTED, clear_progress
from sumprod.formats.storage import discard_unfinished
from sumprod.runtime.kernels import expect_one_job


def main() -> NoReturn:
    """Run the command as a whole process."""
    # A shell starts background jobs with Ctrl-C ignored, and that must stay so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)
    from sumprod.cli.app import run

    own_process()
    expect_one_job()
    sys.exit(run(sys.argv[1:]))


def _exit_at_once(number: int, frame: object) -> NoReturn:
    """Leave without unwinding, which waits for threads and which the compiler can swallow."""
    discard_unfinished()
    clear_progress()
    os._exit(INTERRUPTED)
