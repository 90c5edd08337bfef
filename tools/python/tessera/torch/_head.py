"""The classifier head. PyTorch owns all of its state, and the native module does the arithmetic."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

import tessera._native as native
from tessera._messages import Error, InputError
from tessera.torch._gradient import Differentiable, RowGradient, version_of
from tessera.torch._host import Host, refuse_tangents, under_autocast, wide
from tessera.torch._ranks import Batch, Ranks
from tessera.torch._shards import Source, copy_own_rows, open_states

_STORAGES = torch.float32, torch.float64, torch.bfloat16
_FIRST_VALUES = {"draws": 0, "margin_share": 1, "length_mean": 20, "length_std": 100}


class Classification(NamedTuple):
    loss: Tensor
    """The mean over the valid labels of the global batch, or 0. It alone has a gradient."""
    sample_losses: Tensor
    """For this rank's samples; 0 where the label is -1."""
    correct: Tensor
    """The samples of the global batch whose label alone scores best, without the margin."""
    counted: Tensor
    """The valid labels of the global batch."""


class _Shard(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    compute_copy: Tensor | None
    narrow: bool
    first: int
    classes: int


class _GlobalBatch(NamedTuple):
    features: Tensor
    labels: Tensor
    margin: Tensor | None
    cos_margin: Tensor | None
    draws: Tensor | None
    gather: Callable[[Tensor], Tensor] | None


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(f"MarginHead: {message}")


def _described(tensor: object) -> str:
    if not isinstance(tensor, Tensor):
        return str(type(tensor))
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} on {tensor.device}"


def margins_by_class_size(
    counts: Sequence[int] | Tensor, low: float = 0.05, high: float = 0.5, power: float = 0.25
) -> Tensor:
    """Margins for `class_margins` (Ha et al., 2020): count^-power, mapped linearly onto [low, high]."""
    margins = native.margins_by_class_size(torch.as_tensor(counts).long().tolist(), low, high, power)
    return torch.tensor(margins, dtype=torch.float64)


