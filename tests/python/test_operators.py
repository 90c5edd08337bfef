"""One table of cases drives every check of the operators."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import tessera
import tessera.torch as tt
import torch
import torch.nn.functional as F
from plain_head import assert_near
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


def plain_cumsum(x, gamma, done=None):
    sums, carried = [], 0
    for t in reversed(range(x.shape[1])):
        carried = x[:, t] + gamma * carried * (1 if done is None else ~done[:, t])
        sums.append(carried)
    return torch.stack(sums[::-1], 1)


def visited_before(like, offset):
    """[M, N, N]: whether query i visits key k before key j."""
    queries, keys = (torch.arange(size, device=like.device) for size in like.shape[-2:])
    distance = keys - (queries[:, None] + offset)
    turn = 2 * distance.abs() - (distance > 0).long()
    return (turn[:, None, :] < turn[:, :, None]).to(like.dtype)


def plain_activation(logits, hidden, offset):
    passed = torch.einsum("...ik,ijk->...ij", F.logsigmoid(-logits) * ~hidden, visited_before(logits, offset))
    return F.normalize(logits.sigmoid() * ~hidden * passed.exp(), p=1, dim=-1)


def plain_window_sum(csum, offset):
    terms = csum.diff(prepend=torch.zeros_like(csum[..., :1]))
    return torch.einsum("...ik,ijk->...ij", terms, visited_before(csum, offset))


def plain_attention(q, k, v, back, front):
    keys, queries = (torch.arange(x.shape[2], device=q.device) for x in (k, q))
    distance = keys - (queries[:, None] + 1)
    logits = q @ k.mT / math.sqrt(q.shape[3]) + torch.where(distance > 0, front[..., None], back[..., None])
    return plain_activation(logits, (distance == 0) | every_third(k[:, 0, :, 0])[:, None, None], 1) @ v


def plain_encoding(maps, codewords, scale):
    residuals = maps.flatten(2).mT[:, :, None] - codewords
    return ((scale * residuals.square().sum(3)).softmax(2)[..., None] * residuals).sum(1)


def every_third(like):
    return (torch.arange(like.numel(), device=like.device) % 3 == 2).view(like.shape)


class Case(NamedTuple):
    ours: Callable
    plain: Callable
    shapes: list
    """B is the batch."""


B = -1
CASES = {
    "cumsum_right": Case(lambda x: tt.discounted_cumsum_right(x, 0.9), lambda x: plain_cumsum(x, 0.9), [(B, 5)]),
    "cumsum_left": Case(
        lambda x, gamma: tt.discounted_cumsum_left(x.mT, gamma, dim=0, done=every_third(x).mT).mT,
        lambda x, gamma: plain_cumsum(x.flip(1), gamma, every_third(x).flip(1)).flip(1),
        [(B, 5), (B,)],
    ),
    "log_sigmoid": Case(
        lambda x: torch.stack(tt.log_sigmoid(x), 1), lambda x: F.logsigmoid(torch.stack([x, -x], 1)), [(B, 5)]
    ),
    "window_sum": Case(lambda x: tt.window_sum(x, 1), lambda x: plain_window_sum(x, 1), [(B, 3, 5)]),
    "activation": Case(
        lambda z: tt.geometric_attention_activation(z, every_third(z), pos_offset=1),
        lambda z: plain_activation(z, every_third(z), 1),
        [(B, 3, 5)],
    ),
    "attention": Case(
        lambda q, k, v, back, front: tt.geometric_attention(
            q, k, v, back=back, front=front, padding=every_third(k[:, 0, :, 0]), pos_offset=1
        ),
        plain_attention,
        [(B, 2, 3, 8), (B, 2, 5, 8), (B, 2, 5, 8), (B, 2, 3), (B, 2, 3)],
    ),
    "residual": Case(tt.residual, lambda x, c: x[:, :, None] - c, [(B, 4, 3), (2, 3)]),
    "square_squeeze": Case(tt.square_squeeze, lambda r: r.square().sum(3), [(B, 4, 2, 3)]),
    "assign": Case(tt.assign, lambda r, s: (s * r.square().sum(3)).softmax(2), [(B, 4, 2, 3), (2,)]),
    "aggregate": Case(tt.aggregate, lambda a, r: (a[..., None] * r).sum(1), [(B, 4, 2), (B, 4, 2, 3)]),
    "scaled_l2": Case(tt.scaled_l2, lambda x, c, s: s * (x[:, :, None] - c).square().sum(3), [(B, 4, 3), (2, 3), (2,)]),
    "aggregate_residuals": Case(
        tt.aggregate_residuals,
        lambda a, x, c: (a[..., None] * (x[:, :, None] - c)).sum(1),
        [(B, 4, 2), (B, 4, 3), (2, 3)],
    ),
    "encoding": Case(tt.encoding, plain_encoding, [(B, 8, 2, 3), (4, 8), (4,)]),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def inputs_of(case, device, batch=2, dtype=torch.float64, strided=False):
    def make(shape):
        shape = [batch if size == B else size for size in shape]
        values = torch.rand(shape, device=device).to(dtype) - 0.3
        if strided:  # with gaps, an offset, and the axes in reverse
            room = values.new_empty(*shape[::-1], 2)[..., 1]
            values = room.permute(*reversed(range(len(shape)))).copy_(values)
        return values.requires_grad_()

    return [make(shape) for shape in case.shapes]


def with_gradients(function, inputs):
    result = function(*inputs)
    weights = (torch.arange(result.numel(), device=result.device) % 5 - 1).view(result.shape)
    return result, *torch.autograd.grad(result, inputs, weights.to(result.dtype))


class Calls(TorchDispatchMode):
    """Notes the calls of our operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tessera":
            self.seen.append((operator, args))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("strided", [False, True])
