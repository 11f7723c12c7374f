"""Fuzz a reader with atheris: `python tests/fuzzing/fuzz.py TARGET[,TARGET...] FOLDER [SECONDS]`.

A reader, and a query on what it read, must give a result or a `SumprodError`, quickly and in little memory. The
first input that does otherwise in each place is kept in FOLDER. Kernels are interpreted, so a bad index raises.
"""

import io
import json
import os
import random
import re
import resource
import signal
import sys
import traceback
import warnings
import zipfile
from copy import deepcopy
from pathlib import Path

import atheris
import numpy as np

os.environ["SUMPROD_JIT"] = "off"
with atheris.instrument_imports(include=["sumprod.formats", "sumprod.frames"]):
    import sumprod as sp

FROZEN = Path(__file__).parents[1] / "formats" / "native_version_1"
NUMBERS = [0, 1, 2, 3, 4, 7, -1, 65, 10**6, 2**31 - 1, 2**31, 2**63, 10**400]
FLOATS = [0.0, 0.5, 1.0, -1.0, 1e-320, 1e-200, 1e200, 1e308, np.inf, -np.inf, np.nan]
VALUES = [*NUMBERS, *FLOATS, None, True, "", "a", "\ud800", [], {}, [0], [0, 0], [0, 1, 1], [[]]]
WORDS = [str(each).encode() for each in [*NUMBERS, *FLOATS, "", "9" * 5000, "²", "٣", "1_0", '"', "(" * 2000, "\0"]]
NET = sp.BayesianNetwork()
NET.add("a", ["no", "yes"], table=[0.8, 0.2])
NET.add("b", 3, parents=["a"], table=[[0.5, 0.25, 0.25], [0, 0.5, 0.5]])
NET.add("c", ["no", "yes"], parents=["a"], table=sp.factors.NoisyOr([0.5], 0.1))
TEXTS = {
    "evid": ["2 0 1 1 2", "2\n1 0 1\n2 1 0 2 1", '{"a": "yes", "b": "2"}', '[{"a": {"no": 1, "yes": 0.5}}, {"b": 1}]'],
    "frames": ["title\n1.5 -2 3\n0,1,1 # a\n", "1,5;2;3\n101\n"],
    "csv": ["a,b,c\nyes,0,no\n,2,\n", 'Title\n\n"a";"b";note\r\nno;1;"x\ny"\r\n', "sep=|\nb|c\n1|no\n"],
}
QUERIES = {
    "HMM": lambda model: model.smooth(model.sample(3, seed=0)[1]),
    "CRF": lambda model: model.tag([{"bias": 1}, {"w": "é"}]),
    "StateSpace": lambda model: model.smooth([1.0, 2.0, 3.0], controls=[0.0, 1.0, 0.0]),
    "GaussianMixture": lambda model: model.log_density([[0.0, 1.0]]),
    "Recommender": lambda model: model.top_items("1"),
    "Ratings": lambda model: (model.top(), model.win_probability("a", "b")),
}


def seeds(target, folder):
    if target == "sumprod":
        return [path.read_bytes() for path in sorted(FROZEN.iterdir())]
    if target in TEXTS:
        return [text.encode() for text in TEXTS[target]]
    path = folder / f"seed.{target}"
    sp.LDPC([[1, 1, 0], [0, 1, 1]]).write(path) if target == "alist" else sp.write(NET, path)
    return [path.read_bytes()]


def query(graph):
    # A valid variable may have a million states, which is slow only because kernels are interpreted.
    if (engine := sp.infer(graph)).plan().operations < 50_000:
        engine.marginals()


def use(target, path):
    if target == "evid":
        sp.read_evidence(path, NET)
    elif target == "alist":
        (code := sp.LDPC.read(path)).decode(np.ones(code.length))
    elif target == "frames":
        from sumprod.formats.received import read_frames

        read_frames(path, 3)
    elif target == "csv":
        sp.infer(NET).predict(path, targets=["a"], output=path.with_name("output.csv"))
    else:
        model = sp.read(path)
        QUERIES.get(type(model).__name__, query)(model)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate_archive(data, chance):
    """Change the manifest or a pool, and keep the checksums right."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = chance.choice(["manifest.json", chance.choice([name for name in members if len(members[name]) > 128])])
    if name == "manifest.json":
        manifest = json.loads(members[name])
        (node, key), (other, other_key) = chance.choices(list(places(manifest)), k=2)
        node[key] = deepcopy(chance.choice([chance.choice(VALUES), chance.randrange(5), other[other_key]]))
        if chance.random() < 0.15:
            del node[key]
        members[name] = json.dumps(manifest).encode()
    else:
        pool, saved = np.load(io.BytesIO(members[name])), members[name][:128]
        pool[chance.randrange(len(pool))] = chance.choice(FLOATS if pool.dtype.kind == "f" else NUMBERS[:10])
        members[name] = saved + pool.tobytes()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def main(targets, folder, seconds="40"):
    targets, folder, seen = targets.split(","), Path(folder), set()
    (corpus := folder / "-".join(targets)).mkdir(parents=True, exist_ok=True)
    starts = [bytes([place]) + seed for place, target in enumerate(targets) for seed in seeds(target, folder)]
    for number, data in enumerate(starts):
        (corpus / str(number)).write_bytes(data)

    def mutate(data, most, seed):
        """An input's first byte is the place of its target."""
        chance = random.Random(seed)
        data = data if data in starts or (data[1:] and chance.random() < 0.5) else chance.choice(starts)
        if targets[data[0]] == "sumprod":
            return data[:1] + mutate_archive(data[1:], chance)
        if chance.random() < 0.5:
            return data[:1] + atheris.Mutate(data[1:], most - 1)
        words = re.split(rb"([\w.]+)", data[1:])
        words[chance.randrange(len(words))] = chance.choice(chance.choice([WORDS, words]))
        return (data[:1] + b"".join(words))[:most]

    def written(data):
        (path := folder / f"input.{targets[data[0]]}").write_bytes(data[1:])
        return path

    def run(data):
        if not data:
            return
        path = written(data)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2)
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                use(targets[data[0]], path)
        except sp.SumprodError:
            pass
        except (Exception, KeyboardInterrupt) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "sumprod" in frame.filename]
            where = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-4:-1])
            if where not in seen:
                seen.add(where)
                kept = path.rename(folder / f"finding-{len(seen)}{path.suffix}")
                print(f"FINDING {kept.name} {where}: {error!r:.150}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    with atheris.instrument_imports(include=["sumprod.formats", "sumprod.frames"]):
        for data in starts:
            # Readers are imported here, with no time limit. One sample has no tables, and so cannot be queried.
            try:
                use(targets[data[0]], written(data))
            except sp.ModelError as error:
                print(f"SEED {error}")
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    options = [f"-max_total_time={seconds}", "-max_len=20000", "-len_control=0", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
