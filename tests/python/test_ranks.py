"""The head over several processes: Gloo on the CPU, and NCCL with all ranks on one GPU."""

import datetime
import multiprocessing
import os

import pytest
import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from plain_head import BATCH, CLASSES, FEATURES, HEADS, OPTIMIZERS, PlainHead, assert_near, batches, make_head, train
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.filterwarnings("ignore:MarginHead has no group")


def join(rank, size, device, folder, work):
    # NCCL takes ranks of different host names for different machines, and so lets them share a card.
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_HOSTID=f"rank-{rank}")
    torch.set_num_threads(1)
    backend, timeout = "nccl" if device == "cuda" else "gloo", datetime.timedelta(seconds=120)
    dist.init_process_group(backend, f"file://{folder}/store-{size}", timeout, size, rank)
    work(device, folder)
    dist.destroy_process_group()


def on_ranks(size, device, folder, work):
    multiprocessing.set_forkserver_preload(["pytest", "tessera.torch"])  # so that only the first job imports them
    torch.multiprocessing.start_processes(join, (size, device, folder, work), size, start_method="forkserver")


def own_samples():
    share = BATCH // dist.get_world_size()
    return slice(dist.get_rank() * share, (dist.get_rank() + 1) * share)


def own_classes(head, whole):
    return [tensor[head.first_class :][: len(head.weight)] for tensor in whole.parameters()]


def match_one_process(device, _folder):
    group, rows = dist.group.WORLD, own_samples()
    for name, options in [*HEADS.items(), ("partial fc", {"sample_rate": 0.3})]:
        for ours, theirs, settings in OPTIMIZERS["sgd"], OPTIMIZERS["adamw"]:
            head, whole = make_head(device, group=group, ddp_averages=False, **options), make_head(device, **options)
            if name == "partial fc":  # whose draws plain PyTorch does not have
                whole_optimizer = ours(whole, **settings)
            else:
                whole = PlainHead(whole)
                whole_optimizer = theirs(whole.parameters(), **settings)
            losses, gradients = train(whole, whole_optimizer, batches(5, device))
            assert_near(train(head, ours(head, **settings), batches(5, device), rows), (losses, gradients[:, rows]))
            assert_near(list(head.parameters()), own_classes(head, whole))

    # Rank 0 has no samples, and the last has the most.
    edges = [0, 0, 5, BATCH] if dist.get_world_size() == 3 else [0, 5, BATCH]
    rows = slice(*edges[dist.get_rank() :][:2])
    head, whole = make_head(device, group=group, ddp_averages=False, uneven_batches=True), make_head(device)
    losses, gradients = train(whole, tt.SGD(whole), batches(2, device))
    assert_near(train(head, tt.SGD(head), batches(2, device), rows), (losses, gradients[:, rows]))
    ((x, labels),) = batches(1, device)
    assert_near(head.classify(x[rows], labels[rows]).sample_losses, whole.classify(x, labels).sample_losses[rows])
    assert_near(head.predict(x[rows], CLASSES - 1), tuple(best[rows] for best in whole.predict(x, CLASSES - 1)))

    with pytest.raises(tessera.InputError, match="seed must be the same on every rank, but is 0, 1"):
        make_head(device, group=group, uneven_batches=True, seed=dist.get_rank())(x[rows], labels[rows])
    with pytest.raises(tessera.InputError, match="scale must be the same on every rank, but is 8, 9"):
        make_head(device, group=group, uneven_batches=True, scale=8 + dist.get_rank()).predict(x[rows])


def under_ddp(device, _folder):
    def backbone():
        torch.manual_seed(0)
        return torch.nn.Linear(FEATURES, FEATURES).to(device, torch.float64)

    alone, shared, rows = backbone(), DistributedDataParallel(backbone()), own_samples()
    head, plain = make_head(device, group=dist.group.WORLD), PlainHead(make_head(device))
    optimizer = tt.SGD(head, lr=1)
    (x, labels), (next_x, next_labels) = batches(2, device)
    (plain(alone(x), labels) + plain(alone(next_x), next_labels)).backward()
    with shared.no_sync():
        head(shared(x[rows]), labels[rows]).backward()
    head(shared(next_x[rows]), next_labels[rows]).backward()
    optimizer.step()
    assert_near([p.grad for p in shared.parameters()], [p.grad for p in alone.parameters()])
    assert_near(head.weight, (plain.weight - plain.weight.grad)[head.first_class :][: len(head.weight)])

    with pytest.warns(UserWarning, match="has no group"):
        wrapped = DistributedDataParallel(make_head(device))
    with pytest.raises(tessera.Error, match="Wrap the backbone alone"):
        wrapped(x, labels)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("work", [match_one_process, under_ddp])
def test_ranks_compute_what_one_process_does(device, size, work, tmp_path):
    assert CLASSES % size != 0
    on_ranks(size, device, tmp_path, work)


def learner(device, group=None):
    head = make_head(device, kind="fc", sample_rate=0.5, group=group)
    return head, tt.AdamW(head, lr=0.01)


def save_two_steps(device, folder):
    head, optimizer = learner(device, dist.group.WORLD)
    train(head, optimizer, batches(2, device), own_samples())
    torch.save(head.state_dict(), folder / f"head-{dist.get_rank()}.pt")
    torch.save(optimizer.state_dict(), folder / f"optimizer-{dist.get_rank()}.pt")


def resume(device, folder):
    data, rows = list(batches(4, device)), own_samples() if dist.is_initialized() else slice(None)
    whole, whole_optimizer = learner(device)
    train(whole, whole_optimizer, data[:2])
    from_shards, from_whole = learner(device, dist.group.WORLD), learner(device, dist.group.WORLD)
    for name, of_shards, of_whole, model in zip(
        ["head", "optimizer"], from_shards, from_whole, [whole, whole_optimizer]
    ):
        with pytest.raises(tessera.InputError, match="give those of all ranks to load_shards"):
            of_shards.load_state_dict(torch.load(folder / f"{name}-0.pt"))
        of_shards.load_shards([torch.load(folder / f"{name}-{rank}.pt") for rank in (2, 0, 1)])
        torch.save(model.state_dict(), path := folder / f"whole-{os.getpid()}.pt")
        of_whole.load_state_dict(torch.load(path))

    losses, _ = train(whole, whole_optimizer, data[2:])
    for head, optimizer in from_shards, from_whole:
        assert_near(train(head, optimizer, data[2:], rows)[0], losses)
        assert_near(list(head.parameters()), own_classes(head, whole))


def test_a_state_loads_at_another_world_size(device, tmp_path):
    on_ranks(3, device, tmp_path, save_two_steps)
    on_ranks(2, device, tmp_path, resume)
    resume(device, tmp_path)
