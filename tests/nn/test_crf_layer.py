import copy
import itertools
import math
import subprocess
import sys

import pytest
import torch

import sumprod as sp
from sumprod.nn import CRF, Constraints, bio_constraints

BOTH = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "tensors"])
BIO = ["O", "B-X", "I-X"]
MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]).bool()


def made(compiled, seed=0, **options):
    """A layer, emissions with a zero and with NaN in the padding, and tags that BIO allows."""
    torch.manual_seed(seed)
    crf = CRF(3, compiled=compiled, **options).double()
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    emissions = torch.randn(5, 4, 3, dtype=torch.float64)
    emissions[0, 2, 1], emissions[~MASK] = -math.inf, math.nan
    tags = torch.tensor([[1, 2, 2, 0], [0, 1, 99, -100], [7, 1, 0, 2], [9, 9, 9, 9], [2, 2, 0, 2]])
    return crf, emissions.requires_grad_(), tags


def listed(crf, rows, allowed):
    """Each path with a score above zero, and its log score."""
    paths, scores = [], []
    for path in itertools.product(range(crf.num_tags), repeat=len(rows)):
        moves = list(itertools.pairwise(path))
        score = crf.start_transitions[path[0]] + crf.end_transitions[path[-1]] + rows[range(len(rows)), path].sum()
        if allowed and not (allowed.start[path[0]] and all(allowed.transitions[move] for move in moves)):
            continue
        if score > -math.inf:
            paths.append(path)
            scores.append(score + sum(crf.transitions[move] for move in moves))
    return torch.tensor(paths), torch.stack(scores)


@BOTH
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("labels", ["full", "partial", "sets"])
def test_every_answer_and_gradient_matches_enumeration(compiled, constrained, labels):
    allowed = bio_constraints(BIO) if constrained else None
    crf, emissions, tags = made(compiled, allowed=allowed)
    if labels != "full":
        tags[0, 1] = tags[2, 3] = -1
    sets = (tags[..., None] == torch.arange(3)) | (tags[..., None] < 0)
    sets[0, 0, 0] = labels == "sets"
    found = crf(emissions, sets if labels == "sets" else tags, MASK)
    log_z, entropy, best = crf.log_z(emissions, MASK), crf.entropy(emissions, MASK), crf.decode(emissions, MASK)
    with torch.no_grad():
        marginals = crf.marginals(emissions, MASK)
        torch.testing.assert_close(crf(emissions, sets if labels == "sets" else tags, MASK), found)
    torch.testing.assert_close(crf.marginals(emissions, MASK), marginals)
    expected = torch.zeros(5, dtype=torch.float64)
    for number, mask in enumerate(MASK):
        assert (best[number, ~mask] == -1).all() and not marginals[number, ~mask].any()
        if not mask.any():
            assert found[number] == log_z[number] == entropy[number] == 0
            continue
        paths, scores = listed(crf, emissions[number, mask], allowed)
        logs = scores.log_softmax(0)
        expected[number] = logs[sets[number, mask][range(paths.shape[1]), paths].all(1)].logsumexp(0)
        torch.testing.assert_close(log_z[number], scores.logsumexp(0))
        torch.testing.assert_close(entropy[number], -(logs.exp() * logs).sum())
        torch.testing.assert_close(marginals[number, mask], (logs.exp()[:, None, None] * torch.eye(3)[paths]).sum(0))
        assert best[number, mask].tolist() == paths[scores.argmax()].tolist()
    torch.testing.assert_close(found, expected)
    inputs = [emissions, *crf.parameters()]
    for weights in (torch.full((5,), 0.2).double(), torch.randn(5).double()):
        ours, theirs = (torch.autograd.grad(each, inputs, weights, retain_graph=True) for each in (found, expected))
        torch.testing.assert_close(ours, theirs)
        assert not ours[0][~MASK].any() and ours[0][0, 2, 1] == 0
    torch.testing.assert_close(torch.autograd.grad(log_z.sum(), emissions)[0], marginals)


