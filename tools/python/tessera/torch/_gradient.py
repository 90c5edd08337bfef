"""The class rows' gradient, which stays in factors and so cannot be a `.grad`."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tessera._native as native
from tessera._messages import Error
from tessera.torch._host import Host
from tessera.torch._ranks import Batch


def version_of(*tensors: Tensor | None) -> tuple[tuple[int, int], ...]:
    """Differs once one of them has been changed in place, or moved."""
    return tuple((t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors if t is not None)


class Term(NamedTuple):
    weight: Tensor
    """The gradient of the objective with respect to the pass's loss."""
    rows_version: object


class RowGradient:
    """The passes that have been differentiated since the last step.

    `unit` stands in for them in an optimiser's parameters. Its gradient is 1, or NaN if a loss is not finite, and the
    step multiplies by it. So what `GradScaler` sees of that gradient, and does to it, holds for the factors.
    """

    def __init__(self) -> None:
        self.terms: dict[native.HeadPass, Term] = {}
        self.unit = torch.ones((), dtype=torch.float32, device="cpu", requires_grad=True)
        self.optimizers: weakref.WeakSet[object] = weakref.WeakSet()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RowGradient, ()  # a copy of a module has no gradients

    def leaf_for(self, head_pass: native.HeadPass, rows_version: object, loss_like: Tensor) -> Tensor:
        """An input for the loss, which adds the pass here when `backward` reaches it, as it would fill a `.grad`.

        `torch.autograd.grad` does not.
        """

        def add(leaf: Tensor) -> None:
            if not self.optimizers:
                raise Error(
                    "MarginHead: the class rows have no .grad, so only tessera.torch.SGD and AdamW can train them. "
                    "Make one of those for the head, or freeze it with head.requires_grad_(False)."
                )
            self.terms[head_pass] = Term(leaf.grad, rows_version)
            if self.unit.device != leaf.device:
                self.unit.grad, self.unit.data = None, self.unit.data.to(leaf.device)
            soundness = (leaf.grad * 0 + 1).float()
            self.unit.grad = soundness if self.unit.grad is None else self.unit.grad * soundness

        leaf = loss_like.new_empty((), requires_grad=True)
        leaf.register_post_accumulate_grad_hook(add)
        return leaf

    def clear(self) -> None:
        for head_pass in self.terms:
            head_pass.clear()  # now, and not when the caller drops the loss, which is after the next has been computed
        self.terms.clear()
        self.unit.grad = None


class Differentiable(torch.autograd.Function):
    """Ties a native pass's loss to the features and to its leaf.

    The pass is differentiated once, for the loss itself. Everything after that is a multiple, so a loss scale cannot
    overflow in it, and a retained graph needs no second pass.
    """

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        leaf: Tensor | None,
        loss: Tensor,
        head_pass: native.HeadPass,
        batch: Batch,
        gain: int,
        read: list[Tensor],
    ) -> Tensor:
        ctx.save_for_backward(features, *read)  # so that a change to them is an error
        ctx.head_pass, ctx.batch, ctx.gain, ctx.loss, ctx.done = head_pass, batch, gain, loss, False
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("MarginHead: it has no second derivatives, so create_graph=True cannot pass through it")
        features = ctx.saved_tensors[0]
        of_features = of_leaf = None
        if not ctx.done:
            with Host(gradient.device) as host:
                share = ctx.head_pass.backward(host)
            ctx.own, ctx.done = None if share is None else ctx.batch.own_sums(share), True
        if ctx.needs_input_grad[0]:
            of_features = (ctx.own * (gradient if ctx.gain == 1 else gradient * ctx.gain)).to(features.dtype)
        if ctx.needs_input_grad[1]:
            of_leaf = gradient + ctx.loss * 0  # every rank has the same loss, so all skip a step if it is not finite
        return of_features, of_leaf, None, None, None, None, None
