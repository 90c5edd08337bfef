"""What only a GPU can show: streams, the allocator, graphs, and the kernels for Hopper."""

import tessera.torch as tt
import torch
from plain_head import PlainHead, assert_near, train

CLASSES, FEATURES = 5000, 512


def learner():
    head = tt.MarginHead(CLASSES, FEATURES, scale=16, device="cuda")
    return head, tt.SGD(head, lr=0.01, momentum=0.9)


def batch():
    return torch.randn(64, FEATURES, device="cuda").bfloat16(), torch.randint(CLASSES, (64,), device="cuda")


def test_work_queues_on_the_current_stream_without_waiting(gpu):
    head, optimizer = learner()
    data, x = [batch()], torch.zeros(4, 1000, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for delay in 1, 2_000_000_000:  # the first round loads the kernels, which waits
            stream.synchronize()
            torch.cuda._sleep(delay)
            sums = tt.discounted_cumsum_left(x.add_(1), 1.0)
            train(head, optimizer, data)
        assert not stream.query()
        assert sums[0, -1].item() == 2000


def test_memory_is_pytorchs(gpu):
    x = torch.zeros(1024, 1024, device=gpu)
    before = torch.cuda.memory_allocated()
    result = tt.window_sum(x)
    assert torch.cuda.memory_allocated() == before + x.nbytes
    del result
    assert torch.cuda.memory_allocated() == before


def test_a_graph_replays_a_step(gpu):
    data, eager, replayed = [batch()], learner(), learner()
    train(*eager, data * 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        train(*replayed, data * 2)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        train(*replayed, data)
    graph.replay()
    graph.replay()
    assert torch.equal(replayed[0].weight, eager[0].weight)


def test_wide_bfloat16_rows_follow_float64(gpu):
    head, optimizer = learner()
    plain, data = PlainHead(head), [batch() for _ in range(3)]
    first = plain.weight.detach().clone()
    expected, _ = train(plain, torch.optim.SGD(plain.parameters(), 0.01, 0.9), [(x.double(), y) for x, y in data])
    assert_near(train(head, optimizer, data)[0], expected, 16 * 2**-8)
    assert (head.weight - plain.weight).norm() < 0.03 * (plain.weight - first).norm()


def test_attention_in_two_streams_gives_each_head_its_own_gradient_in_a_graph_too(gpu):
    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(tt.geometric_attention(x, x, x), x, x.detach())[0]

    heads = torch.randn(1, 61, 600, 64, dtype=torch.bfloat16, device="cuda")  # an odd count, and enough for two streams
    alone = torch.cat([gradient(head) for head in heads.split(1, 1)], 1)
    assert torch.equal(gradient(heads), alone)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = gradient(heads)
    graph.replay()
    assert torch.equal(replayed, alone)
