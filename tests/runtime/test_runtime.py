import functools
import os
import subprocess
import sys
import threading
import weakref

import pytest

import sumprod as sp
from sumprod.runtime.memory import memory_limit
from sumprod.runtime.threads import for_each

CALLEE = "from sumprod.runtime import helper\n@helper\ndef step(x):\n    return x + {}\n"
CALLER = """
from callee import step
from sumprod.runtime import kernel, progress
@kernel
def run(x):
    return step(x)
stages = []
with progress.watch(lambda stage, _: stages.append(stage)):
    print(run.compiled(1), "compiled" if stages else "loaded")
"""


def python(*arguments, **environment):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "SUMPROD_JIT": "auto"} | environment
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_cache_follows_callees_and_survives_damage(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run(increment):
        (tmp_path / "callee.py").write_text(CALLEE.format(increment))
        return python(tmp_path / "caller.py", NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    assert [run(1), run(1), run(5)] == ["2 compiled", "2 loaded", "6 compiled"]
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:100])
    assert [run(5), run(5)] == ["6 compiled", "6 loaded"]

    # Code that is older than its index, as after a write that failed, and then code with one number changed.
    (code,) = (tmp_path / "cache").rglob("*.nbc")
    older = code.read_bytes()
    assert run(12345678) == "12345679 compiled"
    damaged = code.read_bytes().replace((12345678).to_bytes(4, "little"), bytes(4))
    for content in (older, damaged):
        code.write_bytes(content)
        assert [run(12345678), run(12345678)] == ["12345679 compiled", "12345679 loaded"]


def test_a_tiny_query_imports_nothing_heavy():
    script = (
        "import sys, sumprod as sp; g = sp.FactorGraph(); g.add_variable('a', 2); sp.infer(g).marginals();"
        "print({'numba', 'scipy', 'narwhals', 'rich', 'typer'} & sys.modules.keys())"
    )
    assert python("-c", script) == "set()"


def test_the_default_limit_is_half_of_what_the_process_may_use():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, -1));"
        "from sumprod.runtime.memory import memory_limit; print(memory_limit(None))"
    )
    assert float(python("-c", script)) == 1e9


@pytest.mark.parametrize("setting", ["lots", "-1GB", 0, "2 GBs", float("nan")])
def test_a_bad_limit_is_refused(setting):
    with pytest.raises(sp.QueryError, match="max_memory"):
        memory_limit(setting)


def test_threads_run_together_and_pass_on_errors(monkeypatch):
    monkeypatch.setenv("SUMPROD_THREADS", "3")
    meeting, arrivals = threading.Barrier(3, timeout=30), []
    for_each(lambda _: arrivals.append(meeting.wait()), range(3))
    assert sorted(arrivals) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        for_each(lambda item: 1 / item, [3, 2, 1, 0])


def test_every_kernel_and_choice_has_the_same_key_in_each_process():
    """A key that held an address would compile anew each time, with no other sign than the wait."""
    program = """
import gc, importlib, pathlib, sumprod
from sumprod.loopy.arithmetic import arithmetic
from sumprod.loopy.parity.rule import parity_rule
from sumprod.runtime.cache import source_digest
from sumprod.runtime.kernels import Choice, Kernel
for path in sorted(pathlib.Path(sumprod.__path__[0]).rglob("*.py")):
    if "kernel\\n" in path.read_text("utf-8") and "nn" not in path.parts[-3:]:
        parts = path.relative_to(sumprod.__path__[0]).with_suffix("").parts
        importlib.import_module(".".join(["sumprod", *parts]).removesuffix(".__init__"))
kept = arithmetic("sum", True, "float64"), parity_rule(True, True, 16, "float32")
keys = [source_digest(each.function) for each in gc.get_objects() if type(each) is Kernel]
keys += [source_digest(kind.__init__) for kind in Choice.__subclasses__()] + [each._numba_type_.name for each in kept]
print(*sorted(keys))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program]).split() for _ in range(2))
    assert first == second and len(first) > 50


def test_a_task_is_let_go_though_the_pool_is_busy(monkeypatch):
    monkeypatch.setenv("SUMPROD_THREADS", "2")
    both_in, freed = threading.Barrier(2, timeout=10), []

    def outer(_):
        both_in.wait()
        task = functools.partial(abs)
        watched = weakref.ref(task)
        for_each(task, range(2))
        del task
        freed.append(watched() is None)
        both_in.wait()

    for_each(outer, range(2))
    assert freed == [True, True]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork")
def test_a_lock_that_was_held_is_free_after_a_fork():
    script = """
import os, signal
from sumprod.runtime.threads import Lock
lock = Lock()
with lock.held():
    if not os.fork():
        signal.alarm(10)
        with lock.held():
            os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script) == "7"
