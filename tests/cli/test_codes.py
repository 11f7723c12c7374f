import numpy as np
import pytest
from cli.driving import sumprod

import sumprod as sp
from sumprod.formats import received

FRAMES = "-2.1 1.8 0.4 -2.5 1.7 -1.9 2.2\ninf 0 3 3 3 3 3\n"
WORDS = "1 0 1 1 0 1 0\n0 0 0 0 0 0 0\n"


@pytest.fixture
def code(tmp_path):
    sp.LDPC([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]]).write(tmp_path / "code.alist")
    return tmp_path / "code.alist"


@pytest.fixture(params=["short", "long"])
def decode(code, tmp_path, request, monkeypatch):
    if request.param == "long":
        monkeypatch.setattr(received, "_LEAST_FOR_ARROW", 0)
        monkeypatch.setattr(received, "_RUN", 20)

    def run(text, *arguments):
        (tmp_path / "frames").write_bytes(text.encode())
        return sumprod("ldpc", code, tmp_path / "frames", *arguments)

    return run


@pytest.mark.parametrize(
    "text",
    [
        FRAMES,
        "\ufeffRun 3 of 4\r\na,b,c,d,e,f,g\r\n,,,,,,\r\n" + FRAMES.replace(" ", ",").replace("\n", "\r\n"),
        FRAMES.replace(" ", ";").replace(".", ","),
        FRAMES.replace(" ", "\n"),
    ],
)
def test_decoding_text(text, decode):
    assert decode(text) == (0, WORDS, "")


def test_other_inputs_and_outputs(code, decode, tmp_path):
    assert decode(FRAMES, "--message", "--json").json["bits"] == ["1011", "0000"]
    hard = "--error-rate", 0.1, "--schedule", "flooding", "--rule", "sum-product"
    assert decode("0011010\n0000000", "--input", "bits", *hard).out == WORDS
    assert decode("1 1 0", "--input", "syndromes", *hard).out == "1 0 0 0 0 0 0\n"
    np.save(tmp_path / "in.npy", np.loadtxt(FRAMES.splitlines()))
    assert sumprod("ldpc", code, tmp_path / "in.npy", "-o", tmp_path / "out.npy") == (0, "", "")
    assert np.array_equal(np.load(tmp_path / "out.npy"), np.loadtxt(WORDS.splitlines()))


def test_an_array_of_text_is_refused(code, tmp_path):
    np.save(tmp_path / "in.npy", np.loadtxt(FRAMES.splitlines(), str))
    assert "real numbers" in sumprod("ldpc", code, tmp_path / "in.npy").refusal


def test_a_frame_that_fails_is_named(decode):
    outcome = decode(FRAMES + "0 0 0 0 0 0 0")
    assert outcome.code == 3 and outcome.out.startswith(WORDS) and "they are 2." in outcome.err


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (FRAMES + "1 2 3", [], "line 3: A frame needs 7 numbers, not 3"),
        (FRAMES.replace("0.4", "O.4"), [], "line 1: 'O.4' is not a number"),
        (FRAMES.replace("inf", "nan"), [], "line 2: Number 1 is NaN"),
        ("0,1,2,3,4,5,6\n" + FRAMES, [], "numbers of the columns"),
        (FRAMES.replace("-2.1", "#DIV/0!"), [], "line 1: '#DIV/0!' is not a number"),
        ("", [], "no frames"),
        (WORDS, [], "--input bits"),
        (WORDS, ["--input", "bits"], "--error-rate"),
        (FRAMES, ["--seed", 0], "--seed is for a simulation"),
        (FRAMES, ["--at", 1], "either"),
        (FRAMES * 3 + "Notes", [], "line 7: 'Notes' is not a number"),
        (FRAMES, ["--rule", "sum-product", "--scale", 0.5], "min-sum"),
        (FRAMES, ["--rule", "sum-product", "--offset", 0.5], "min-sum"),
    ],
)
def test_refusals(text, arguments, message, decode):
    assert message in decode(text, *arguments).refusal


def test_long_text_is_read_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(200, 600)) * 10.0 ** rng.integers(-320, 300, (200, 600))
    frames[7, :3] = np.inf, -np.inf, 0
    np.savetxt(tmp_path / "frames", frames, "%+.17g", header="Run 3")
    assert (tmp_path / "frames").stat().st_size > received._LEAST_FOR_ARROW
    assert np.array_equal(received.read_frames(tmp_path / "frames", 600), frames)


def test_the_inputs_are_not_replaced(code, decode, tmp_path):
    for output in (code, tmp_path / "frames"):
        assert "would replace the input" in decode(FRAMES, "-o", output).refusal


def test_simulating(code, tmp_path):
    answer = sumprod("ldpc", code, "--at=-1:0:0.5,2", "--frame-errors", 30, "--json", "--plot", tmp_path / "a.png").json
    assert answer["points"] == [
        point.to_dict() for point in sp.LDPC.read(code).simulate([-1, -0.5, 0, 2], frame_errors=30)
    ]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    lines = sumprod("ldpc", code, "--at", "0.2", "--channel", "erasure").out.splitlines()
    assert "Shannon limit is 0.4286" in lines[0] and lines[2].split()[::2][:2] == ["0.2", "100"]
    for arguments in (["1:2"], ["1:2:0"], ["0:9:1e-9"], ["nan"], ["1", "--plot", "a.txt"], ["1", "--message"]):
        assert sumprod("ldpc", code, "--at", *arguments).refusal
