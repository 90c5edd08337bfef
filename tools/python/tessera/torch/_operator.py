"""Makes a native operator one of PyTorch's.

Tessera's gradients are closures on a tape, which a traced graph cannot carry. So `torch.ops.tessera.NAME` has a twin,
`NAME_backward`, that runs the operator again to get one. Eager calls go around the dispatcher and keep their tape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import tessera._native as native
from tessera.torch._host import Host, refuse_tangents, under_autocast

Fake = Callable[..., Any]


def _laid_out_as(model: Tensor, tensor: Tensor) -> Tensor:
    """A compiled graph counts on the strides that the fake implementation gave."""
    return tensor if tensor.stride() == model.stride() else torch.empty_like(model, device=tensor.device).copy_(tensor)


def _on_meta(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")


def _is_plain(tensor: Tensor | None) -> bool:
    return tensor is None or (type(tensor) in (Tensor, torch.nn.Parameter) and not (tensor.is_meta or tensor.is_neg()))


def _is_traced() -> bool:
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
    )


def run_natively(name: str, tensors: Sequence[Any], options: Sequence[Any], needs: Sequence[bool]) -> Any:
    """The outputs, and a tape for the gradients of the tensors that `needs` marks."""
    with Host(tensors[0].device) as host:
        return native.apply_operator(host, name, tensors, tuple(options), needs)


def _play(tape: native.Tape, gradients: Sequence[Tensor]) -> list[Tensor]:
    with Host(gradients[0].device) as host:
        return tape.backward(host, [gradient.resolve_neg() for gradient in gradients])


def _spread(gradients: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Tensor | None, ...]:
    remaining = iter(gradients)
    return tuple(next(remaining) if need else None for need in needs)


class Operator:
    """`tensors` and `options` are the two halves of its schema, and `fake` gives empty outputs for those arguments."""

    def __init__(self, name: str, tensors: str, options: str, fake: Fake, outputs: int = 1) -> None:
        self.name = name
        self.tensor_count = tensors.count("Tensor")
        self.fake = fake
        arguments = f"{tensors}, {options}" if options else tensors
        returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"

        backward_schema = f"(Tensor[] gradients, bool[] needs, {arguments}) -> Tensor[]"
        self.backward = _define(f"{name}_backward", backward_schema, self._backward, self._fake_backward)
        self.forward = _define(name, f"({arguments}) -> {returns}", self._forward, fake)
        torch.library.register_autograd(self.forward, self._differentiate, setup_context=self._save)

    def __call__(self, *arguments: Any) -> Any:
        tensors = arguments[: self.tensor_count]
        refuse_tangents(self.name, tensors)
        if not isinstance(tensors[0], Tensor) or _is_traced() or not all(map(_is_plain, tensors)):
            return self.forward(*arguments)  # which also names an argument of the wrong type
        if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
            return _Eager.apply(self, *arguments)
        return _unpacked(self.run(arguments)[0])

    def run(self, arguments: Sequence[Any], needs: Sequence[bool] | None = None) -> Any:
        count = self.tensor_count
        return run_natively(self.name, arguments[:count], arguments[count:], needs or [False] * count)

    def _forward(self, *arguments: Any) -> Any:
        outputs = self.run(arguments)[0]
        models = self.fake(*map(_on_meta, arguments))
        return _unpacked(list(map(_laid_out_as, [models] if len(outputs) == 1 else models, outputs)))

    def _backward(self, gradients: list[Tensor], needs: list[bool], *arguments: Any) -> list[Tensor]:
        models = self._fake_backward(gradients, needs, *map(_on_meta, arguments))
        return list(map(_laid_out_as, models, _play(self.run(arguments, needs)[1], gradients)))

    @staticmethod
    def _fake_backward(gradients: list[Tensor], needs: list[bool], *arguments: Any) -> list[Tensor]:
        return [torch.empty_like(tensor) for tensor, need in zip(arguments, needs) if need]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.tensor_count])
        ctx.options = inputs[self.tensor_count :]

    def _differentiate(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        needs = list(ctx.needs_input_grad[: self.tensor_count])
        return _spread(self.backward(list(gradients), needs, *ctx.saved_tensors, *ctx.options), ctx.needs_input_grad)


def _define(name: str, schema: str, real: Fake, fake: Fake) -> Any:
    defined = torch.library.custom_op(f"tessera::{name}", real, mutates_args=(), schema=schema)
    defined.register_fake(fake)
    return getattr(torch.ops.tessera, name).default


def _unpacked(outputs: list[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _Eager(torch.autograd.Function):
    """The tape rides on a saved tensor, so that whatever frees or offloads those drops it too.

    Where it is gone, as in a second pass, the twin operator makes another.
    """

    @staticmethod
    def forward(ctx: Any, operator: Operator, *arguments: Any) -> Any:
        carrier = torch.empty(0, device="cpu")
        outputs, carrier.tape = operator.run(arguments, ctx.needs_input_grad[1:])
        ctx.save_for_backward(carrier, *arguments[: operator.tensor_count])
        ctx.operator, ctx.options = operator, arguments[operator.tensor_count :]
        return _unpacked(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        carrier, *tensors = ctx.saved_tensors
        tape = vars(carrier).pop("tape", None)
        if tape is not None and not (torch.is_grad_enabled() or _is_traced()) and all(map(_is_plain, gradients)):
            return _spread(_play(tape, gradients), ctx.needs_input_grad)
        needs = list(ctx.needs_input_grad[1 : 1 + len(tensors)])
        return _spread(ctx.operator.backward(list(gradients), needs, *tensors, *ctx.options), ctx.needs_input_grad)


def from_half(tensor: Any) -> Any:
    """Tessera has no float16, and computes it in float32."""
    return tensor.float() if isinstance(tensor, Tensor) and tensor.dtype == torch.float16 else tensor


def alike(model: Tensor, tensor: Any) -> Any:
    """An argument that needs the type of `model`. Autocast leaves some in float32, such as parameters."""
    converts = isinstance(model, Tensor) and isinstance(tensor, Tensor) and under_autocast(model)
    return from_half(tensor.to(model.dtype) if converts else tensor)


def to_half_as(model: Tensor, result: Tensor) -> Tensor:
    return result.half() if model.dtype == torch.float16 else result


def contiguous_like(tensor: Tensor, *_: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)
