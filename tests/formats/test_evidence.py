import pytest

import sumprod as sp


@pytest.fixture
def model():
    graph = sp.FactorGraph()
    for name in "abcd":
        graph.add_variable(name, ["1", "0", "maybe"])
    return graph


@pytest.fixture
def read(tmp_path, model):
    def read(text):
        (tmp_path / "case.evid").write_bytes(text.encode())
        return sp.read_evidence(tmp_path / "case.evid", model)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", {}),
        ("1\n0\n", {}),
        ("2 1 0 3 2", {"b": "1", "d": "maybe"}),
        ("1\n2 1 0 3 2", {"b": "1", "d": "maybe"}),
        ("\ufeff2\r\n1\t0\r\n3 2 # last\r\n\r\n", {"b": "1", "d": "maybe"}),
        ("2\n1 0 1\n2 1 0 2 2", [{"a": "0"}, {"b": "1", "c": "maybe"}]),
        ("3 0 0 0", [{}, {}, {}]),
        ("2 0 1 3 1", {"a": "0", "d": "0"}),
        ("2\n0 1\n3 1", {"a": "0", "d": "0"}),
        ("2\n0\n1 3 1", [{}, {"d": "0"}]),
        (
            '{"a": "maybe", "b": {"1": 2, "0": 1, "maybe": 0}}',
            {"a": "maybe", "b": {"1": 2, "0": 1, "maybe": 0}},
        ),
        ('\ufeff\r\n[{"a": "0"}, {}]', [{"a": "0"}, {}]),
    ],
)
def test_dialects(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1: The file is empty"),
        ("2\n0\n1\n3\n1", "ambiguous"),
        ("3 0 1\n3 1", "line 2: .* neither"),
        ("1000000000000 0 1", "neither"),
        ("1\n4 0", "line 2: There is no variable 4"),
        ("1 0\n3", "line 2: 'a' has no state 3"),
        ("2 3 0\n3 1", "line 2: .* 'd' two states"),
        ("1 0 0.5", "0.5 cannot be"),
        ("1 a 0", "'a' is not a number"),
        ('{"a": "0",\n}', "not valid JSON"),
        ('{"a": "0", "a": "1"}', "'a' is given twice"),
        ('{"e": "0"}', "no variable 'e'"),
        ('[{}, {"a": "no"}]', "case 1: 'a' has no state 'no'"),
        ('{"a": {"0": 1}}', "one likelihood for each"),
        ("[1, 2]", "an object such as"),
        pytest.param("[" * 100_000, "nested|JSON", id="deep"),
    ],
)
def test_faults(read, text, words):
    with pytest.raises(sp.FileError, match=f"case.evid.*({words})"):
        read(text)


@pytest.mark.parametrize(
    ("evidence", "text"),
    [({}, "0\n"), ({"a": "0", "d": "0"}, "2 0 1 3 1\n"), ([{}, {"d": "0"}], "2\n0\n1 3 1\n")],
)
def test_writing_is_by_position(tmp_path, model, evidence, text):
    sp.write_evidence(evidence, tmp_path / "out.evid", model)
    assert (tmp_path / "out.evid").read_text() == text
    assert sp.read_evidence(tmp_path / "out.evid", model) == evidence


def test_a_json_file_is_judged_as_json_however_it_begins(tmp_path, model):
    (tmp_path / "case.json").write_text('// seen today\n{"a": "0"}')
    with pytest.raises(sp.FileError, match="line 1: The file is not valid JSON"):
        sp.read_evidence(tmp_path / "case.json", model)


def test_what_uai_evidence_cannot_hold_is_refused(tmp_path, model):
    soft = {"a": {"1": 2, "0": 1, "maybe": 0}}
    for evidence, name in [(soft, "out.evid"), ([], "out.evid"), ({}, "out.json")]:
        with pytest.raises(sp.FileError, match="UAI evidence"):
            sp.write_evidence(evidence, tmp_path / name, model)
    assert not list(tmp_path.iterdir())
