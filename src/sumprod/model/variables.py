"""The variables of a model: named ones, and blocks with no object for each member."""

import bisect
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, overload

import numpy as np

from sumprod.algebra.arrays import Ints, frozen, starts_of
from sumprod.errors import ModelError, QueryError, TooLargeError, UnknownNameError, listing
from sumprod.model.states import (
    CountedStates,
    Intervals,
    States,
    StatesLike,
    as_states,
    check_state_count,
    counted,
    grouped,
    is_numeral,
    loose,
)

MAX_VARIABLES = 200_000_000

# A name, or an integer id.
Variable = str | int | np.integer[Any]
# One variable, or a list or array of them in any shape.
Selection = Variable | Iterable[Any]


class Block(NamedTuple):
    """Variables with consecutive ids. With no name, each is called by its number."""

    name: str
    first: int
    shape: tuple[int, ...]
    states: States | None  # None when they were declared by counts.

    def member_name(self, variable: int) -> str:
        place, indices = variable - self.first, []
        for length in reversed(self.shape):
            place, index = divmod(place, length)
            indices.append(str(index))
        inside = ",".join(reversed(indices))
        return f"{self.name}[{inside}]" if self.name else inside

    def member_names(self) -> Iterator[str]:
        opening, closing = (f"{self.name}[", "]") if self.name else ("", "")
        for outer in np.ndindex(self.shape[:-1]):
            start = opening + "".join(f"{index}," for index in outer)
            yield from (f"{start}{index}{closing}" for index in range(self.shape[-1]))

    def member(self, inside: str) -> int | None:
        indices = [index.strip() for index in inside.split(",")]
        if len(indices) != len(self.shape) or not all(map(is_numeral, indices, self.shape)):
            return None
        return self.first + int(np.ravel_multi_index(tuple(map(int, indices)), self.shape))