@BOTH
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # Forward mode imports it.
def test_gradcheck_to_second_order(compiled):
    crf, emissions, tags = made(compiled, allowed=bio_constraints(BIO))
    names, emissions = [name for name, _ in crf.named_parameters()], emissions.detach().nan_to_num(0, 0, -math.inf)

    def call(change, *parameters):
        return torch.func.functional_call(
            crf, dict(zip(names, parameters, strict=True)), (emissions + change, tags, MASK)
        )

    inputs = (torch.zeros_like(emissions, requires_grad=True), *crf.parameters())
    assert torch.autograd.gradcheck(call, inputs, check_batched_grad=True, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    for question in (crf.marginals, crf.entropy):
        assert torch.autograd.gradcheck(
            lambda change, ask=question: ask(emissions + change, MASK), inputs[:1], fast_mode=True
        )


@BOTH
def test_a_checkpoint_of_pytorch_crf_gives_its_answers(compiled):
    torchcrf = pytest.importorskip("torchcrf")
    torch.manual_seed(0)
    peer, crf = torchcrf.CRF(9, batch_first=True), CRF(9, compiled=compiled)
    crf.load_state_dict(peer.state_dict())
    emissions, tags = torch.randn(6, 30, 9), torch.randint(9, (6, 30))
    mask = torch.arange(30) < torch.tensor([30, 1, 7, 29, 2, 15])[:, None]
    ours, theirs = crf(emissions, tags, mask.byte()), peer(emissions, tags, mask, reduction="none")
    torch.testing.assert_close(ours, theirs)
    (ours.mean() + theirs.mean()).backward()
    torch.testing.assert_close(crf.transitions.grad, peer.transitions.grad, atol=1e-4, rtol=1e-4)
    assert [path[path >= 0].tolist() for path in crf.decode(emissions, mask)] == peer.decode(emissions, mask)


def test_long_and_extreme_sequences_agree_on_both_paths():
    torch.manual_seed(0)
    emissions = torch.randn(2, 1500, 4) * torch.tensor([3.0, 2000])[:, None, None]
    crf, other = CRF(4), CRF(4, compiled=False)
    torch.nn.init.normal_(crf.transitions)
    other.load_state_dict(crf.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(crf.marginals(emissions), other.marginals(emissions), atol=2e-4, rtol=0)
        torch.testing.assert_close(crf.log_z(emissions), other.log_z(emissions))


@BOTH
@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (2, 3)])
def test_batches_with_no_steps(compiled, shape):
    crf, emissions, mask = CRF(3, compiled=compiled), torch.zeros(*shape, 3, requires_grad=True), torch.zeros(shape)
    found = crf(emissions, mask.long(), mask)
    found.sum().backward()
    assert found.tolist() == [0] * shape[0] and not emissions.grad.any() and not crf.transitions.grad.any()
    assert crf.decode(emissions, mask).shape == shape and crf.marginals(emissions, mask).shape == emissions.shape


@BOTH
def test_what_is_impossible_is_named(compiled):
    crf, emissions = CRF(3, allowed=bio_constraints(BIO), compiled=compiled), torch.zeros(2, 3, 3)
    with pytest.raises(sp.ImpossibleEvidenceError, match=r"sequence 1 .* step 2, 'I-X' is not allowed to follow 'O'"):
        crf(emissions, torch.tensor([[0, 0, 0], [0, 1, 2]]), torch.tensor([[1, 1, 1], [1, 0, 1]]))
    with pytest.raises(sp.ImpossibleEvidenceError, match="'I-X' is not allowed to start"):
        crf(emissions, torch.tensor([[2, -1, 0], [0, 0, 0]]))
    closing = CRF(3, allowed=Constraints(torch.ones(3, 3), end=torch.tensor([1, 0, 1])), compiled=compiled)
    with pytest.raises(sp.ImpossibleEvidenceError, match="tag 1 is not allowed to end"):
        closing(emissions, torch.ones(2, 3).long())
    emissions[1, 1] = -math.inf
    for question in (crf.decode, crf.marginals, crf.entropy):
        with pytest.raises(sp.ImpossibleEvidenceError, match="Sequence 1 has no path: at step 1"):
            question(emissions)
    total = crf.log_z(emissions.requires_grad_())
    total.sum().backward()
    assert total[1] == -math.inf and not emissions.grad[1].any() and crf.transitions.grad.isfinite().all()


