#!/usr/bin/env python3
"""Runs Tessera's GPU benchmarks and PyTorch's, and rewrites the table and the plot of docs/performance.md.

python3 compare.py measure results.jsonl    # needs a GPU and PyTorch
python3 compare.py write results.jsonl      # needs Matplotlib
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from head_cases import HEAD_CASES, HeadCase
from step_cases import NETWORKS, STEP_CASES, Network

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
SHARED = ["head", "step", "attention", "encoding", "router", "search"]
STEP = "step iresnet50 B=128 C="
Line = dict[str, Any]


def measure(tessera: Path, path: Path) -> None:
    with path.open("w") as file:
        for program in [str(tessera), "bench", "scan"], [sys.executable, str(HERE / "torch_baselines.py")]:
            subprocess.run([*program, "ceilings", *SHARED], check=True, stdout=file)
        for words in [*(case.words() for case in HEAD_CASES), *(case.words() for case in STEP_CASES)]:
            subprocess.run([str(tessera), "bench", *words], check=True, stdout=file)
        for script in "torch_head.py", "torch_steps.py":
            subprocess.run([sys.executable, str(HERE / script)], check=True, stdout=file)


class Results:
    def __init__(self, text: str) -> None:
        self.lines: list[Line] = [json.loads(line) for line in text.splitlines()]
        self.bytes_per_ms = 2**32 / min(self.values("copy 2 GiB", "ms", True) + self.values("copy 2 GiB", "ms", False))
        self.flops_per_ms = 2 * 8192**3 / min(self.values("bf16 matmul 8192", "ms", True))

    def values(self, case: str, key: str, ours: bool) -> list[float]:
        found = (line for line in self.lines if line.get("case") == case and key in line)
        return [line[key] for line in found if (line["mode"] == "tessera") == ours]

    def best(self, case: str, key: str, ours: bool) -> float | None:
        return min(self.values(case, key, ours), default=None)

    def limit(self, flops: float = 0, moved: float = 0) -> float:
        """The milliseconds of the work's matrix products at the card's best rate, or of its bytes if that is more."""
        return max(flops / self.flops_per_ms, moved / self.bytes_per_ms)


@dataclass
class Row:
    title: str
    case: str
    limit: float | None
    peer: str | None = None  # PyTorch's case, if it is another


def head_limit(results: Results, case: HeadCase) -> float:
    # The two passes cannot overlap. The first reads the rows in bfloat16, and the second updates them.
    weights = case.features * case.classes * case.sub_centers
    product = 2 * case.batch * weights
    return results.limit(2 * product, 2 * weights) + results.limit(product, case.update_bytes * weights)


def head_rows(results: Results) -> Iterator[Row]:
    for case in HEAD_CASES:
        in_float32 = f"head B={case.batch} C={case.classes}" if case.storage == "bfloat16" else None
        yield Row(case.title, case.name, head_limit(results, case), in_float32)
    for batch, classes in [(1024, 250_000), (1024, 2_000_000), (128, 2_000_000)]:
        limit = head_limit(results, HeadCase("", batch, classes))
        yield Row(f"Batch {batch}, {classes:,} classes", f"head B={batch} C={classes}", limit)
    limit = head_limit(results, HeadCase("", classes=200_000))
    yield Row("2,000,000 classes at `sample_rate` 0.1", "head B=1024 C=2000000 sample_rate=0.1", limit)


def step_rows(results: Results) -> Iterator[Row]:
    def row(network: Network, batch: int, classes: int, case: str) -> Row:
        head = HeadCase("", batch, classes, optimizer=network.optimizer)
        limit = results.limit(flops=3 * batch * 2 * network.multiply_adds) + head_limit(results, head)
        return Row(f"{network.title}, {batch} images of {network.size}², {classes:,} classes", case, limit)

    first, large = (row(NETWORKS["iresnet50"], 128, classes, f"{STEP}{classes}") for classes in (93_431, 2_000_000))
    yield first
    yield Row("The same with `deterministic: false`", f"unordered {first.case}", first.limit, first.case)
    yield large
    for case in STEP_CASES:
        yield row(case.network, case.batch, case.network.classes, case.name)
    yield Row("The router", "router step", results.limit(flops=6 * 512 * 8 * 14 * 10 * 256**2))


def search_rows(results: Results) -> Iterator[Row]:
    for k in (1, 5, 100):
        limit = results.limit(flops=2 * 1024 * 2_000_000 * 512)
        yield Row(f"The best {k} of 2,000,000 classes, batch 1024", f"predict B=1024 C=2000000 k={k}", limit)
    # mAP is held against the search for the nearest too, since a sort of every row would flatter it.
    cases = {metric: f"retrieval {metric} N=500000 D=512 classes of 10" for metric in ("recall@1", "mAP")}
    for metric, case in cases.items():
        limit = results.limit(flops=2 * 500_000**2 * 512)
        yield Row(f"Retrieval within 500,000 embeddings, {metric}", case, limit, cases["recall@1"])


def operator_rows(results: Results) -> Iterator[Row]:
    for variant, note in [("", ""), (" no early stop", ", no early stop")]:
        # With an early stop little is read, and little multiplied.
        moved = (5 if variant else 2) * 4 * 256 * 512 * 512
        case = "activation 256x512x512 fp32"
        yield Row(f"Geometric activation, 256 × 512 × 512{note}", case + variant, results.limit(moved=moved), case)
        for batch, length, wide in [(32, 512, False), (2, 4096, False), (4, 1500, True)]:
            values = batch * 8 * length * 64
            limit = results.limit(12 * values * length if variant else 0, 11 * 2 * values)
            case = f"attention B={batch} H=8 N={length} d=64" + (" fp32" if wide else "")
            title = f"Geometric attention{' in float32' if wide else ''}, batch {batch}, {length:,} tokens{note}"
            yield Row(title, case + variant, None if wide else limit, case)
    for batch, length, depth in [(64, 121, 128), (16, 3600, 512)]:
        case = f"encoding B={batch} N={length} D={depth} K=32"
        limit = results.limit(moved=3 * 2 * batch * length * depth)
        yield Row(f"Encoding, batch {batch}, {length:,} descriptors of {depth}", case, limit)
    for count, length in [(10, 100_000), (8192, 8192), (262_144, 256), (1, 2**26)]:
        case = f"scan ({count}, {length})"
        yield Row(f"Discounted sum, {count:,} × {length:,}", f"{case} right", results.best(f"{case} copy", "ms", True))
    case = "scan (2048, 32768)"
    copy = results.best(f"{case} copy", "ms", True)
    yield Row("Discounted sum along axis 0 of 2,048 × 32,768", f"{case} axis 0", copy)
    yield Row("The same with `done`, and a γ for each column", f"{case} axis 0 done gammas", copy)


SECTIONS = {"Head": head_rows, "Whole step": step_rows, "Search": search_rows, "Operator": operator_rows}


def table(results: Results) -> str:
    def duration(ms: float) -> str:
        if ms >= 999.5:
            return f"{ms / 1e3:#.3g} s"
        return f"{ms:#.3g} ms" if ms >= 0.9995 else f"{1e3 * ms:.{1 if ms < 0.1 else 0}f} µs"

    versions = next(line for line in results.lines if "torch" in line)
    text = f"One {versions['gpu']}, with PyTorch {versions['torch']}. It copied {results.bytes_per_ms / 1e9:.2f} TB/s, "
    text += f"reads and writes together,\nand multiplied bfloat16 at {results.flops_per_ms / 1e9:.0f} TFLOP/s.\n"
    for section, rows in SECTIONS.items():
        text += f"\n| {section} | Tessera | PyTorch | Ratio | Share of the limit |\n|---|---|---|---|---|\n"
        for row in rows(results):
            ours = results.best(row.case, "ms", True)
            if ours is None:
                raise SystemExit(f"there is no time for '{row.case}'")
            theirs = results.best(row.peer or row.case, "ms", False)
            peer = f"{duration(theirs)} | {theirs / ours:#.3g}×" if theirs else "|"
            share = f" {row.limit / ours:.0%} " if row.limit else " "
            text += f"| {row.title} | {duration(ours)} | {peer} |{share}|\n"
    return text


def plot(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    cases = {line.get("case", "") for line in results.lines}
    counts = sorted(int(case.removeprefix(STEP)) for case in cases if case.startswith(STEP))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tessera", "font.size": 10})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for panel, key, title in zip(panels, ("ms", "gib"), ("Step time, ms", "Memory, GiB")):
        for name, ours, colour in [("PyTorch, compiled", False, "#c9602b"), ("Tessera", True, "#2a62b8")]:
            points = [(count, value) for count in counts if (value := results.best(f"{STEP}{count}", key, ours))]
            panel.plot(*zip(*points), "o-", color=colour, label=name, markersize=4)
            offset = (5, -3) if ours else (-26, -3)
            panel.annotate(f"{points[-1][1]:.0f}", points[-1], offset, textcoords="offset points", color=colour)
        panel.set(title=title, xlabel="Classes", xscale="log", ylim=(0, None))
        panel.set_xticks([1e4, 1e5, 1e6, 1e7], ["10,000", "100,000", "1 million", "10 million"])
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    panels[0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["measure", "write"])
    parser.add_argument("results", type=Path)
    parser.add_argument("--tessera", type=Path, default=Path("build/bin/tessera"))
    arguments = parser.parse_args()
    if arguments.action == "measure":
        return measure(arguments.tessera, arguments.results)

    results = Results(arguments.results.read_text())
    page = DOCS / "performance.md"
    between = re.compile(r"(?<=<!-- compare.py -->\n).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: table(results) + "\n", page.read_text()))
    plot(results, DOCS / "images" / "classes.svg")


if __name__ == "__main__":
    main()
