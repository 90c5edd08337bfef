#!/usr/bin/env python3
"""Times the cases of `tessera bench operators` in PyTorch, and lists them by how much longer Tessera takes.

tessera bench operators > ours.jsonl && python3 torch_operators.py ours.jsonl
"""

import json
import operator
import statistics
import sys
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_baselines import Function, Step, both_passes, captured

GPU = torch.cuda.is_available()
BATCH = 64 if GPU else 4
ROWS, WIDTH, CHANNELS = 128 * BATCH, 1024, 128
Case = tuple[str, list[Tensor], Function]


def draw(*shape: int) -> Tensor:
    x = 0.1 + 0.8 * torch.rand(shape)
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def elementwise() -> Iterator[Case]:
    x, y = draw(ROWS, WIDTH), draw(ROWS, WIDTH)
    for name in "add", "subtract", "multiply", "divide", "maximum", "minimum":
        yield name, [x, y], getattr(torch, name)
    for name in "abs", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "acos", "tanh", "sigmoid", "relu":
        yield name, [x], getattr(torch, name)
    yield "add a row", [x, draw(WIDTH)], operator.add
    yield "less and where", [x, y], lambda a, b: torch.where(a < b, a, b)
    yield "clamp", [x], lambda a: a.clamp(0.3, 0.7)
    yield "pow", [x], lambda a: a.pow(1.7)
    yield "dropout", [x], partial(F.dropout, p=0.1)
    yield "gelu", [x], F.gelu


def along_axes() -> Iterator[Case]:
    x, labels = draw(ROWS, WIDTH), torch.randint(WIDTH, (ROWS,))
    yield "sum of all", [x], torch.sum
    yield "topk", [x], lambda a: a.topk(10).values
    yield "cross_entropy", [x], lambda a: F.cross_entropy(a, labels)
    yield "layer_norm", [x, draw(WIDTH), draw(WIDTH)], lambda a, w, b: F.layer_norm(a, (WIDTH,), w, b)
    functions = {name: getattr(torch, name) for name in ("sum", "mean", "cumsum", "softmax", "log_softmax")}
    for name, function in (functions | {"max": torch.amax, "normalize": F.normalize}).items():
        for axis in 0, 1:
            yield f"{name} along {axis}", [x], partial(function, dim=axis)


def moves() -> Iterator[Case]:
    x, columns, rows = draw(ROWS, WIDTH), torch.randint(WIDTH, (ROWS, 256)), torch.randint(ROWS, (ROWS,))
    yield "transpose", [x], lambda a: a.T.contiguous()
    yield "concatenate", [x, draw(ROWS, WIDTH)], lambda *parts: torch.cat(parts, 1)
    yield "gather", [x], lambda a: a.gather(1, columns)
    yield "index_select", [x], lambda a: a.index_select(0, rows)
    yield "embedding", [x], partial(F.embedding, rows)


def softmax_attention(qkv: Tensor) -> Tensor:
    q, k, v = qkv.unflatten(2, (3, 6, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def products() -> Iterator[Case]:
    yield "linear", [draw(ROWS, WIDTH), draw(WIDTH, WIDTH), draw(WIDTH)], F.linear
    yield "matmul", [draw(8 * BATCH, 128, 128), draw(8 * BATCH, 128, 128)], torch.matmul
    yield "softmax_attention", [draw(BATCH, 197, 3 * 384)], softmax_attention


def of_images() -> Iterator[Case]:
    x = draw(BATCH, CHANNELS, 28, 28)
    yield "conv2d", [x, draw(CHANNELS, CHANNELS, 3, 3)], partial(F.conv2d, padding=1)
    yield "depthwise conv2d", [x, draw(CHANNELS, 1, 3, 3)], partial(F.conv2d, padding=1, groups=CHANNELS)
    yield "batch_norm", [x, draw(CHANNELS), draw(CHANNELS)], lambda a, w, b: F.batch_norm(a, None, None, w, b, True)
    yield "prelu", [x, draw(CHANNELS)], F.prelu
    for name in "max_pool2d", "avg_pool2d":
        yield name, [x], partial(getattr(F, name), kernel_size=3, stride=2, padding=1)
    yield "global_avg_pool2d", [x], lambda a: a.mean((2, 3))
    yield "gem_pool2d", [x], lambda a: a.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)


def milliseconds(step: Step) -> float:
    """On a GPU it is replayed as a graph, as Tessera's is."""
    if not GPU:
        return 1e3 * statistics.median(timeit.repeat(step, number=1, repeat=7))
    replay, events = captured(step), [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for event in events:
        replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in zip(events, events[1:]))


def main() -> None:
    lines = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    ours = {line["case"]: line["ms"] for line in lines if "case" in line}
    torch.set_default_device("cuda" if GPU else "cpu")
    torch.backends.cudnn.allow_tf32 = False
    theirs = {}
    for dtype in "bfloat16", "float32", "float64":
        torch.set_default_dtype(getattr(torch, dtype))
        for family in elementwise, along_axes, moves, products, of_images:
            for name, inputs, function in family():
                step = both_passes(function, [x.detach().requires_grad_() for x in inputs])
                theirs[f"operator {name} {dtype}"] = milliseconds(step)
    print("Tessera, ms  PyTorch, ms   Ratio")
    for case in sorted(ours, key=lambda case: theirs[case] / ours[case]):
        print(f"{ours[case]:11.3f} {theirs[case]:12.3f} {ours[case] / theirs[case]:7.2f}  {case}")


if __name__ == "__main__":
    main()