def test_values_and_gradients_match_plain_pytorch(device, case, strided):
    inputs = inputs_of(case, device, strided=strided)
    expected = with_gradients(case.plain, inputs)
    assert_near(with_gradients(case.ours, inputs), expected)
    with Calls() as calls:
        assert_near(with_gradients(case.ours, inputs), expected)
    assert len(calls.seen) == 2


def test_gradcheck(device, case):
    assert torch.autograd.gradcheck(case.ours, inputs_of(case, device, strided=True), fast_mode=True)


@pytest.mark.parametrize("form", [{}, {"strided": True}, {"batch": 0}], ids=["dense", "strided", "empty"])
def test_opcheck(device, case, form):
    with Calls() as calls:
        with_gradients(case.ours, inputs_of(case, device, **form))
    (forward, arguments), (backward, its_arguments) = calls.seen

    def leaves(arguments, differentiable):
        def leaf(x):
            return x.detach().requires_grad_(differentiable and x.is_floating_point())

        return torch.utils._pytree.tree_map_only(torch.Tensor, leaf, arguments)

    torch.library.opcheck(forward, leaves(arguments, True))
    torch.library.opcheck(backward, leaves(its_arguments, False), test_utils=["test_schema", "test_faketensor"])


def test_an_empty_batch(device, case):
    inputs = inputs_of(case, device, batch=0)
    result, *gradients = with_gradients(case.ours, inputs)
    assert len(result) == 0
    assert_near(gradients, [torch.zeros_like(x) for x in inputs], 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_narrower_types(device, case, dtype):
    inputs = inputs_of(case, device, dtype=dtype)
    expected = with_gradients(case.plain, [x.detach().double().requires_grad_() for x in inputs])
    for ours, exact in zip(with_gradients(case.ours, inputs), expected):
        assert (ours - exact).norm() <= 16 * torch.finfo(dtype).eps * exact.norm()


def test_wrong_inputs_raise(device, case):
    right = inputs_of(case, device)
    for position, x in enumerate(right):
        wrongs = [x.long(), x.to(torch.complex64), x[(None,) * 8], x.detach().to_sparse(), x.detach().cpu().numpy()]
        for wrong in wrongs + ([torch.stack([x, x])] if position > 0 else []):
            with pytest.raises((RuntimeError, TypeError, BufferError, AttributeError, IndexError)):
                case.ours(*right[:position], wrong, *right[position + 1 :])


def test_errors_have_tesseras_messages():
    with pytest.raises(tessera.Error, match=r"discounted_cumsum_right: gamma is 1.5, but must lie in \[0, 1\]"):
        tt.discounted_cumsum_right(torch.ones(3), 1.5)
    with pytest.raises(tessera.Error, match="3 queries from position 1 do not lie among 3 keys"):
        tt.window_sum(torch.ones(3, 3), 1)
    with pytest.raises(tessera.Error, match="Tessera has no torch.int8"):
        tt.log_sigmoid(torch.ones(3, dtype=torch.int8))


def test_results_are_the_callers_to_change(device, case):
    inputs = inputs_of(case, device)
    expected = with_gradients(lambda *x: 3 * case.plain(*x), inputs)
    assert_near(with_gradients(lambda *x: case.ours(*x).mul_(3), inputs), expected)
    assert case.ours(*inputs).untyped_storage().resizable()  # so it is from PyTorch's allocator


def test_a_changed_input_and_a_second_derivative_are_errors():
    x = torch.rand(3, 3, requires_grad=True)
    changed = x.clone()
    result = tt.geometric_attention_activation(changed)
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    (gradient,) = torch.autograd.grad(tt.log_sigmoid(x)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()


def test_a_forward_mode_derivative_is_an_error():
    with pytest.raises(tessera.Error, match="no forward-mode derivative"):
        torch.func.jacfwd(lambda x: tt.discounted_cumsum_right(x, 0.9))(torch.rand(2, 3))


def test_a_compiled_graph_serves_every_offset():
    logits = torch.randn(1, 20, requires_grad=True)
    compiled = torch.compile(tt.geometric_attention_activation, backend="aot_eager", fullgraph=True)
    for offset in range(20):  # more than PyTorch would compile for
        assert_near(compiled(logits, None, offset), tt.geometric_attention_activation(logits, None, offset), 0)


def test_checkpointing_and_compiling(device):
    case = CASES["attention"]
    inputs = inputs_of(case, device)
    expected = with_gradients(case.ours, inputs)
    assert_near(with_gradients(lambda *x: checkpoint(case.ours, *x, use_reentrant=False), inputs), expected, 0)
    assert_near(with_gradients(torch.compile(case.ours, backend="aot_eager", fullgraph=True), inputs), expected, 0)


def test_nothing_is_copied(device, monkeypatch):
    allocate, sizes = tt._host.Host.allocate, []
    monkeypatch.setattr(
        tt._host.Host, "allocate", staticmethod(lambda i, size: sizes.append(size) or allocate(i, size))
    )
    logits = torch.randn(4, 16, 16, device=device, requires_grad=True)
    with_gradients(tt.geometric_attention_activation, [logits])
    assert sizes == [logits.nbytes] * 2  # the result and the gradient


def test_the_encoding_layers(device):
    fused, composed = tt.Encoding(8, 4, device=device), tt.EncodingP(8, 4, scale_init="negative", device=device)
    assert repr(fused) == "Encoding(N x 8=>4x8)" and list(fused.state_dict()) == ["codewords", "scale"]
    assert fused.codewords.abs().max() <= 32**-0.5 and (composed.scale <= 0).all()
    composed.load_state_dict(fused.state_dict())
    maps = torch.randn(2, 8, 3, 3, device=device).to(memory_format=torch.channels_last)
    torch.testing.assert_close(fused(maps), composed(maps))
    with torch.autocast(device, torch.bfloat16):
        result = fused(maps.bfloat16())
    result.sum().backward()
    assert (result.dtype, fused.codewords.grad.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.float16])
def test_gazing_positions(device, dtype):
    mask = torch.tensor([[0, 1, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0]], device=device).to(dtype).T
    positions, padded = tt.gazing_positions(mask)
    assert positions.tolist() == [[1, 2], [0, -1], [-1, -1]] and torch.equal(padded, positions < 0)
    assert tt.gazing_positions(mask, width=3)[0].shape == (3, 3) and tt.gazing_positions(mask[:0])[0].shape == (0, 0)
    for width in None, 3:
        torch.library.opcheck(torch.ops.tessera.gazing_positions, (mask, width))
    with pytest.raises(tessera.Error, match="the mask needs 2 axes"):
        tt.gazing_positions(mask[0])
