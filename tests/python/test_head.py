import copy
import io
import weakref

import pytest
import tessera
import tessera.torch as tt
import torch
from plain_head import BATCH, CLASSES, FEATURES, HEADS, OPTIMIZERS, PlainHead, assert_near, batches, make_head, train
from torch.utils.checkpoint import checkpoint


def with_twin(device, optimizer="sgd", **options):
    head = make_head(device, **options)
    plain = PlainHead(head)
    ours, theirs, settings = OPTIMIZERS[optimizer]
    return head, ours(head, **settings), plain, theirs(plain.parameters(), **settings)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", HEADS)
def test_five_steps_match_plain_pytorch(device, name, optimizer):
    head, ours, plain, theirs = with_twin(device, optimizer, **HEADS[name])
    assert_near(train(head, ours, batches(5, device)), train(plain, theirs, batches(5, device)))
    assert_near(list(head.parameters()), list(plain.parameters()))
    assert head.weight.grad is None


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_scheduler_moves_the_rate_and_the_momentum(device, optimizer):
    head, ours, plain, theirs = with_twin(device, optimizer)
    for module, each in (head, ours), (plain, theirs):
        train(module, each, batches(5, device), scheduler=torch.optim.lr_scheduler.OneCycleLR(each, 0.05, 10))
    assert_near(head.weight, plain.weight)


def test_margins_of_each_sample_and_their_warm_up(device):
    head, _, plain, _ = with_twin(device)
    ((x, labels),) = batches(1, device)
    margin, cos_margin = torch.rand(2, BATCH, dtype=x.dtype, device=device)
    head.set_margin_share(0.25)
    assert_near(head(x, labels), plain(x, labels, share=0.25))
    assert_near(head(x, labels.int(), margin=margin, cos_margin=cos_margin), plain(x, labels, margin, cos_margin, 0.25))
    assert_near(tt.margins_by_class_size([1, 16, 256]), torch.tensor([0.5, 0.2, 0.05], dtype=torch.float64))


def test_partial_fc_scores_and_moves_only_its_sample(device):
    head, ours, plain, theirs = with_twin(device, sample_rate=0.25)
    first = head.weight.detach().clone()
    ((x, labels),) = data = list(batches(1, device))
    assert_near(head.eval()(x, labels), plain(x, labels))
    found = train(head.train(), ours, data)
    scored = (head.weight != first).any(1)
    assert scored[labels[labels >= 0]].all() and scored.sum() < CLASSES and head.draws == 1
    assert_near(found, train(lambda *batch: plain(*batch, scored=scored), theirs, data))
    assert_near(head.weight[scored], plain.weight[scored])


@pytest.mark.parametrize("name", ["arcface", "fc"])
def test_gradients_accumulate_with_their_weights(device, name):
    head, ours, plain, theirs = with_twin(device, **HEADS[name])
    for module, optimizer in (head, ours), (plain, theirs):
        first, second, third, dropped = (module(x.requires_grad_(), labels) for x, labels in batches(4, device))
        dropped.backward()
        optimizer.zero_grad()
        (first / 3).backward(retain_graph=True)
        (first + 2 * second).backward()
        optimizer.step()
    assert_near(list(head.parameters()), list(plain.parameters()))


def test_asking_for_the_features_gradient_trains_nothing(device):
    head, ours, _, _ = with_twin(device)
    first = head.weight.detach().clone()
    ((x, labels),) = batches(1, device)
    assert torch.autograd.gradcheck(lambda x: head(x, labels), x.requires_grad_())
    ours.step()
    assert torch.equal(head.weight, first)


