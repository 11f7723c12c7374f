"""What only a whole process shows: imports, signals, pipes and terminals."""

import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from cli.driving import GREENHOUSE, sumprod

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")
ENDLESS = ["sample", GREENHOUSE, "-n", 10**12]


@contextmanager
def process(*arguments, python=(), stderr=subprocess.PIPE, **environment):
    with subprocess.Popen(
        [sys.executable, *python, "-m", "sumprod", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        env=os.environ | {"SUMPROD_JIT": "auto"} | environment,
        # Tests that run as a background job would pass on its deafness to Ctrl-C.
        preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if os.name == "posix" else None,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def interrupt(child):
    child.send_signal(signal.SIGINT)
    assert child.wait(timeout=30) == 130


def test_version_and_help():
    assert sumprod("--version").out == f"sumprod {importlib.metadata.version('sumprod')}\n"
    assert all(name in sumprod("--help").out for name in ["marginals", "map", "logz", "info", "convert"])
    assert "'guess'" in sumprod("guess").refusal


def test_a_small_query_imports_nothing_heavy():
    with process("marginals", GREENHOUSE, "--json", python=["-X", "importtime"]) as child:
        out, err = child.communicate()
    assert json.loads(out)["marginals"]["vent"]["stuck"] == pytest.approx(0.1)
    assert not {"numba", "rich", "scipy", "narwhals"} & {line.split()[-1] for line in err.splitlines()}


@pytest.mark.parametrize(
    "words",
    ["marginals --method bp", "logz --bounds", "map --method trw", "explain -t pump -e leaves=wilted -e alarm=quiet"],
)
def test_no_method_waits_for_the_compiler_on_a_small_model(words):
    command, *rest = words.split()
    with process(command, GREENHOUSE, *rest, python=["-X", "importtime"]) as child:
        _, err = child.communicate()
    assert child.returncode == 0 and "numba" not in err


def test_a_refusal_is_one_line():
    with process("marginals", "missing.bif") as child:
        out, err = child.communicate()
    assert (child.returncode, out, err.count("\n")) == (2, "", 1)


@posix_only
def test_a_closed_pipe_ends_the_command_quietly():
    with process(*ENDLESS) as child:
        assert child.stdout.readline().startswith("weather,")
        child.stdout.close()
        assert child.wait(timeout=60) == 141
        assert "Error" not in child.stderr.read()


@posix_only
def test_ctrl_c_while_kernels_compile(tmp_path):
    with process("marginals", GREENHOUSE, SUMPROD_JIT="on", NUMBA_CACHE_DIR=str(tmp_path)) as child:
        assert child.stderr.readline().startswith("Compiling")
        time.sleep(0.2)
        interrupt(child)
        assert child.stderr.read() == ""


@posix_only
def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_no_file(tmp_path):
    screen, terminal = os.openpty()
    with process(*ENDLESS, "-o", tmp_path / "out.csv", stderr=terminal, TERM="xterm") as child:
        os.close(terminal)
        shown = b""
        while b"Sampling" not in shown:
            shown += os.read(screen, 4096)
        assert len(list(tmp_path.iterdir())) == 1
        interrupt(child)
    os.close(screen)
    assert not list(tmp_path.iterdir())
