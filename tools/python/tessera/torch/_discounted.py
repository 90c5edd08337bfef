from operator import index

from torch import Tensor

from tessera.torch._operator import Operator, contiguous_like, from_half, to_half_as

_cumsum = Operator(
    "discounted_cumsum",
    "Tensor input, Tensor? gammas, Tensor? done",
    "float gamma, int dim, bool from_right",
    contiguous_like,
)


def _sums(input: Tensor, gamma: float | Tensor, dim: int, done: Tensor | None, from_right: bool) -> Tensor:
    if not isinstance(gamma, Tensor):
        return to_half_as(input, _cumsum(from_half(input), None, done, float(gamma), index(dim), from_right))
    gammas = from_half(gamma.to(input.device) if gamma.dim() == 0 else gamma)
    return to_half_as(input, _cumsum(from_half(input), gammas, done, 0.0, index(dim), from_right))


def discounted_cumsum_right(input: Tensor, gamma: float | Tensor, dim: int = -1, done: Tensor | None = None) -> Tensor:
    """y[t] = input[t] + gamma * y[t + 1], along `dim`.

    `gamma` is a number in [0, 1], or a tensor with one value or one per row, which then has a gradient. Where the bool
    tensor `done` is true nothing is carried in, so a row can hold several episodes.
    """
    return _sums(input, gamma, dim, done, from_right=True)


def discounted_cumsum_left(input: Tensor, gamma: float | Tensor, dim: int = -1, done: Tensor | None = None) -> Tensor:
    """y[t] = input[t] + gamma * y[t - 1], along `dim`. See `discounted_cumsum_right`."""
    return _sums(input, gamma, dim, done, from_right=False)
