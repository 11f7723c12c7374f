"""Reading and writing models and evidence."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from sumprod.errors import FileError
from sumprod.formats.storage import PathLike, as_path, is_gzipped, load, save, writing
from sumprod.model.evidence import EvidenceLike
from sumprod.model.graphs import Graph


class Format(NamedTuple):
    """A kind of model file. Its modules are imported when they are first used."""

    name: str
    reader: str  # A module with `parse(source)`, or for a binary format with `read(path)`.
    writer: str  # A module with `render(model)`, or for a binary format with `write(model, file)`.
    holds_names: bool = True
    is_binary: bool = False


_XMLBIF = Format("XMLBIF", "sumprod.formats.xmlbif.reader", "sumprod.formats.xmlbif.writer")
FORMATS = {
    ".bif": Format("BIF", "sumprod.formats.bif.reader", "sumprod.formats.bif.writer"),
    ".xmlbif": _XMLBIF,
    ".bifxml": _XMLBIF,
    ".xml": _XMLBIF,
    ".net": Format("Hugin NET", "sumprod.formats.hugin.reader", "sumprod.formats.hugin.writer"),
    ".xdsl": Format("XDSL", "sumprod.formats.xdsl.reader", "sumprod.formats.xdsl.writer"),
    ".uai": Format("UAI", "sumprod.formats.uai.reader", "sumprod.formats.uai.writer", holds_names=False),
    ".fg": Format("libDAI's format", "sumprod.formats.fg.reader", "sumprod.formats.fg.writer", holds_names=False),
    ".sumprod": Format("sumprod's format", "sumprod.saving", "sumprod.saving", is_binary=True),
}


def format_of(path: Path) -> Format:
    """The format that a file's suffix stands for, in any letter case and before any `.gz`."""
    _, dot, suffix = path.name.lower().removesuffix(".gz").rpartition(".")
    if dot + suffix not in FORMATS:
        raise FileError(
            f"The format of {path} is not known. A model's name must end in one of {', '.join(FORMATS)}, "
            "with .gz after it if the file is gzipped."
        )
    found = FORMATS[dot + suffix]
    if found.is_binary and is_gzipped(path):
        raise FileError(f"A {dot + suffix} file cannot be gzipped, as {path} would be. Use it without .gz.")
    return found


def read(path: PathLike) -> Any:
    """Read a model from a file.

    Parameters
    ----------
    path
        A name that ends in `.bif`, `.xmlbif` (or `.bifxml`, `.xml`), `.net`, `.xdsl`, `.uai`, `.fg` or
        `.sumprod`, and then in `.gz` if a text file is gzipped.

    Returns
    -------
    A `BayesianNetwork`, `MarkovNetwork` or `FactorGraph`, as the file has it. A `.sumprod` file may also hold an
    `HMM`, `CRF`, `StateSpace`, `GaussianGraph`, `GaussianMixture`, `Recommender` or ratings.

    Examples
    --------
    >>> import pathlib, tempfile, sumprod as sp
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "coin.uai")
    ...     _ = path.write_text("MARKOV  1  2  1  1 0  2 1 3")
    ...     sp.read(path)
    <MarkovNetwork: 1 variables, 1 factors>
    """
    path = as_path(path)
    found = format_of(path)
    reader = importlib.import_module(found.reader)
    return reader.read(path) if found.is_binary else reader.parse(load(path))


def write(model: Any, path: PathLike) -> None:
    """Write a model in the format of the path's suffix. After an error, a file of that name is as it was.

    Examples
    --------
    >>> import tempfile, sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sp.write(net, f"{folder}/rain.bif.gz")
    ...     sp.read(f"{folder}/rain.bif.gz").table("rain").tolist()
    [0.8, 0.2]
    """
    if not isinstance(model, Graph):
        from sumprod.saving import type_name

        if type_name(model) is None:
            raise FileError(f"write(model, path) needs a model, not a {type(model).__name__}.")
    path = as_path(path)
    found = format_of(path)
    if not found.is_binary and not isinstance(model, Graph):
        raise FileError(f"{found.name} cannot hold a {type(model).__name__}. Write it as .sumprod.")
    writer = importlib.import_module(found.writer)
    if found.is_binary:
        with writing(path) as file:
            writer.write(model, file)
    else:
        model.check()
        save(path, writer.render(model))


def read_evidence(path: PathLike, model: Graph) -> Any:
    """Read evidence for a model from a file of UAI evidence or of JSON.

    Returns
    -------
    `{variable: state}` by name, or a list of those for a batch. JSON may hold soft evidence too.

    Examples
    --------
    >>> import tempfile, sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sp.write_evidence([{"rain": "yes"}, {}], f"{folder}/days.evid", net)
    ...     sp.read_evidence(f"{folder}/days.evid", net)
    [{'rain': 'yes'}, {}]
    """
    from sumprod.formats.evidence import parse

    _check_model(model, "read_evidence(path, model)")
    return parse(load(as_path(path)), model.variables)


def write_evidence(evidence: EvidenceLike, path: PathLike, model: Graph) -> None:
    """Write hard evidence, one case or a batch, as UAI evidence. See `read_evidence` for an example."""
    from sumprod.formats.evidence import render

    _check_model(model, "write_evidence(evidence, path, model)")
    path = as_path(path)
    if path.name.lower().removesuffix(".gz").endswith(".json"):
        raise FileError(f"write_evidence writes UAI evidence, so {path} would not be JSON. Name it .evid.")
    save(path, render(evidence, model.variables))


def _check_model(model: object, usage: str) -> None:
    if not isinstance(model, Graph):
        raise FileError(f"{usage} needs a model, not a {type(model).__name__}.")