class Variables(Sequence[str]):
    """The names of a model's variables, in the order of their ids. Equal to a list of those names."""

    def __init__(self) -> None:
        # The first two hold the variables that were added by name.
        self.named: dict[str, tuple[int, States]] = {}
        self._names: dict[int, str] = {}
        self.blocks: dict[str, Block] = {}
        self._blocks_in_order: list[Block] = []
        self._counts = bytearray()

    def copy(self) -> "Variables":
        twin = Variables.__new__(Variables)
        for name in ("named", "_names", "blocks", "_blocks_in_order", "_counts"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def add(self, name: str, states: StatesLike) -> int:
        """Add one variable, and give its id."""
        if name in self.named or (self.blocks and (name in self.blocks or self._member(name) is not None)):
            raise ModelError(f"There is already a variable called {name!r}.")
        if not name:
            raise ModelError("A variable's name cannot be empty.")
        declared, variable = as_states(states, name), len(self._counts) // 4
        self.named[name] = (variable, declared)
        self._names[variable] = name
        if "_loose_named" in self.__dict__:
            self._loose_named.setdefault(loose(name), []).append(variable)
        if "_named_by_stem" in self.__dict__:
            self._named_by_stem.setdefault(_stem(name), []).append(name)
        self._extend(declared.count.to_bytes(4, "little"))
        return variable

    def add_block(self, name: str, shape: int | Sequence[int], states: StatesLike | Ints) -> Ints:
        """Add an array of variables, and give their ids. An integer array gives each its count of states."""
        try:
            lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        except TypeError:
            lengths = ()
        if not lengths or min(lengths) < 0:
            raise ModelError(f"The shape of {name!r} must be one or more whole numbers, not {shape!r}.")
        size = math.prod(lengths)
        if len(self) + size > MAX_VARIABLES:
            raise TooLargeError(f"{name!r} has {size:,} variables. A model may have {MAX_VARIABLES:,}.")
        shared, counts = _block_states(states, lengths, name)
        block = Block(name, len(self), lengths, shared)
        clashes = (_find_in({name: block}, known) is not None for known in self._named_by_stem.get(name, ()))
        if name in self.blocks or name in self.named or any(clashes):
            raise ModelError(f"The name {name!r} is already in use.")
        self.blocks[name] = block
        if size:
            self._blocks_in_order.append(block)
            if "_loose_blocks" in self.__dict__:
                self._loose_blocks.setdefault(loose(name), []).append(block)
        self._extend(counts.astype("<i4").tobytes())
        return np.arange(block.first, block.first + size).reshape(lengths)

    def _extend(self, counts: bytes) -> None:
        self._counts += counts
        if "counts" in self.__dict__:
            del self.counts
            self.__dict__.pop("state_starts", None)

    @functools.cached_property
    def counts(self) -> Ints:
        """Each variable's number of states."""
        return frozen(np.frombuffer(self._counts, "<i4").astype(np.int32))

    @functools.cached_property
    def state_starts(self) -> Ints:
        """Where each variable begins when the states of all are laid end to end."""
        return frozen(starts_of(self.counts))

    # These three indexes are made when first needed, and kept up to date from then on.

    @functools.cached_property
    def _loose_named(self) -> dict[str, list[int]]:
        return grouped((loose(name), variable) for variable, name in self._names.items())

    @functools.cached_property
    def _loose_blocks(self) -> dict[str, list[Block]]:
        return grouped((loose(block.name), block) for block in self._blocks_in_order)

    @functools.cached_property
    def _named_by_stem(self) -> dict[str, list[str]]:
        return grouped((_stem(name), name) for name in self.named)

    def count_of(self, variable: int) -> int:
        return int.from_bytes(self._counts[4 * variable : 4 * variable + 4], "little")

    def states_of(self, variable: int) -> States:
        if variable in self._names:
            return self.named[self._names[variable]][1]
        return self._block_of(variable).states or counted(self.count_of(variable))

    def names_at(self, variables: Ints) -> list[str]:
        """The names of many variables. All are made in turn, if that is quicker than finding each."""
        names = list(self) if 8 * len(variables) > len(self) else self
        return list(map(names.__getitem__, variables.tolist()))

    def states_at(self, variables: Ints) -> list[States]:
        """The states of many variables, found as their names are."""
        if 8 * len(variables) <= len(self):
            return list(map(self.states_of, variables.tolist()))
        found: list[States] = list(map(counted, self.counts.tolist()))
        for block in self._blocks_in_order:
            if block.states is not None:
                found[block.first : block.first + math.prod(block.shape)] = [block.states] * math.prod(block.shape)
        for variable, states in self.named.values():
            found[variable] = states
        return list(map(found.__getitem__, variables.tolist()))

    def labelled_among(self, variables: Ints) -> Iterator[tuple[States, Ints]]:
        """Each set of states with names of its own, and the places in `variables` that have it."""
        if len(variables) < len(self._names):
            places = [place for place, variable in enumerate(variables.tolist()) if variable in self._names]
        else:
            places = np.flatnonzero(np.isin(variables, list(self._names))).tolist() if self._names else []
        named = {place: self.states_of(int(variables[place])) for place in places}
        alike = grouped(
            (states if isinstance(states, Intervals) else states.names, place)
            for place, states in named.items()
            if not isinstance(states, CountedStates)
        )
        for own in alike.values():
            yield named[own[0]], np.array(own)
        for block in self._blocks_in_order:
            if block.states is not None:
                stop = block.first + math.prod(block.shape)
                yield block.states, np.flatnonzero((variables >= block.first) & (variables < stop))

    def find(self, variable: object) -> int:
        """The id of one variable. A name matches exactly, or else without regard to case or outer spaces."""
        if type(variable) is int or (type(variable) is not str and _is_id(variable)):
            return self._checked_id(operator.index(variable))  # type: ignore[arg-type]
        name = str(variable)
        if name in self.named:
            return self.named[name][0]
        member = self._member(name)
        if member is not None:
            return member
        text = loose(name)
        members = (_find_in({_stem(text): block}, text) for block in self._loose_blocks.get(_stem(text), ()))
        matches = [*self._loose_named.get(text, ()), *(member for member in members if member is not None)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UnknownNameError(f"{name!r} could mean any of {listing([self[match] for match in matches])}.")
        raise UnknownNameError(f"There is no variable {name!r}.{self._hint(name)} The variables are {listing(self)}.")

    def ordering(self, order: Selection | None) -> Ints | None:
        """The ids of an `order` option, if it was given."""
        if order is None:
            return None
        ids = self.select(order).ravel()
        times = np.bincount(ids, minlength=len(self))
        for fault, wrong in (("leaves out", times == 0), ("repeats", times > 1)):
            if wrong.any():
                names = listing([self[variable] for variable in np.flatnonzero(wrong)[:1000].tolist()])
                raise QueryError(f"An order must hold each variable once, but this one {fault} {names}.")
        return ids

    def is_one(self, selection: Selection) -> bool:
        """Whether this stands for one variable, and not for an array of them."""
        if isinstance(selection, str):
            return selection not in self.blocks
        return selection.ndim == 0 if isinstance(selection, np.ndarray) else not hasattr(selection, "__iter__")

    def select(self, selection: Selection, ordered: bool = True) -> Ints:
        """The ids of a variable, of a block by its name, or of a list or array of variables, in its shape.

        A set is taken only if the caller says that the order does not matter.
        """
        if self.is_one(selection):
            return np.array(self.find(selection))
        if isinstance(selection, str):
            block = self.blocks[selection]
            return np.arange(block.first, block.first + math.prod(block.shape)).reshape(block.shape)
        if isinstance(selection, np.ndarray) and selection.dtype.kind in "iu":
            if selection.size:
                self._checked_id(int(selection.min())), self._checked_id(int(selection.max()))
            return selection.astype(np.int64)
        assert isinstance(selection, Iterable)
        if type(selection) is not list:
            check_collection(selection, ordered)
        members = [self.select(item) if _is_many(item, self.blocks) else self.find(item) for item in selection]
        try:
            return np.array(members, np.int64)
        except ValueError:
            return np.concatenate(members, axis=None)

    def _checked_id(self, variable: int) -> int:
        if not 0 <= variable < len(self):
            raise UnknownNameError(f"There is no variable with id {variable}. The model has {len(self):,}.")
        return variable

    def _member(self, name: str) -> int | None:
        return _find_in(self.blocks, name)

    def _block_of(self, variable: int) -> Block:
        blocks = self._blocks_in_order
        return blocks[bisect.bisect_right(blocks, variable, key=lambda block: block.first) - 1]

    def _hint(self, name: str) -> str:
        import difflib

        known = {loose(known): known for known in self.named}
        near = difflib.get_close_matches(loose(name), known, n=1)
        return f" Did you mean {known[near[0]]!r}?" if near else ""

    def __len__(self) -> int:
        return len(self._counts) // 4

    @overload
    def __getitem__(self, variable: int) -> str: ...
    @overload
    def __getitem__(self, variable: slice) -> list[str]: ...
    def __getitem__(self, variable: int | slice) -> str | list[str]:
        if isinstance(variable, slice):
            return [self[member] for member in range(len(self))[variable]]
        if variable in self._names:
            return self._names[variable]
        variable = range(len(self))[variable]
        return self._names.get(variable) or self._block_of(variable).member_name(variable)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._runs_of_names()) if self.blocks else iter(self.named)

    def _runs_of_names(self) -> Iterator[Iterator[str]]:
        named, done = iter(self.named), 0
        for block in self._blocks_in_order:
            yield itertools.islice(named, block.first - done)
            yield block.member_names()
            done = block.first + math.prod(block.shape)
        yield named

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self.named or self._member(name) is not None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple | Variables) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{listing(self, most=100) if self else ''}]"


