"""Optimisers for the class rows, which go from the gradient's factors to the new rows in one pass."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tessera._native as native
from tessera._messages import Error, InputError
from tessera.torch._gradient import version_of
from tessera.torch._head import MarginHead
from tessera.torch._host import Host
from tessera.torch._shards import Source, State, copy_own_rows, open_states


class _Rule(NamedTuple):
    kind: str
    moments: tuple[str, ...]
    """Their names in the state, which are PyTorch's."""
    weight_decay: float
    momentum: float
    beta2: float = 0.0
    eps: float = 0.0


class _Update(NamedTuple):
    rule: _Rule
    lr: Tensor
    parameter: Tensor
    compute_copy: Tensor | None
    steps: Tensor
    first_moment: Tensor | None = None
    second_moment: Tensor | None = None


def _checked(name: str, value: float, limit: float = math.inf) -> float:
    if not 0 <= value < limit:
        raise InputError(f"optimizer: {name} is {value}, but must lie in [0, {limit})")
    return float(value)


class _RowOptimizer(torch.optim.Optimizer):
    # So GradScaler leaves `grad_scale` here and always calls `step`, which uses up a gradient that overflowed too.
    _step_supports_amp_scaling = True

    def __init__(self, head: MarginHead, defaults: dict[str, Any]) -> None:
        if not isinstance(head, MarginHead):
            raise TypeError(f"{type(self).__name__} takes the MarginHead itself, but got {type(head)}")
        _checked("lr", defaults["lr"])
        self._rule(defaults)
        self.head, self._settings = head, tuple(defaults)
        parameters = [*head._row_parameters().values(), head._gradient.unit]
        super().__init__([{"params": parameters, "shard_start": head.first_class}], defaults)
        head._gradient.optimizers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(f"{type(self).__name__} belongs to its head, and cannot be pickled; save its state_dict()")

    def _rule(self, group: dict[str, Any]) -> _Rule:
        raise NotImplementedError

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise Error(f"{type(self).__name__} trains only its head; give other parameters to one of torch.optim")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.head._gradient.clear()
        super().zero_grad()

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the rows, and uses their gradient up. If that is not finite, nothing changes."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        head, gradient = self.head, self.head._gradient
        try:
            if any(parameter.grad is not None for parameter in head._row_parameters().values()):
                raise Error("MarginHead: another loss has given its parameters a .grad, which this cannot apply")
            if gradient.terms:
                self._update()
        finally:
            self.zero_grad()
        return loss

    @torch.no_grad()
    def _update(self) -> None:
        head, gradient, (group,) = self.head, self.head._gradient, self.param_groups
        if any(term.rows_version != version_of(head.weight, head.bias) for term in gradient.terms.values()):
            raise Error("MarginHead: the rows have changed since the loss was computed, so its gradient is out of date")
        device, rule, copy = head.weight.device, self._rule(group), head._current_copy()
        if isinstance(group["lr"], Tensor):
            lr = group["lr"].to(device, torch.float64).reshape(())
        else:
            lr = torch.full((), _checked("lr", group["lr"]), dtype=torch.float64, device=device)

        scale = getattr(self, "grad_scale", None)
        unit = gradient.unit.grad if scale is None else gradient.unit.grad / scale.to(device)
        # The native side scales the factors in place. Those of the weight and of the bias are apart.
        weights = [term.weight * unit for term in gradient.terms.values()]
        for parameter in head._row_parameters().values():
            if not parameter.requires_grad:
                continue
            update = _Update(rule, lr, parameter, copy if parameter is head.weight else None, *self._state(parameter))
            with Host(device) as host:
                native.update_rows(host, head, update, list(gradient.terms), weights)
            torch.autograd.graph.increment_version(parameter)
        if copy is not None:
            head._copied_version = version_of(head.weight)

    def _state(self, parameter: Tensor) -> list[Tensor]:
        """The step count and the moments, which follow a parameter that was moved."""
        state, moments = self.state[parameter], self._rule(self.param_groups[0]).moments
        state["step"] = torch.as_tensor(state.get("step", 0), dtype=torch.int64, device=parameter.device)
        for name in moments:
            state[name] = state[name].to(parameter) if name in state else torch.zeros_like(parameter)
        return [state[name] for name in ("step", *moments)]

    def _require_own_kind(self, state: State) -> None:
        if not {"shard_start", *self._settings} <= state.get("param_groups", [{}])[0].keys():
            raise InputError(f"optimizer: needs the state_dict() of a tessera.torch.{type(self).__name__}")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the state of this rank, or one that has all classes. See `load_shards` for any other."""
        head = self.head
        self._require_own_kind(state_dict)
        sizes = {len(value) for state in state_dict["state"].values() for value in state.values() if value.dim()}
        if sizes == {head.classes} and len(head.weight) < head.classes:
            return self.load_shards([state_dict])
        start = state_dict["param_groups"][0]["shard_start"]
        if sizes and (start, sizes) != (head.first_class, {len(head.weight)}):
            raise head._other_rows("optimizer", start, min(sizes))
        super().load_state_dict(state_dict)
        self.param_groups[0]["shard_start"] = head.first_class

    def load_shards(self, shards: Iterable[Source]) -> None:
        """Takes this rank's rows out of the `state_dict()`s, or their files, that any number of ranks saved."""
        saved = open_states(shards)
        for state in saved:
            self._require_own_kind(state)
        starts = [state["param_groups"][0]["shard_start"] for state in saved]
        own: dict[int, dict[str, Tensor]] = {}
        for number, parameter in enumerate(self.head._row_parameters().values()):
            for name, value in saved[0]["state"].get(number, {}).items():
                rows = value.clone() if name == "step" else torch.empty_like(parameter)
                own.setdefault(number, {})[name] = rows
                if name != "step":
                    parts = [state["state"][number][name] for state in saved]
                    copy_own_rows(rows, self.head.first_class, self.head.classes, parts, starts)
        group = saved[0]["param_groups"][0] | {"shard_start": self.head.first_class}
        self.load_state_dict({"state": own, "param_groups": [group]})


class SGD(_RowOptimizer):
    """`torch.optim.SGD` for a `MarginHead`. Without momentum it keeps no state of the rows' size."""

    def __init__(
        self,
        head: MarginHead,
        lr: float | Tensor = 0.1,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(head, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov})

    def _rule(self, group: dict[str, Any]) -> _Rule:
        momentum = _checked("momentum", group["momentum"])
        if group["nesterov"] and not momentum:
            raise InputError("optimizer: nesterov needs a momentum")
        kind, moments = "nesterov" if group["nesterov"] else "sgd", ("momentum_buffer",) if momentum else ()
        return _Rule(kind, moments, _checked("weight_decay", group["weight_decay"]), momentum)


class AdamW(_RowOptimizer):
    """`torch.optim.AdamW` for a `MarginHead`."""

    def __init__(
        self,
        head: MarginHead,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(head, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def _rule(self, group: dict[str, Any]) -> _Rule:
        beta1, beta2 = (_checked("a beta", beta, limit=1) for beta in group["betas"])
        decay, eps = (_checked(name, group[name]) for name in ("weight_decay", "eps"))
        return _Rule("adamw", ("exp_avg", "exp_avg_sq"), decay, beta1, beta2, eps)