def test_bad_input_is_refused():
    crf, emissions, tags = CRF(3), torch.zeros(2, 4, 3), torch.zeros(2, 4).long()
    for arguments, message in [
        ((emissions[..., :2], tags), r"needs the shape \(batch, steps, 3\)"),
        ((emissions, tags.T), r"tags has shape \(4, 2\)"),
        ((emissions, tags + 3), "Tags run from 0 to 2"),
        ((emissions, tags.float()), "tensor of integers"),
        ((emissions, tags, tags[:1]), "mask has shape"),
        ((emissions, tags, tags + 2), "mask must hold only"),
        ((emissions / 0, tags), r"nan at index \[0, 0, 0\]"),
    ]:
        with pytest.raises(sp.SumprodError, match=message):
            crf(*arguments)
    with pytest.raises(sp.ModelError, match=r"booleans of shape \(3, 3\)"):
        CRF(3, allowed=[(0, 1), (1, 2)])
    with pytest.raises(sp.ModelError, match="'PER' is not a span's tag"):
        bio_constraints(["O", "PER"])


def test_closed_schemes_allow_just_the_well_formed_spans():
    names = ["O", *(f"{role}-{kind}" for kind in "XY" for role in "BIES")]
    crf = CRF(9, allowed=bio_constraints(names))
    # Of n steps, the last is "O" or ends a span of any length and either type.
    counts = [1]
    for _ in range(5):
        counts.append(counts[-1] + 2 * sum(counts))
    assert crf.log_z(torch.zeros(1, 5, 9).double()).exp().item() == pytest.approx(counts[5])


@BOTH
def test_types_modes_and_copies(compiled):
    crf, emissions, tags = made(compiled, allowed=bio_constraints(BIO))
    crf, half = crf.float(), emissions.detach().bfloat16().requires_grad_()
    expected = crf(half.float(), tags, MASK)
    with torch.autocast("cpu"):
        found = crf(half, tags, MASK)
    found.sum().backward()
    assert torch.equal(found, expected) and half.grad.dtype == torch.bfloat16 and half.grad.isfinite().all()
    with torch.inference_mode():
        torch.testing.assert_close(copy.deepcopy(crf)(half, tags, MASK), expected)
    assert crf.half()(half.half(), tags, MASK).dtype == torch.float32


def test_decoding_follows_each_change_to_the_parameters():
    crf, emissions = CRF(2), torch.tensor([[[1.0, 0], [0, 2]]])
    assert crf.decode(emissions).tolist() == [[0, 1]]
    crf.transitions.data[0, 1] = -5
    assert crf.decode(emissions).tolist() == [[1, 1]]
    crf.end_transitions.data[1] = math.nan
    with pytest.raises(sp.ModelError, match="end_transitions has the entry nan"):
        crf.decode(emissions)


def test_gradients_for_each_sequence_by_vmap():
    crf, emissions, tags = made(True)
    each = torch.func.vmap(torch.func.grad(lambda *rows: crf(*[row[None] for row in rows])[0]))(emissions, tags, MASK)
    torch.testing.assert_close(each, torch.autograd.grad(crf(emissions, tags, MASK).sum(), emissions)[0])


def test_nothing_is_made_on_another_device():
    crf, emissions, tags = made(True, allowed=bio_constraints(BIO))
    crf, emissions, tags, mask = (
        each.to("meta") for each in (crf, emissions.detach()[:, :2], tags[:, :2], MASK[:, :2])
    )
    crf(emissions, tags, mask).sum().backward()
    assert crf.transitions.grad.is_meta
    assert all(question(emissions).is_meta for question in (crf.decode, crf.marginals, crf.entropy))


def test_the_core_does_not_load_torch_and_the_crf_does_not_load_pyg():
    code = (
        "import sys, sumprod as sp; assert 'torch' not in sys.modules; "
        "sp.nn.CRF, sp.nn.Inference; assert 'torch_geometric' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    code = "import sys, sumprod as sp; sys.modules['torch'] = None; sp.nn.CRF"
    assert "pip install" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
