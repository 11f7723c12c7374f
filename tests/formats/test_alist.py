import pytest

import sumprod as sp

MATRIX = [[1, 1, 0, 0], [0, 1, 1, 0]]
LINES = ["4 2", "2 2", "1 2 1 0", "2 2", "1 0", "1 2", "2 0", " 0 0", "1 2", "2 3"]
TEXT = "\n".join(LINES) + "\n"


def read(text, folder):
    (folder / "code.alist").write_bytes(text.encode())
    return sp.LDPC.read(folder / "code.alist").matrix.toarray().tolist()


def test_writing(tmp_path):
    sp.LDPC(MATRIX).write(tmp_path / "code.alist")
    assert (tmp_path / "code.alist").read_text() == TEXT


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        "# 4 bits\n" + TEXT.replace(" ", "\t").replace("\n", " # note\n", 2),
        "Rate 1/2, 4 bits\n" + TEXT.replace(" ", ";"),
        "4 2\n2 2\n1 2 1 0\n2 2\n1\n2 1\n2\n\n2 1\n3 2",
    ],
)
def test_dialects(text, tmp_path):
    assert read(text, tmp_path) == MATRIX


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        (1, "4000000000 2", "line 1: '4000000000' is not a whole number"),
        (1, "400000000 2", "line 10: The file ends before"),
        (3, "1 3 1 0", "line 3: The weight 3 is above"),
        (4, "2 1", "line 4: The columns' weights sum to 4, but the rows' to 3"),
        (6, "1 x", "line 6: 'x' is not a whole number"),
        (6, "1 -2", "line 6: '-2' is not a whole number"),
        (6, "1 1", "line 6: Column 2 lists row 1 twice"),
        (7, "3 0", "line 7: Column 3 lists row 3, but there are only 2"),
        (10, "2 4", "line 10: Row 2 lists column 4, but column 4 does not list row 2"),
        (10, "", "line 9: The lists have 6 entries, but the weights call for 8"),
        (10, "2 3\n1", "line 11: The lists have 9 entries"),
    ],
)
def test_damage_is_named(line, text, message, tmp_path):
    with pytest.raises(sp.FileError, match=message):
        read("\n".join([*LINES[: line - 1], text, *LINES[line:]]), tmp_path)


@pytest.mark.parametrize("length", range(len(TEXT) - 1))
def test_a_file_cut_short_is_refused(length, tmp_path):
    with pytest.raises(sp.FileError, match="line"):
        read(TEXT[:length], tmp_path)
