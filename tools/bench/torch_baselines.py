#!/usr/bin/env python3
"""The PyTorch side of `tessera bench`.

    python3 torch_baselines.py ceilings head step scan attention encoding router search cpu cpu_scan cpu_search

Prints one JSON line per case: median milliseconds from CUDA events, and peak GiB allocated.
Modes: `eager`; `compile` (torch.compile); `graph` (torch.compile, then the whole step replayed as
one CUDA graph). Tessera is compared with the fastest mode.
"""

import gc
import json
import math
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

torch.backends.cudnn.benchmark = True
torch._dynamo.config.recompile_limit = 64

Step = Callable[[], object]
Function = Callable[..., Tensor]


def bf16() -> torch.autocast:
    return torch.autocast("cuda", dtype=torch.bfloat16, cache_enabled=False, enabled=torch.cuda.is_available())


def captured(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def report(case: str, mode: str, step: Step, repeats: int = 15, inner: int = 1, warm_ups: int = 3) -> bool:
    """Says whether the work fitted in memory. `inner` calls share a pair of events, for work shorter than those."""
    try:

        def burst() -> None:
            for _ in range(inner):
                step()

        run = captured(burst) if mode.endswith("graph") else burst
        for _ in range(warm_ups):
            run()
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
        events[0].record()
        for event in events[1:]:
            run()
            event.record()
        torch.cuda.synchronize()
        ms = statistics.median(a.elapsed_time(b) for a, b in zip(events, events[1:])) / inner
        row: dict[str, object] = {"ms": round(ms, 4)}
        if not mode.endswith("graph"):  # a graph's pool hides its peak
            row["gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
    except torch.OutOfMemoryError:
        row = {"error": "out of memory"}
    print(json.dumps({"case": case, "mode": mode, **row}), flush=True)
    torch.cuda.empty_cache()
    return "ms" in row


def modes(function: Function, names: Sequence[str] = ("eager", "compile", "graph")) -> list[tuple[str, Function]]:
    compiled = torch.compile(function, dynamic=False)
    return [(name, function if name == "eager" else compiled) for name in names]


def ceilings() -> None:
    source = torch.randn(2**29)
    target = torch.empty_like(source)
    report("copy 2 GiB", "eager", lambda: target.copy_(source))
    a, b = (torch.randn(8192, 8192, dtype=torch.bfloat16) for _ in range(2))
    report("bf16 matmul 8192", "eager", lambda: a @ b)
    x, w = torch.randn(1024, 512, dtype=torch.bfloat16), torch.randn(250_000, 512, dtype=torch.bfloat16)
    g = torch.randn(1024, 250_000, dtype=torch.bfloat16)
    report("bf16 head matmuls B=1024 C=250000", "eager", lambda: (x @ w.T, g @ w, g.T @ x))


def arcface_loss(x: Tensor, weight: Tensor, label: Tensor, margin: float = 0.5, scale: float = 64.0) -> Tensor:
    x, weight = F.normalize(x.float()), F.normalize(weight)
    with bf16():
        cosine = F.linear(x, weight)
    target = torch.cos(torch.acos((x * weight[label]).sum(1).clamp(-1 + 1e-6, 1 - 1e-6)) + margin)
    is_target = torch.arange(weight.shape[0], device=x.device) == label[:, None]
    logits = scale * torch.where(is_target, target[:, None], cosine.float())
    return (torch.logsumexp(logits, 1) - scale * target).mean()


def sgd(parameters: Iterable[Tensor]) -> torch.optim.SGD:
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=5e-4, fused=True)


def head() -> None:
    """ArcFace head alone: loss, both gradients and the SGD update of fp32 class centres."""
    for batch, classes in [(1024, 250_000), (1024, 2_000_000), (128, 2_000_000)]:
        x = torch.randn(batch, 512, requires_grad=True)
        weight = nn.Parameter(0.01 * torch.randn(classes, 512))
        label = torch.randint(classes, (batch,))
        optimizer = sgd([weight])
        for mode, loss in modes(arcface_loss, ("eager", "compile")):

            def step() -> None:
                loss(x, weight, label).backward()
                optimizer.step()
                weight.grad = x.grad = None

            report(f"head B={batch} C={classes}", mode, step, repeats=7)


class IBlock(nn.Module):
    def __init__(self, narrow: int, wide: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.BatchNorm2d(narrow),
            nn.Conv2d(narrow, wide, 3, 1, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.PReLU(wide),
            nn.Conv2d(wide, wide, 3, stride, 1, bias=False),
            nn.BatchNorm2d(wide),
        )
        self.skip = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(nn.Conv2d(narrow, wide, 1, stride, bias=False), nn.BatchNorm2d(wide))
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.skip(x)


def iresnet(widths: Sequence[int], depths: Sequence[int], channels: int, side: int, dim: int) -> nn.Module:
    narrow = widths[0]
    layers = [nn.Conv2d(channels, narrow, 3, 1, 1, bias=False), nn.BatchNorm2d(narrow), nn.PReLU(narrow)]
    for wide, depth in zip(widths, depths):
        layers += [IBlock(narrow, wide, 2)] + [IBlock(wide, wide, 1) for _ in range(depth - 1)]
        narrow, side = wide, (side + 1) // 2
    tail = [nn.BatchNorm2d(narrow), nn.Flatten(), nn.Linear(narrow * side * side, dim), nn.BatchNorm1d(dim)]
    return nn.Sequential(*layers, *tail).to(memory_format=torch.channels_last)


def step() -> None:
    """Whole training step: iResNet-50 on 112x112 in bf16, ArcFace, gradient clipping, SGD."""
    net = iresnet((64, 128, 256, 512), (3, 4, 14, 3), channels=3, side=112, dim=512)
    images = torch.randn(128, 3, 112, 112).to(memory_format=torch.channels_last)

    def embed(images: Tensor) -> Tensor:
        with bf16():
            return net(images)

    embedders, losses = modes(embed, ("compile", "graph")), modes(arcface_loss, ("compile", "graph"))

    def with_classes(classes: int) -> None:
        label = torch.randint(classes, (128,))
        weight = nn.Parameter(torch.randn(classes, 512).mul_(0.01))
        optimizer = sgd([*net.parameters(), weight])
        for (mode, backbone), (_, loss) in zip(embedders, losses):

            def train() -> None:
                loss(backbone(images), weight, label).backward()
                nn.utils.clip_grad_norm_(net.parameters(), 5)
                optimizer.step()
                optimizer.zero_grad()

            if not report(f"step iresnet50 B=128 C={classes}", mode, train):
                return

    for classes in (10_000, 93_431, 500_000, 2_000_000, 4_000_000, 8_000_000, 14_000_000):
        with_classes(classes)
        gc.collect()
        torch.cuda.empty_cache()


def scan() -> None:
    """PyTorch has no discounted cumsum: a copy of the same bytes is the limit, and the plain cumsum a yardstick."""
    for shape in [(10, 100_000), (8192, 8192), (262_144, 256), (1, 2**26)]:
        x = torch.randn(shape)
        y = torch.empty_like(x)
        report(f"scan {shape} copy", "graph", lambda: y.copy_(x), inner=20)
        report(f"scan {shape} plain cumsum", "graph", lambda: torch.cumsum(x, 1, out=y), inner=3)


def both_passes(function: Function, inputs: Sequence[Tensor]) -> Step:
    seed: list[Tensor] = []

    def run() -> None:
        out = function(*inputs)
        if not seed:
            seed.append(torch.randn_like(out))
        torch.autograd.grad(out, inputs, seed[0])

    return run


def geometric_weights(logits: Tensor, normalize: bool = True) -> Tensor:
    n = logits.shape[-1]
    query, key = torch.arange(n, device=logits.device)[:, None], torch.arange(n, device=logits.device)
    distance = (key - query).abs()
    last = (query + distance - (key > query).long()).clamp(max=n - 1).expand_as(logits)
    before = (query - distance).expand_as(logits)
    total = F.logsigmoid(-logits).cumsum(-1)
    closer = total.gather(-1, last) - total.gather(-1, before.clamp(min=0)) * (before >= 0)
    weights = (closer * (distance > 0) + F.logsigmoid(logits)).exp()
    return F.normalize(weights, 1, -1) if normalize else weights


def geometric_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    logits = (q @ k.transpose(-1, -2)).float() / math.sqrt(q.shape[-1])
    own = torch.eye(q.shape[-2], dtype=torch.bool, device=q.device)
    return geometric_weights(logits.masked_fill(own, -math.inf)).to(v.dtype) @ v


def attention() -> None:
    """Forward and backward, in a time that does not depend on the logits. Flash attention is a yardstick."""
    logits = torch.randn(256, 512, 512, requires_grad=True)
    for mode, function in modes(geometric_weights, ("eager", "compile")):
        report("activation 256x512x512 fp32", mode, both_passes(function, [logits]))
    for batch, length, dtype in [(32, 512, torch.bfloat16), (2, 4096, torch.bfloat16), (4, 1500, torch.float32)]:
        qkv = [torch.randn(batch, 8, length, 64, dtype=dtype, requires_grad=True) for _ in range(3)]
        case = f"attention B={batch} H=8 N={length} d=64" + (" fp32" if dtype == torch.float32 else "")
        for mode, function in modes(geometric_attention, ("eager", "compile")):
            report(case, mode, both_passes(function, qkv))
        report(case + " softmax flash", "graph", both_passes(F.scaled_dot_product_attention, qkv))


def encode(x: Tensor, codewords: Tensor, smoothing: Tensor) -> Tensor:
    with bf16():
        cross = x @ codewords.T
        distance = x.float().square().sum(-1, keepdim=True) - 2 * cross + codewords.square().sum(-1)
        assignment = torch.softmax(smoothing * distance, -1)
        return assignment.transpose(1, 2) @ x - assignment.sum(1)[..., None] * codewords


def encoding() -> None:
    """Forward and backward of the Encoding layer, written as matrix products; x is bf16."""
    for batch, length, depth, codes in [(64, 121, 128, 32), (16, 3600, 512, 32)]:
        x = torch.randn(batch, length, depth, dtype=torch.bfloat16)
        inputs = [t.requires_grad_() for t in (x, 0.01 * torch.randn(codes, depth), -torch.rand(codes))]
        for mode, function in modes(encode):
            report(f"encoding B={batch} N={length} D={depth} K={codes}", mode, both_passes(function, inputs), inner=5)


class RouterLayer(nn.Module):
    def __init__(self, width: int = 256, hidden: int = 512, dropout: float = 0.5) -> None:
        super().__init__()
        self.qkv, self.direction = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, 2)
        self.merge, self.norm, self.drop = nn.Linear(width, width), nn.LayerNorm(width), nn.Dropout(dropout)
        self.update = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), self.drop, nn.Linear(hidden, width), nn.LayerNorm(width)
        )
        self.gate = nn.Sequential(nn.Linear(width, width), nn.ReLU(), self.drop, nn.Linear(width, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        with bf16():
            q, k, v = self.qkv(x).chunk(3, -1)
            back, front = self.direction(x).float().split(1, -1)
            place = torch.arange(x.shape[1], device=x.device)
            logits = (q @ k.transpose(1, 2)).float() / 16 + torch.where(place > place[:, None], front, back)
            weights = geometric_weights(logits.masked_fill(place == place[:, None], -math.inf))
            mixed = self.norm(x + self.drop(self.merge(weights @ v)))
            return torch.lerp(x, self.update(mixed).float(), self.gate(mixed).float())


def router() -> None:
    """Neural Data Router step at its table-lookup size: one layer applied 14 times, 512 x 8 tokens, AdamW."""
    table, layer, out = nn.Embedding(20, 256), RouterLayer(), nn.Linear(256, 8)
    parameters = [*table.parameters(), *layer.parameters(), *out.parameters()]
    optimizer = torch.optim.AdamW(parameters, 1.5e-4, fused=True, capturable=True)
    tokens, label = torch.randint(20, (512, 8)), torch.randint(8, (512,))
    for mode, block in modes(layer):

        def train() -> None:
            x = table(tokens)
            for _ in range(14):
                x = block(x)
            F.cross_entropy(out(x[:, -1]), label).backward()
            nn.utils.clip_grad_norm_(parameters, 5)
            optimizer.step()
            optimizer.zero_grad()

        report("router step", mode, train)


def search() -> None:
    """The best classes by an eager product and `topk`, and each embedding's nearest other one in float32."""
    rows = F.normalize(torch.randn(2_000_000, 512)).bfloat16()
    features = torch.randn(1024, 512).bfloat16()
    for k in (1, 5, 100):
        report(f"predict B=1024 C=2000000 k={k}", "eager", lambda: (F.normalize(features) @ rows.T).topk(k))
    embeddings = F.normalize(torch.randn(500_000, 512))

    def nearest() -> None:
        for queries in embeddings.split(4096):
            (queries @ embeddings.T).topk(2)

    report("retrieval recall@1 N=500000 D=512 classes of 10", "eager", nearest, repeats=1, warm_ups=1)


def cpu_search() -> None:
    queries, gallery = torch.randn(1024, 128, device="cpu"), torch.randn(100_000, 128, device="cpu")
    for k in (5, 500):
        report_cpu(
            f"cpu search Q=1024 N=100000 D=128 k={k}", lambda: (F.normalize(queries) @ F.normalize(gallery).T).topk(k)
        )


def report_cpu(case: str, run: Step) -> None:
    ms = round(1e3 * statistics.median(timeit.repeat(run, number=1, repeat=15)), 4)
    print(json.dumps({"case": case, "mode": "eager", "ms": ms}), flush=True)


def cpu_scan() -> None:
    """The same two on the CPU."""
    for shape in [(8192, 8192), (1, 2**26)]:
        x = torch.randn(shape, device="cpu")
        y = torch.empty_like(x)
        cases: dict[str, Step] = {"copy": lambda: y.copy_(x), "plain cumsum": lambda: torch.cumsum(x, 1, out=y)}
        for name, run in cases.items():
            report_cpu(f"cpu scan {shape} {name}", run)


def cpu() -> None:
    """A training step of the Fashion-MNIST recipe, in float32 on the CPU."""
    with torch.device("cpu"):
        net = iresnet((16, 32, 64), (1, 1, 1), channels=1, side=28, dim=64)
        images, label = torch.randn(128, 1, 28, 28), torch.randint(10, (128,))
        weight = nn.Parameter(0.1 * torch.randn(10, 64))
        optimizer = sgd([*net.parameters(), weight])
        seconds = []
        for _ in range(106):
            start = time.perf_counter()
            arcface_loss(net(images), weight, label, 0.3, 16.0).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 5)
            optimizer.step()
            optimizer.zero_grad()
            seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[5:])
    row = {"ms": round(1e3 * median, 4), "images_per_s": round(128 / median)}
    print(json.dumps({"case": "cpu fashion B=128", "mode": "eager", **row}), flush=True)


if __name__ == "__main__":
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    if gpu:
        torch.set_default_device("cuda")
    workloads: dict[str, Step] = {"ceilings": ceilings, "head": head, "step": step, "scan": scan}
    workloads |= {"attention": attention, "encoding": encoding, "router": router, "cpu": cpu, "cpu_scan": cpu_scan}
    workloads |= {"search": search, "cpu_search": cpu_search}
    print(json.dumps({"gpu": gpu, "cpu_threads": torch.get_num_threads(), "torch": torch.__version__}), flush=True)
    for name in sys.argv[1:] or (workloads if gpu else ["cpu", "cpu_scan", "cpu_search"]):
        workloads[name]()
