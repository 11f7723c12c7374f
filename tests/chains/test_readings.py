import numpy as np
import pandas as pd
import polars as pl
import pytest

import sumprod as sp
from sumprod.chains.readings import numeric_sequences

ROWS = np.array([[1, 2], [np.nan, np.nan], [3, np.nan]])
COLUMNS = {"a": [1, None, 3], "b": [2.0, None, None]}


@pytest.mark.parametrize(
    "data",
    [
        np.asfortranarray(ROWS),
        [[1, 2], None, (3, None)],
        np.ma.array([[1, 2], [0, 0], [3, 0]], mask=np.isnan(ROWS)),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).to_arrow(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_holder_gives_the_same_rows(data):
    one, two = numeric_sequences(data, 2), numeric_sequences([data, [], data], 2)
    assert np.array_equal(one.values, ROWS, equal_nan=True) and one.values.flags.c_contiguous and not one.batched
    assert np.array_equal(two.values, [*ROWS, *ROWS], equal_nan=True) and two.starts.tolist() == [0, 3, 3, 6]


def test_what_makes_a_batch():
    assert numeric_sequences(np.zeros((4, 3, 2))).starts.tolist() == [0, 3, 6, 9, 12]
    assert numeric_sequences([[1, 2], [3, 4]], 1).batched
    assert not numeric_sequences([[1, 2], [3, 4]], 2).batched


@pytest.mark.parametrize(
    ("data", "width", "message"),
    [
        ([np.zeros(2), np.array([0, np.inf])], 1, "step 1 of sequence 1 is infinite"),
        ([[1, 2], [3]], 2, "step 1 has 1 values"),
        ([1, "x"], 1, "step 1 is not numeric"),
        (np.zeros(3, complex), 1, "real numbers"),
        (3.0, 1, "must be an array"),
    ],
)
def test_bad_readings_are_placed(data, width, message):
    with pytest.raises(sp.EvidenceError, match=message):
        numeric_sequences(data, width)
