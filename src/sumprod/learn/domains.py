"""Finds the states of one column: names, a few whole numbers, or intervals. Ids and free text are refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import EvidenceError, UnknownNameError, listing
from sumprod.frames.cells import UNKNOWN, USUAL_BLANKS, CellReader, Marks, position_type
from sumprod.frames.labels import cell_at, is_missing, is_numeric, labelled, look_up, whole
from sumprod.frames.numerals import NumberReader
from sumprod.frames.sources import Column, Labelled, Source
from sumprod.learn.binning import equal_shares
from sumprod.model import options
from sumprod.model.findings import UNOBSERVED
from sumprod.model.states import Intervals, States, grouped, loose, short

# Whole numbers with no more different values than this, such as grades and months, are states.
MOST_NUMBERED_STATES = 12
MOST_STATES = 1000
# In fewer rows than this, it is no surprise that all values differ.
_LEAST_ID_ROWS = 10
# Such a column holds ids even if they repeat, whereas a UV index or a row of seats may be a measurement.
_SURE_ID_HEADER = re.compile(r"(?i:(.*[\W_])?(id|uuid))|.*[a-z]I[dD]|Unnamed: 0|")
_ID_HEADER = re.compile(_SURE_ID_HEADER.pattern + r"|(?i:(.*[\W_])?(index|row))")
# Numbers of so many digits can differ and yet round to one float.
_CODE_DIGITS = 16
_CODE = re.compile(rf"0[0-9]+|[0-9]{{{_CODE_DIGITS},}}")

Place = Callable[[int], str]


class Finder:
    """Finds the states of one column, and each row's position among them."""

    def __init__(self, name: str, source: Source, marks: Marks, place: Place) -> None:
        self.name, self.source, self.marks, self.place = name, source, marks, place

    def declared(self, column: Column, states: States) -> tuple[States, Ints]:
        reader = CellReader(self.name, states, self.marks, self.source)
        positions = _empty(states, len(column.codes if isinstance(column, Labelled) else column))
        if reader.read(column, positions, self.place):
            for row in np.flatnonzero(positions == UNKNOWN)[:1].tolist():
                raise UnknownNameError(f"{self.place(row)}: {reader.complaint(cell_at(column, row))}")
        return states, positions

    def find(self, column: Column, bins: Any, is_chosen: bool) -> tuple[States, Ints]:
        """`bins` is a count, edges, or None for no intervals. `is_chosen` is whether it was given for this column."""
        if isinstance(bins, Iterable | Intervals):
            return self.declared(column, bins if isinstance(bins, Intervals) else Intervals(bins))
        bins = options.optional_count(f"bins of {self.name!r}", bins, 1)
        if is_numeric(column) and not _has_codes(column):
            encoded = whole(column).dictionary_encode(null_encoding="encode")
            values = NumberReader(self.source).read(encoded.dictionary, self.place)
            return self._of_numbers(encoded.indices.to_numpy(), values, bins, is_chosen)
        is_categorical = _is_categorical(column)
        codes, labels, _ = labelled(column)
        texts = [
            None if self._is_blank(label) else unicodedata.normalize("NFC", str(label).strip()) for label in labels
        ]
        numbers = None if is_categorical and not is_chosen else self._numbers(codes, texts, bins, is_chosen)
        if numbers is not None:
            return self._of_numbers(codes, numbers, bins, is_chosen)
        if not is_categorical and not is_chosen:
            texts = self._in_one_case(codes, texts)
        names = list(dict.fromkeys(text for text in texts if text is not None))
        if not is_chosen and (len(names) >= _LEAST_ID_ROWS or _ID_HEADER.fullmatch(self.name)):
            self._check_repeats(_tally(codes, texts))
        if names in (["False"], ["True"]):
            names = ["False", "True"]
        return self._named(codes, texts, names if is_categorical else sorted(names))

    def _is_blank(self, label: object) -> bool:
        return is_missing(label) or not str(label).strip() or (bool(self.marks.texts) and label in self.marks)

    def _in_one_case(self, codes: Ints, texts: list[str | None]) -> list[str | None]:
        """Give a word that was typed as `yes`, `Yes` and `YES` its most common spelling."""
        present = {text for text in texts if text is not None}
        if len(set(map(loose, present))) == len(present):
            return texts
        tally = _tally(codes, texts)
        self._check_repeats(tally)
        spellings = grouped((loose(text), text) for text in sorted(present, key=lambda text: (-tally[text], text)))
        for word, own in spellings.items():
            is_word = len(set(word)) > 1 and not any(re.search("[a-z][A-Z]", text) for text in own)
            # In codes such as the genotypes AA, Aa and aa, case is the meaning.
            if len(own) > 1 and not is_word:
                raise EvidenceError(
                    f"The column {self.name!r} of {self.source.title} has {listing(own)}, which differ only in case. "
                    f"If they mean the same, spell them alike. {self._how_to_keep}"
                )
        return [None if text is None else spellings[loose(text)][0] for text in texts]

    def _numbers(self, codes: Ints, texts: list[str | None], bins: int | None, is_chosen: bool) -> Floats | None:
        """Each label's number, or NaN for a blank, if the column is one of numbers."""
        words = [None if text is None or loose(text) in USUAL_BLANKS else text for text in texts]
        present = [word for word in words if word is not None]
        is_demanded = is_chosen and bins is not None
        if not is_demanded and 2 * sum(word[-1].isdigit() for word in present) <= len(present):
            return None
        if all(word.isascii() and word.isdecimal() for word in present):
            is_code = not is_demanded and any(map(_CODE.fullmatch, present))
            return None if is_code else np.array([np.nan if word is None else float(word) for word in words])

        def place(label: int) -> str:
            return self.place(int(np.argmax(codes == label)))

        numbers = NumberReader(self.source).read(pa.array(words, pa.string()), place)
        odd = np.flatnonzero(np.isnan(numbers) & [word is not None for word in words])
        count = len(present) - len(odd)
        if len(odd) and (is_demanded or (bins is not None and count > max(MOST_NUMBERED_STATES, len(odd)))):
            raise EvidenceError(
                f"{place(int(odd[0]))}: {words[odd[0]]!r} is not a number, but the column is one of numbers. Correct "
                "it or, if it marks a blank, list it in blanks (--blank)."
            )
        return None if len(odd) else numbers

    def _of_numbers(self, codes: Ints, numbers: Floats, bins: int | None, is_chosen: bool) -> tuple[States, Ints]:
        """`numbers` has one for each label, and `codes` a label for each row."""
        if self.marks.numbers:
            numbers = np.where(np.isin(numbers, self.marks.numbers), np.nan, numbers)
        is_number = ~np.isnan(numbers)
        values, ranks = np.unique(numbers[is_number], return_inverse=True)
        if values.tolist() in ([0], [1]):
            # A column of flags has both states, even if one is never seen.
            values, ranks = np.array([0.0, 1.0]), ranks + int(values[0])
        is_whole = bool(np.isfinite(values).all() and (values == np.floor(values)).all())
        are_states = bins is None or (is_whole and not is_chosen and len(values) <= 2)
        if not are_states:
            counts = np.bincount(ranks, np.bincount(codes, minlength=len(numbers))[is_number], len(values))
            if is_whole and not is_chosen:
                self._check_numbering(numbers[codes] if counts.max() == 1 else None, len(values))
                # Values that are few only because the rows are few, and lie far apart, are measurements.
                is_scale = 2 * len(values) <= counts.sum() or np.ptp(values) < MOST_NUMBERED_STATES
                are_states = len(values) <= MOST_NUMBERED_STATES and bool(is_scale)
        if are_states or not len(values):
            self._check_count(len(values))
            states, table = States(short(value + 0.0) for value in values.tolist()), ranks
        else:
            assert bins is not None
            states = equal_shares(values, counts.astype(np.float64), bins)
            table = np.searchsorted(states.edges[1:-1], values, side="right")[ranks]
        positions = np.full(len(numbers), UNOBSERVED)
        positions[is_number] = table
        return states, _looked_up(codes, positions, states)

    def _named(self, codes: Ints, texts: list[str | None], names: list[str]) -> tuple[States, Ints]:
        self._check_count(len(names))
        states = States(names)
        table = np.array([UNOBSERVED if text is None else states.positions[text] for text in texts])
        return states, _looked_up(codes, table, states)

    def _check_count(self, count: int) -> None:
        if not count:
            raise EvidenceError(f"The column {self.name!r} of {self.source.title} is all blank. {self._how_to_drop}")
        if count > MOST_STATES:
            raise EvidenceError(
                f"The column {self.name!r} of {self.source.title} has {count:,} different values, as ids or free text "
                f"would. The limit is {MOST_STATES:,}, unless its states are given. {self._how_to_drop}"
            )

    def _check_repeats(self, tally: Counter[str]) -> None:
        """Refuse text in which most values are seen only once."""
        different, rows = len(tally), tally.total()
        if different == rows > 2 or (different > 2 * _LEAST_ID_ROWS and 2 * different > rows):
            raise EvidenceError(
                f"The column {self.name!r} of {self.source.title} has {different:,} different values in {rows:,} rows, "
                f"so it looks like ids or free text. {self._how_to_drop} {self._how_to_keep}"
            )

    def _check_numbering(self, unique: Floats | None, count: int) -> None:
        """Refuse many whole numbers that are called ids, and ones that all differ and count up or fill their range."""
        if unique is None and count > MOST_NUMBERED_STATES and _SURE_ID_HEADER.fullmatch(self.name):
            raise EvidenceError(
                f"The column {self.name!r} of {self.source.title} has {count:,} different whole numbers, and its name "
                f"looks like that of ids. {self._how_to_drop} {self._how_to_keep}"
            )
        if unique is None:
            return
        unique = unique[~np.isnan(unique)]
        is_serial = bool((np.diff(unique) > 0).all()) or np.ptp(unique) < 1.2 * len(unique)
        if _ID_HEADER.fullmatch(self.name) or (is_serial and len(unique) >= _LEAST_ID_ROWS):
            raise EvidenceError(
                f"The column {self.name!r} of {self.source.title} has a different whole number in each row, so it "
                f"looks like ids. {self._how_to_drop} If it is a measurement, give bins={{{self.name!r}: 5}} or "
                f"--bins '{self.name}=5'."
            )

    @property
    def _how_to_keep(self) -> str:
        return f"To keep each value as a state, give bins={{{self.name!r}: None}} or --bins '{self.name}=none'."

    @property
    def _how_to_drop(self) -> str:
        return f"Leave it out with drop=[{self.name!r}] or --drop '{self.name}'."


def _tally(codes: Ints, texts: list[str | None]) -> Counter[str]:
    tally: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        if text is not None and count:
            tally[text] += count
    return tally


def _has_codes(column: Column) -> bool:
    return pa.types.is_integer(column.type) and (pc.max(column).as_py() or 0) >= 10 ** (_CODE_DIGITS - 1)


def _is_categorical(column: Column) -> bool:
    """Whether the column declares its states and their order."""
    if isinstance(column, Labelled):
        return column.is_declared
    return bool(pa.types.is_dictionary(column.type) and column.type.ordered)


def _empty(states: States, rows: int) -> Ints:
    return np.empty(rows, position_type(np.array(states.count)))


def _looked_up(codes: Ints, table: Ints, states: States) -> Ints:
    positions = _empty(states, len(codes))
    look_up(codes, table, positions)
    return positions