def check_collection(variables: Iterable[Any], ordered: bool) -> None:
    """Refuse a collection of variables whose values would be ignored, or whose order would be arbitrary."""
    # A mapping that is also a set, as a graph library's view of its nodes is, stands for its keys.
    if isinstance(variables, Mapping) and not isinstance(variables, Set):
        raise QueryError(
            f"Variables must be given as a list, not as a {type(variables).__name__}, whose values would be ignored. "
            "States that were observed go in the evidence."
        )
    if ordered and isinstance(variables, set | frozenset):
        raise QueryError("The order of the variables matters here, and a set has none. Give a list.")


def _is_id(variable: object) -> bool:
    """Whether this is a whole number, also as an array with no axes."""
    number = variable[()] if isinstance(variable, np.ndarray) else variable
    return isinstance(number, int | numbers.Integral) and not isinstance(number, bool)


def _stem(name: str) -> str:
    """The name of the block that a member of this name would belong to."""
    return name.rpartition("[")[0]


def _is_many(item: object, blocks: dict[str, Block]) -> bool:
    return item in blocks if isinstance(item, str) else isinstance(item, list | np.ndarray | tuple | range)


def _find_in(blocks: dict[str, Block], name: str) -> int | None:
    stem, _, inside = name.rpartition("[")
    if stem and stem in blocks and inside.endswith("]"):
        return blocks[stem].member(inside[:-1])
    return blocks[""].member(name) if "" in blocks else None


def _block_states(states: StatesLike | Ints, shape: tuple[int, ...], name: str) -> tuple[States | None, Ints]:
    """The named states that a block's members share, if any, and each member's count."""
    if isinstance(states, np.ndarray) and states.dtype.kind in "iu":
        if states.shape != shape:
            raise ModelError(f"The counts of states of {name!r} have shape {states.shape}, not {shape}.")
        for extreme in (states.min(initial=1), states.max(initial=1)):
            check_state_count(int(extreme), name)
        return None, states
    shared = as_states(states, name)
    return None if isinstance(shared, CountedStates) else shared, np.broadcast_to(shared.count, shape)