@pytest.mark.parametrize("storage", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_follows_float64(device, dtype, storage):
    head, ours, plain, theirs = with_twin(device, storage=storage, scale=8)
    first = plain.weight.detach().clone()
    data = list(batches(5, device, dtype))
    with torch.autocast(device, dtype):
        losses, gradients = train(head, ours, data)
    expected = train(plain, theirs, [(x.double(), labels) for x, labels in data])
    assert (losses.dtype, gradients.dtype, head.weight.dtype) == (torch.float32, dtype, storage)
    # A cosine in bfloat16 is off by up to 2^-8, and the scale multiplies that.
    assert_near(losses, expected[0], 8 * 2**-8)
    assert (gradients - expected[1]).norm() < 0.03 * expected[1].norm()
    assert (head.weight - plain.weight).norm() < 0.1 * (plain.weight - first).norm()


def test_the_bfloat16_copy_follows_the_rows(device):
    head, other = (make_head(device, torch.float32, precision=torch.bfloat16, seed=seed) for seed in (0, 1))
    data = list(batches(2, device, torch.float32))
    train(head, tt.SGD(head), data)
    assert torch.equal(head(*data[0]), copy.deepcopy(head).float()(*data[0]))
    head.load_state_dict(other.state_dict())
    assert torch.equal(head(*data[0]), other(*data[0]))


@pytest.mark.parametrize("unscales", [False, True])
def test_grad_scaler_changes_nothing_and_skips_an_overflow(device, unscales):
    heads = [make_head(device, torch.float32, kind="fc") for _ in range(2)]
    data = list(batches(3, device, torch.float16))
    train(heads[0], tt.SGD(heads[0], momentum=0.9), data)
    optimizer, scaler = tt.SGD(heads[1], momentum=0.9), torch.amp.GradScaler(device, init_scale=1024)
    for x, labels in [data[0], (data[0][0] * torch.inf, data[0][1]), *data[1:]]:
        scaler.scale(heads[1](x, labels)).backward()
        if unscales:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert scaler.get_scale() == 512
    assert_near(list(heads[1].parameters()), list(heads[0].parameters()), 0)


def test_a_gradient_that_is_not_finite_changes_nothing(device):
    head, ours, _, _ = with_twin(device, "adamw")
    first = head.weight.detach().clone()
    train(head, ours, [(x * torch.nan, labels) for x, labels in batches(1, device)])
    assert torch.equal(head.weight, first) and ours.state[head.weight]["step"] == 0


def test_an_overflow_leaves_nothing_behind(device):
    heads = [make_head(device, torch.float32, kind="adaface") for _ in range(2)]
    data = list(batches(3, device, torch.float32))
    train(heads[0], tt.SGD(heads[0]), data)
    optimizer, scaler = tt.SGD(heads[1]), torch.amp.GradScaler(device, init_scale=1024)
    for x, labels in [data[0], (data[0][0] * torch.nan, data[0][1]), *data[1:]]:
        scaler.scale(heads[1](x, labels)).backward()
        scaler.step(optimizer)  # and no zero_grad, as under a parent module's
        scaler.update()
    assert_near(heads[1].state_dict(), heads[0].state_dict(), 0)


def test_other_parameters_of_a_head_are_left_alone(device):
    head, _, plain, theirs = with_twin(device)
    head.gain = torch.nn.Parameter(torch.ones(2, FEATURES, device=device))
    head.gain.sum().backward()
    ours, _, settings = OPTIMIZERS["sgd"]
    assert_near(train(head, ours(head, **settings), batches(2, device)), train(plain, theirs, batches(2, device)))
    assert (head.gain == 1).all() and (head.gain.grad == 1).all()


def test_sampling_can_begin_later(device):
    heads = make_head(device), make_head(device, sample_rate=0.25)
    heads[0].sample_rate = 0.25
    assert_near(*(head(*next(batches(1, device))) for head in heads), 0)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("rows_alone", [False, True])
def test_a_head_on_the_meta_device_takes_a_state(assign, rows_alone):
    head, late = make_head(kind="adaface"), make_head("meta", kind="adaface")
    if not assign:
        for buffer in late.to_empty(device="cpu").buffers():
            buffer.fill_(-7)
    late.load_state_dict({"weight": head.weight} if rows_alone else copy.deepcopy(head.state_dict()), assign=assign)
    assert_near(*(each(*next(batches(1))) for each in (head, late)), 0)


def test_what_it_cannot_differentiate_is_refused():
    head, _, _, _ = with_twin("cpu")
    ((x, labels),) = batches(1)
    with pytest.raises(tessera.InputError, match="scale gets no gradient"):
        make_head(scale=torch.nn.Parameter(torch.tensor(30.0)))(x, labels)
    with pytest.raises(tessera.InputError, match="margin gets no gradient"):
        head(x, labels, margin=x.requires_grad_().norm(dim=1))
    with pytest.raises(tessera.Error, match="no second derivatives"):
        torch.autograd.grad(head(x, labels), x, create_graph=True)
    with pytest.raises(tessera.Error, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: head(x, labels), (x,), (x,))
    sampled = make_head(sample_rate=0.5).requires_grad_(False)
    with pytest.raises(tessera.Error, match="Checkpoint the backbone alone"):
        checkpoint(sampled, x, labels, use_reentrant=True).backward()


def test_another_optimizers_state_is_refused():
    head = make_head()
    for other in tt.SGD(head), torch.optim.AdamW(head.parameters()):
        with pytest.raises(tessera.InputError, match=r"of a tessera\.torch\.AdamW"):
            tt.AdamW(head).load_state_dict(other.state_dict())


def test_it_trains_inside_a_compiled_function(device):
    head, ours, plain, theirs = with_twin(device)
    compiled = torch.compile(lambda x, labels: 2 * head(x.tanh(), labels), backend="aot_eager")
    expected = train(lambda x, labels: 2 * plain(x.tanh(), labels), theirs, batches(3, device))
    assert_near(train(compiled, ours, batches(3, device)), expected)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("storage", [torch.float32, torch.bfloat16])
def test_a_saved_state_resumes_bit_for_bit(device, storage, optimizer):
    options = {"kind": "adaface", "sample_rate": 0.5, "storage": storage}
    head, ours, _, _ = with_twin(device, optimizer, **options)
    data = list(batches(4, device, torch.float32))
    train(head, ours, data[:2])
    torch.save([head.state_dict(), ours.state_dict()], file := io.BytesIO())
    file.seek(0)
    resumed, its_optimizer, _, _ = with_twin(device, optimizer, init_std=1, **options)
    for owner, state in zip([resumed, its_optimizer], torch.load(file, "cpu")):
        owner.load_state_dict(state)
    assert_near(train(resumed, its_optimizer, data[2:]), train(head, ours, data[2:]), 0)
    assert torch.equal(resumed.weight, head.weight)


def test_it_takes_the_rows_of_partial_fc_v2(tmp_path):
    rows = torch.randn(CLASSES, FEATURES)
    for rank, shard in enumerate(rows.tensor_split(11)):
        checkpoint = {"epoch": 1, "state_dict_softmax_fc": {"weight": shard.clone()}}
        torch.save(checkpoint, tmp_path / f"checkpoint_gpu_{rank}.pt")
    files = sorted(tmp_path.iterdir())
    head = make_head(storage=torch.float32)
    with pytest.raises(tessera.InputError, match="each of 23 classes once"):
        head.load_shards(files[1:])
    head.load_shards(files)
    assert torch.equal(head.weight, rows)
    head.load_state_dict({"weight": -rows})
    assert torch.equal(head.weight, -rows)


def test_results_beside_the_loss(device):
    head = make_head(device, kind="fc")
    ((x, labels),) = batches(1, device)
    logits = x @ head.weight.T
    labels[:2] = logits.argmax(1)[:2]
    result = head.classify(x, labels)
    assert_near(
        result.sample_losses, torch.nn.functional.cross_entropy(logits, labels, ignore_index=-1, reduction="none")
    )
    assert (result.correct, result.counted) == ((logits.argmax(1) == labels).sum(), BATCH - 1)
    with torch.inference_mode():
        assert_near(head.predict(x, 3), tuple(logits.topk(3)))


def test_strided_and_empty_batches(device):
    head, ours, plain, theirs = with_twin(device)
    ((x, labels),) = batches(1, device)
    strided = x.T.contiguous().T[::2], labels[::2]
    assert_near(head(*strided), plain(*strided))
    losses, gradients = train(head, ours, [(x[:0], labels[:0])])
    assert losses == 0 and gradients.shape == (1, 0, FEATURES) and head.weight.isfinite().all()


def test_casting_and_the_meta_device():
    head = make_head(storage=torch.float32, kind="fc").to(torch.bfloat16)
    assert (head.weight.dtype, head.bias.dtype) == (torch.bfloat16, torch.float32)
    assert train(head, tt.SGD(head), batches(1, dtype=torch.bfloat16))[0].isfinite()
    late = make_head("meta", kind="adaface").to_empty(device="cpu")
    late.reset_parameters()
    assert_near(late.state_dict(), make_head(kind="adaface").state_dict(), 0)


def test_a_step_frees_the_scores_while_the_loss_lives(monkeypatch):
    head, ours, _, _ = with_twin("cpu")
    ((x, labels),) = batches(1)
    allocate, blocks = tt._host.Host.allocate, []
    noting = staticmethod(lambda *arguments: blocks.append(weakref.ref(block := allocate(*arguments))) or block)
    monkeypatch.setattr(tt._host.Host, "allocate", noting)

    def largest_alive():
        return max(block().nbytes() for block in blocks if block() is not None)

    loss = head(x, labels)
    loss.backward()
    assert largest_alive() >= CLASSES * BATCH * 8
    ours.step()
    assert largest_alive() == 8 and loss.isfinite()


WRONG_OPTIONS = {
    "kind is": {"kind": "sphere"},
    "sample_rate is 0": {"sample_rate": 0},
    "sub_centers is 0": {"sub_centers": 0},
    "storage is": {"storage": torch.float16},
    "one for each of 23": {"class_margins": [0.1]},
    "has no margins": {"kind": "fc", "margin": 0.3},
    "the scale is -1": {"scale": -1},
    "the margin is nan": {"margin": float("nan")},
    "scale cannot be 'big'": {"scale": "big"},
}


@pytest.mark.parametrize("message", WRONG_OPTIONS)
def test_a_wrong_option_is_named(message):
    with pytest.raises(tessera.Error, match=message):
        make_head(**WRONG_OPTIONS[message])(*next(batches(1)))


def test_a_wrong_batch_is_named(device):
    head = make_head(device)
    ((x, labels),) = batches(1, device)
    for wrong in x[:, 1:], x[0], x.float(), x.long(), x.cpu().numpy(), x.to("meta"):
        with pytest.raises(tessera.InputError, match=r"the features must be \[B, 8\]"):
            head(wrong, labels)
    for wrong in labels[1:], labels[:, None], labels.float(), None:
        with pytest.raises(tessera.InputError, match=r"labels must be integers \[12\]"):
            head(x, wrong)
    with pytest.raises(tessera.Error, match=r"the label 23 is neither -1 nor in \[0, 23\)"):
        head(x, torch.full_like(labels, CLASSES)).item()
        head(x, labels)  # a GPU's call reports what the last one found


def test_misuse_is_refused():
    head = make_head()
    ((x, labels),) = batches(1)
    with pytest.raises(tessera.Error, match="only tessera.torch.SGD and AdamW"):
        head(x, labels).backward()
    with pytest.raises(TypeError, match="takes the MarginHead itself"):
        tt.SGD(head.parameters())
    with pytest.raises(tessera.InputError, match="a beta is 1"):
        tt.AdamW(head, betas=(0.9, 1))
    optimizer = tt.SGD(head, momentum=0.9)

    loss = head(x, labels)
    loss.backward(retain_graph=True)
    optimizer.zero_grad()
    loss.backward()
    with pytest.raises(tessera.Error, match="compute the loss again"):
        optimizer.step()

    head(x, labels).backward()
    torch.nn.init.normal_(head.weight)
    with pytest.raises(tessera.Error, match="the rows have changed"):
        optimizer.step()

    (head(x, labels) + head.weight.square().sum()).backward()
    with pytest.raises(tessera.Error, match="another loss"):
        optimizer.step()

    optimizer.state[head.weight]["momentum_buffer"] = torch.zeros(3)
    head(x, labels).backward()
    with pytest.raises(tessera.Error, match=r"the optimiser's state must be float64\[23, 8\]"):
        optimizer.step()

    head.requires_grad_(False)(x.requires_grad_(), labels).backward()
    assert x.grad.any()
