"""The package as a guest in someone's process: its libraries, threads, memory and exit."""

import ctypes
import gc
import multiprocessing
import re
import runpy
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import tessera
import tessera.torch as tt
import torch
from plain_head import batches, make_head, train

EXAMPLE = Path(__file__).parents[2] / "tools" / "examples" / "timm_head.py"

LEAVES_EVERYTHING_ALIVE = """
import sys
import tessera
assert "torch" not in sys.modules and "PIL" not in sys.modules

import torch
import tessera.torch as tt
x = torch.randn(4, 8, device=sys.argv[1], requires_grad=True)
head = tt.MarginHead(10, 8, device=x.device)
optimizer = tt.SGD(head)
head(x, torch.arange(4, device=x.device)).backward()
head.cycle = head, head(x, torch.arange(4, device=x.device)), tt.log_sigmoid(x)
torch.kept_to_the_end = tt.log_sigmoid(x)
print(open("/proc/self/maps").read())
"""


def test_it_shares_pytorchs_libraries_and_exits_quietly(device):
    done = subprocess.run([sys.executable, "-c", LEAVES_EVERYTHING_ALIVE, device], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    loaded = re.findall(r"(\S+)/(lib(?:cudart|cublasLt|cudnn|nccl)\.so\.\d+)", done.stdout)
    of_pip = {library.name for library in Path(torch.__file__).parents[1].glob("nvidia/*/lib/*")}
    if of_pip:
        assert loaded and all("/nvidia/" in folder for folder, name in loaded if name in of_pip)


def test_it_brings_its_types_and_its_command():
    assert (files("tessera") / "py.typed").is_file() and "def cuda_available" in (
        files("tessera") / "_native.pyi"
    ).read_text()
    printed = subprocess.check_output([Path(sys.executable).with_name("tessera"), "--version"], text=True)
    assert printed.splitlines()[0].split() == ["tessera", tessera.__version__]


def test_thread_settings_stay_the_hosts():
    blas = ctypes.CDLL(tessera._native.__file__)  # which finds the OpenBLAS that it links
    blas.openblas_set_num_threads(3)
    before = torch.get_num_threads()
    head = make_head()
    train(head, tt.SGD(head), batches(1))
    assert (blas.openblas_get_num_threads(), torch.get_num_threads()) == (3, before)


def last_sum(x):
    return tt.discounted_cumsum_left(x, 1.0)[-1, -1].item()


def test_a_forked_worker_computes():
    x = torch.ones(512, 4096)
    assert last_sum(x) == 4096
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(last_sum(x) != 4096))
    child.start()
    child.join(60)
    assert child.exitcode == 0


class HeapInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def memory_in_use():
    """Bytes that malloc has handed out, Python's own blocks, and bytes on the GPU."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapInfo
    counts = mallinfo().counts
    return counts[4] + counts[7], sys.getallocatedblocks(), torch.cuda.memory_allocated()


def test_memory_is_flat_over_10000_calls(device):
    head, data = make_head(device), list(batches(1, device))
    optimizer = tt.SGD(head, momentum=0.9)
    x = torch.randn(4, 4, device=device, requires_grad=True)

    def call(times):
        for _ in range(times):
            train(head, optimizer, data)
            tt.geometric_attention_activation(x).backward(x.detach())
            tt.log_sigmoid(x)  # whose tape is never played
        return memory_in_use()

    before, after = call(200), call(10_000)
    # The least that one call could leak is a block of 32 bytes.
    assert after[0] - before[0] < 10_000 * 16 and after[1] - before[1] < 5_000 and after[2] == before[2]


EXAMPLE_OPTIONS = "--model test_resnet --classes 11 --batch 32 --steps 30".split()


def test_the_example_learns_alone(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *EXAMPLE_OPTIONS])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_the_example_learns_under_torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = (
        Path(sys.executable).with_name("torchrun"),
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    assert float(subprocess.check_output([*torchrun, EXAMPLE, *EXAMPLE_OPTIONS], text=True).split()[-1]) > 0.9