class MarginHead(nn.Module):
    """Logits, margin, softmax and cross-entropy over millions of classes, as one operator.

    `weight` is this rank's rows, [rows, features] or [rows, sub_centers, features], from the class `first_class` on.
    It never has a `.grad`: train it with `tessera.torch.SGD` or `AdamW`, and keep it outside DistributedDataParallel.

    Args:
        kind: "arcface", whose label has the logit scale * (cos(angle + margin) - cos_margin); "adaface", whose
            margins follow each feature's length; or "fc", a linear layer.
        margin: In radians; by default 0.5, and 0.4 for AdaFace.
        cos_margin: Is taken off the label's cosine. CosFace has only this, and a `margin` of 0.
        scale: Multiplies the cosines. Like the margins, it is not learned.
        monotonic: Keeps the label's logit falling where angle + margin passes pi.
        label_smoothing: The share of the target that is spread over all scored classes.
        class_margins: A margin for each class, in place of `margin`. See `margins_by_class_size`.
        sub_centers: Rows per class, of which the closest is scored.
        sample_rate: Below 1 this is Partial FC: training scores the batch's classes and this share of the rest.
        bias: Whether "fc" has one.
        storage: The type of the rows and their optimiser state. bfloat16 is rounded stochastically.
        precision: The type of the matrix products. By default bfloat16 under autocast or for 16-bit features, and
            else float32. Rows in float64 always compute in that.
        init_std: Of the first rows; by default sqrt(2 / (features + classes)), and but for "fc" at least 0.01.
        seed: Of the first rows, the sampling and the rounding. It must be the same on every rank.
        workspace: The most bytes that scores may take; 0 chooses from what is free.
        hopper_kernels: Allows the kernels for H100 and H200.
        group: The ranks to split the classes over. Then each call is collective.
        ddp_averages: Multiplies the features' gradient by the number of ranks, which DistributedDataParallel divides
            by. Turn it off where gradients are summed.
        uneven_batches: Lets GPUs have batches of different sizes, for which each call waits for the device.
        device: Where the rows are made.

    The options from `margin` to `label_smoothing`, and `sample_rate`, are attributes, which may change between calls.
    """

    def __init__(
        self,
        classes: int,
        features: int,
        *,
        kind: Literal["arcface", "adaface", "fc"] = "arcface",
        margin: float | None = None,
        cos_margin: float = 0.0,
        scale: float = 64.0,
        monotonic: bool = True,
        label_smoothing: float = 0.0,
        class_margins: Sequence[float] | Tensor | None = None,
        sub_centers: int = 1,
        sample_rate: float = 1.0,
        bias: bool = True,
        storage: torch.dtype = torch.float32,
        precision: torch.dtype | None = None,
        init_std: float | None = None,
        seed: int = 0,
        workspace: int = 0,
        hopper_kernels: bool = True,
        group: "dist.ProcessGroup | None" = None,
        ddp_averages: bool = True,
        uneven_batches: bool = False,
        device: torch.device | str | int | None = None,
    ) -> None:
        super().__init__()
        _require(kind in ("arcface", "adaface", "fc"), f"kind is {kind!r}, but must be 'arcface', 'adaface' or 'fc'")
        for name, count in ("classes", classes), ("features", features), ("sub_centers", sub_centers):
            _require(hasattr(count, "__index__") and count > 0, f"{name} is {count}, but must be a positive integer")
        _require(0 < sample_rate <= 1, f"sample_rate is {sample_rate}, but must lie in (0, 1]")
        _require(storage in _STORAGES, f"storage is {storage!r}, but must be one of {_STORAGES}")
        precisions = None, torch.bfloat16, torch.float32
        _require(precision in precisions, f"precision is {precision!r}, but must be one of {precisions}")
        _require(init_std is None or 0 <= init_std < math.inf, f"init_std is {init_std}, but must lie in [0, inf)")
        _require(0 <= seed < 2**64, f"seed is {seed}, but must lie in [0, 2^64)")
        _require(kind != "fc" or (class_margins is None and not margin and not cos_margin), "'fc' has no margins")
        if group is None and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            warnings.warn("MarginHead has no group, so each rank trains rows of its own. Give it one.", stacklevel=2)

        self.classes, self.features, self.kind, self.sub_centers = classes, features, kind, sub_centers
        self.margin = (0.4 if kind == "adaface" else 0.5) if margin is None else margin
        self.cos_margin, self.scale, self.monotonic = cos_margin, scale, monotonic
        self.label_smoothing, self.sample_rate, self.precision = label_smoothing, sample_rate, precision
        self.init_std, self.seed, self.workspace, self.hopper_kernels = init_std, seed, workspace, hopper_kernels
        self.ddp_averages, self.uneven_batches = ddp_averages, uneven_batches

        self._ranks = Ranks(group)
        self._gradient = RowGradient()
        self._copy: Tensor | None = None
        self._copied_version: object = None
        self.first_class, rows = native.class_range(classes, self._ranks.size, self._ranks.rank)
        shape = (rows, features) if sub_centers == 1 else (rows, sub_centers, features)
        self.weight = nn.Parameter(torch.empty(shape, dtype=storage, device=device))
        self._add_small_state(bias, class_margins)
        self.reset_parameters()

    def _add_small_state(self, bias: bool, class_margins: Sequence[float] | Tensor | None) -> None:
        def small(*shape: int, dtype: torch.dtype = wide(self.weight.dtype)) -> Tensor:
            return self.weight.new_empty(shape, dtype=dtype)

        self.register_parameter("bias", nn.Parameter(small(len(self.weight))) if bias and self.kind == "fc" else None)
        self.register_buffer("shard_start", small(dtype=torch.int64))
        self.register_buffer("draws", small(dtype=torch.int64))
        for name in "length_mean", "length_std":
            self.register_buffer(name, small() if self.kind == "adaface" else None)
        self.register_buffer("margin_share", None if self.kind == "fc" else small(dtype=torch.float64))
        self.register_buffer("class_margins", None, persistent=False)
        if class_margins is not None:
            _require(not self.weight.is_meta, "class_margins would be lost on the meta device")
            self.class_margins = torch.as_tensor(class_margins, dtype=torch.float64, device=self.weight.device).detach()
            _require(self.class_margins.shape == (self.classes,), f"class_margins needs one for each of {self.classes}")

    def _row_parameters(self) -> dict[str, nn.Parameter]:
        """Those with a row for each class. A subclass may have others, which are ordinary ones."""
        return {"weight": self.weight} | ({} if self.bias is None else {"bias": self.bias})

    def _running_state(self) -> dict[str, Tensor]:
        return {name: buffer for name in _FIRST_VALUES if (buffer := getattr(self, name)) is not None}

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Starts afresh. A class's first rows depend on `seed` alone, and not on the ranks or the device."""
        for name, value in (_FIRST_VALUES | {"bias": 0, "shard_start": self.first_class}).items():
            if (tensor := getattr(self, name)) is not None:
                tensor.fill_(value)
        if self.weight.is_meta:
            return
        deviation = self.init_std
        if deviation is None:
            deviation = max(math.sqrt(2 / (self.features + self.classes)), 0 if self.kind == "fc" else 0.01)
        with Host(self.weight.device) as host:
            native.draw_rows(host, self.weight, deviation, self.seed, self.first_class * self.weight[0].numel())
        torch.autograd.graph.increment_version(self.weight)

    def set_margin_share(self, share: float) -> None:
        """Multiplies all margins by `share` from now on, for a warm-up. A CUDA graph sees the change."""
        _require(self.kind != "fc", "'fc' has no margins")
        _require(0 <= share <= 1, f"the margins' share is {share}, but must lie in [0, 1]")
        self.margin_share.fill_(share)

    def forward(
        self, features: Tensor, labels: Tensor, *, margin: Tensor | None = None, cos_margin: Tensor | None = None
    ) -> Tensor:
        """The loss of `classify`."""
        return self.classify(features, labels, margin=margin, cos_margin=cos_margin).loss

    @torch.compiler.disable
    def classify(
        self, features: Tensor, labels: Tensor, *, margin: Tensor | None = None, cos_margin: Tensor | None = None
    ) -> Classification:
        """The loss of this rank's `features` [B, features] with `labels` [B], of which -1 is ignored.

        `margin` and `cos_margin` [B] take the place of the head's, for each sample.
        """
        self._check_features(features)
        self._check_per_sample(features, labels=labels, margin=margin, cos_margin=cos_margin)
        self._refuse_learned(scale=self.scale, margin=self.margin, cos_margin=self.cos_margin)
        self._refuse_learned(margin=margin, cos_margin=cos_margin)
        self._refuse_ddp()
        self._refuse_recomputing()
        refuse_tangents("MarginHead", [features, self.weight])
        batch = self._batch(features)
        shard = self._shard(features)
        inputs = features, self.weight, self.bias
        needs = [torch.is_grad_enabled() and tensor is not None and tensor.requires_grad for tensor in inputs]
        head_pass = native.HeadPass()
        with torch.no_grad(), Host(features.device) as host:
            joined = self._join(batch, features, labels, margin, cos_margin)
            loss, sample_losses, correct, counted = head_pass.forward(host, self, shard, joined, needs)
            if joined.draws is not None:
                self.draws += 1
        if any(needs):
            version = version_of(self.weight, self.bias)
            leaf = self._gradient.leaf_for(head_pass, version, loss) if any(needs[1:]) else None
            gain = self._ranks.size if self.ddp_averages else 1
            read = [labels, *self._row_parameters().values()]
            loss = Differentiable.apply(features, leaf, loss, head_pass, batch, gain, read)
        return Classification(loss, batch.own_rows(sample_losses), correct, counted)

    @torch.compiler.disable
    @torch.no_grad()
    def predict(self, features: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
        """The logits and the numbers of each sample's `k` best classes, both [B, k], without a margin."""
        self._check_features(features)
        _require(0 <= k <= self.classes, f"cannot take the best {k} of {self.classes} classes")
        batch = self._batch(features)
        joined = batch.gather(features.to(wide(self.weight.dtype)))
        with Host(features.device) as host:
            logits, classes = native.best_classes(host, self, self._shard(features), joined, k)
        if self._ranks.size == 1:
            return logits, classes

        def of_all_shards(best: Tensor, filler: float) -> Tensor:
            padded = nn.functional.pad(best, (0, k - best.shape[1]), value=filler)
            return batch.own_rows(self._ranks.all_gather(padded[None]).transpose(0, 1)).flatten(1)

        logits, order = of_all_shards(logits, -math.inf).sort(dim=1, descending=True, stable=True)
        return logits[:, :k], of_all_shards(classes, -1).gather(1, order[:, :k])

    def _batch(self, features: Tensor) -> Batch:
        shared = "classes", "features", "sub_centers", "seed", "scale", "sample_rate"
        self._ranks.require_agreement(features.device, **{name: getattr(self, name) for name in shared})
        return Batch(self._ranks, features, self.uneven_batches)

    def _check_features(self, features: Tensor) -> None:
        weight = self.weight
        _require(weight.dtype in _STORAGES, f"the rows are {weight.dtype}, but must be one of {_STORAGES}")
        fits = isinstance(features, Tensor) and features.shape[1:] == (self.features,)
        if not (fits and wide(features.dtype) == wide(weight.dtype) and features.device == weight.device):
            dtypes = "float64" if weight.dtype == torch.float64 else "float32 or narrower"
            raise InputError(
                f"MarginHead: beside rows of {_described(weight)}, the features must be [B, {self.features}] on that "
                f"device, in {dtypes}, but are {_described(features)}"
            )

    @staticmethod
    def _check_per_sample(features: Tensor, **tensors: Tensor | None) -> None:
        for name, tensor in tensors.items():
            if tensor is None and name != "labels":
                continue
            if not (
                isinstance(tensor, Tensor)
                and (tensor.shape, tensor.device) == (features.shape[:1], features.device)
                and tensor.is_floating_point() == (name != "labels")
            ):
                raise InputError(
                    f"MarginHead: {name} must be {'integers' if name == 'labels' else 'floats'} "
                    f"[{len(features)}] on {features.device}, but got {_described(tensor)}"
                )

    @staticmethod
    def _refuse_learned(**options: object) -> None:
        for name, value in options.items():
            if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
                raise InputError(f"MarginHead: {name} gets no gradient, and so cannot be learned. Detach it.")

    def _refuse_recomputing(self) -> None:
        moves_on = self.training and (self.sample_rate < 1 or self.kind == "adaface")
        if moves_on and torch._C._current_graph_task_id() != -1:
            raise Error(
                "MarginHead: Partial FC and AdaFace change with each call, so the backward pass cannot compute them "
                "again. Checkpoint the backbone alone."
            )

    def _refuse_ddp(self) -> None:
        wrapper = getattr(nn.parallel.DistributedDataParallel, "_active_ddp_module", None)
        if wrapper is not None and any(module is self for module in wrapper.modules()):
            raise Error(
                "MarginHead: it is inside DistributedDataParallel, which gives every rank the rows of rank 0. "
                "Wrap the backbone alone, and give the head a group."
            )

    def _join(
        self, batch: Batch, features: Tensor, labels: Tensor, margin: Tensor | None, cos_margin: Tensor | None
    ) -> _GlobalBatch:
        dtype = wide(self.weight.dtype)
        labels = batch.gather(labels.long(), filler=-1)
        margin, cos_margin = (None if own is None else batch.gather(own.to(dtype)) for own in (margin, cos_margin))
        if margin is None and self.class_margins is not None:  # a label that is no class is left for the loss to name
            margin = self.class_margins[labels.clamp(0, self.classes - 1)].to(dtype)
        draws = self.draws if self.training and self.sample_rate != 1 else None
        gather = self._ranks.all_gather if self._ranks.size > 1 else None
        return _GlobalBatch(batch.gather(features.to(dtype)), labels, margin, cos_margin, draws, gather)

    def _shard(self, features: Tensor) -> _Shard:
        if self.precision is None:
            narrow = under_autocast(features) or features.dtype != wide(features.dtype)
        else:
            narrow = self.precision == torch.bfloat16
        has_copy = self.weight.dtype == torch.float32 or (self.weight.dtype == torch.bfloat16 and self.kind != "fc")
        copy = self._compute_copy() if narrow and has_copy else None
        return _Shard(self.weight, self.bias, copy, narrow, self.first_class, self.classes)

    def _current_copy(self) -> Tensor | None:
        return self._copy if self._copied_version == version_of(self.weight) else None

    def _compute_copy(self) -> Tensor:
        """The rows as bfloat16 products read them, or 1 / the lengths of bfloat16 rows. A step keeps it up to date."""
        if self._current_copy() is None:
            stored = self.weight.dtype == torch.bfloat16
            model, dtype = (self.weight[..., :1], torch.float32) if stored else (self.weight, torch.bfloat16)
            if self._copy is None or (self._copy.shape, self._copy.device) != (model.shape, model.device):
                self._copy = model.new_empty(model.shape, dtype=dtype)
            with torch.inference_mode(), Host(self.weight.device) as host:
                if self.kind == "fc":
                    self._copy.copy_(self.weight)
                else:
                    native.write_unit_rows(host, self._copy, self.weight)
            self._copied_version = version_of(self.weight)
        return self._copy

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the rows' gradient. A parent module's `zero_grad` does not reach it."""
        self._gradient.clear()
        super().zero_grad()

    def load_shards(self, shards: Iterable[Source]) -> None:
        """Takes this rank's rows out of what any number of ranks saved.

        Each shard is a head's `state_dict()`, a checkpoint of InsightFace's `PartialFC_V2`, or a file that holds one.
        InsightFace's do not name their classes, so they must be in the order of their ranks, or have them as numbers in
        their file names.
        """
        states = [state.get("state_dict_softmax_fc", state) for state in open_states(shards)]
        for name in self._row_parameters():
            _require(all(name in state for state in states), f"a shard has no '{name}', but only {list(states[0])}")
        starts = [int(state["shard_start"]) if "shard_start" in state else None for state in states]
        for name, parameter in self._row_parameters().items():
            copy_own_rows(parameter, self.first_class, self.classes, [state[name] for state in states], starts)
        self.shard_start.fill_(self.first_class)
        for name, buffer in self._running_state().items():
            buffer.copy_(torch.as_tensor(states[0].get(name, _FIRST_VALUES[name])))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """Also takes the state of a head that has all classes, and one without our buffers, such as InsightFace's."""
        if (weight := state_dict.get(prefix + "weight")) is not None:
            start = int(state_dict.pop(prefix + "shard_start", self.first_class))
            if len(weight) == self.classes:
                for key in state_dict.keys() & {prefix + name for name in self._row_parameters()}:
                    state_dict[key] = state_dict[key][self.first_class :][: len(self.weight)]
            elif (start, len(weight)) != (self.first_class, len(self.weight)):
                raise self._other_rows("MarginHead", start, len(weight))
            state_dict[prefix + "shard_start"] = torch.tensor(self.first_class, device=weight.device)
            for name, buffer in self._running_state().items():
                state_dict.setdefault(prefix + name, weight.new_tensor(_FIRST_VALUES[name], dtype=buffer.dtype))
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _other_rows(self, subject: str, start: int, count: int) -> InputError:
        return InputError(
            f"{subject}: this rank has {len(self.weight)} of {self.classes} classes, from {self.first_class} on, but "
            f"the state has {count} from {start} on. If it is one rank's, give those of all ranks to load_shards."
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "MarginHead":
        """In a model that is cast to bfloat16, only the rows become that."""

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            stays_wide = tensor is not self.weight and converted.dtype != wide(converted.dtype)
            return tensor.to(converted.device, torch.float32) if stays_wide else converted

        self._copy = self._copied_version = None
        return super()._apply(convert, recurse)

    def extra_repr(self) -> str:
        return f"{self.kind}, {self.features} => {self.classes}, rows={len(self.weight)} from {self.first_class} on"
