from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.profiler import profile

from gpuplan_engine.api import InputError
from support import MIB, codes, report, sizes, trace


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(256, 1024), nn.Linear(1024, 256)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(x)))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(2000, 256), nn.Linear(256, 2000, bias=False)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.blocks(self.words(ids)))


def real_peak(model, ids):
    """Bytes that two real steps on the CPU add to the weights and the input."""
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with profile(profile_memory=True) as profiler:
        for _ in range(2):
            output = model(ids)
            F.cross_entropy(output.flatten(0, 1), ids.flatten()).backward()
            del output
            optimizer.step()
            optimizer.zero_grad()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    level = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        level += event.nbytes()
        peak = max(peak, level)
    return peak


@pytest.mark.parametrize("length", [8, 1024])
def test_lifetimes_match_a_real_run(length):
    model = Tied()
    recorded = trace(model, seq_len=length, batch_size=2, training=True)
    level = peak = 0
    for event in recorded.events:
        index = abs(event) - 1
        maker = recorded.operators[recorded.makers[index]]
        if recorded.kinds[index] != "weights" and not maker.startswith("cublas"):
            level += recorded.sizes[index] * (1 if event > 0 else -1)
            peak = max(peak, level)
    assert peak == pytest.approx(
        real_peak(model, torch.ones(2, length, dtype=torch.long)), rel=0.002
    )


def test_tied_weights_stay_tied_through_a_cast():
    model = Tied()
    result = report(model, seq_len=8, dtype="fp16")
    assert result.parameters == sum(p.numel() for p in model.parameters())
    assert result.breakdown.weights_bytes == 2 * result.parameters


@pytest.mark.parametrize(
    ("optimizer", "state", "temporary"),
    [
        ("adamw", 2, 1),
        ("adam", 2, 1),
        ("adamw-fused", 2, 0),
        ("adamw-8bit", 0.5 + 2 / 256, 0),
        ("sgd", 0, 0),
        ("sgd-momentum", 1, 0),
        ("rmsprop", 1, 1),
        ("adagrad", 1, 2),
        ("adafactor", 0, 1),
        ("none", 0, 0),
    ],
)
def test_optimizers_in_units_of_the_weights(optimizer, state, temporary):
    result = report(
        nn.Linear(8192, 8192, bias=False, device="meta"),
        input_shapes=("8192",),
        training=True,
        optimizer=optimizer,
    )
    unit = 256 * MIB
    assert result.breakdown.optimizer_bytes / unit == pytest.approx(state, abs=0.001)
    assert result.breakdown.gradients_bytes == unit
    assert result.breakdown.temporaries_bytes // unit == temporary


def test_accumulation_keeps_gradients_through_the_next_forward():
    job = {"seq_len": 512, "batch_size": 8, "training": True}
    assert report(Tied(), **job).breakdown.gradients_bytes == 0
    result = report(Tied(), grad_accum=4, **job)
    assert result.breakdown.gradients_bytes == pytest.approx(4 * result.parameters, rel=0.1)


def test_checkpointing_wraps_blocks_and_recomputes_under_autocast():
    job = {"seq_len": 512, "batch_size": 8, "training": True, "amp": "bf16"}
    result = report(Tied(), checkpointing=True, **job)
    assert "Checkpointing wraps 4 blocks (Block)." in result.assumptions
    assert (
        result.breakdown.activations_bytes < report(Tied(), **job).breakdown.activations_bytes / 2
    )


def test_memory_is_charged_to_the_module_that_made_it():
    result = report(Tied(), seq_len=512, batch_size=8, training=True)
    rows = {module.name: module for module in result.modules}
    assert rows["blocks.1.up"].activations_bytes == 8 * 512 * 1024 * 4
    assert rows["head"].logits_bytes >= 8 * 512 * 2000 * 4
    assert result.peak.phase == "backward"


def test_several_inputs_with_a_known_length():
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.gru = nn.Embedding(10, 16), nn.GRU(16, 16)

        def forward(self, ids, *, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.words(ids), lengths.cpu(), True)
            assert packed.data.shape == (4 * 7, 16)
            return self.gru(packed)[1][0]

    recorded = trace(Packed(), input_shapes=("20", "lengths=:int64:7"), batch_size=4, training=True)
    assert "Input 1 is batch x 20, int64." in recorded.assumptions


class Running(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function, self.kept = nn.Linear(8, 8), function, []

    def forward(self, x):
        return self.layer(self.function(self, x))


def test_values_that_need_no_weights_are_real():
    def positions(_, x):
        steps = torch.arange(6, device="cuda")
        before = steps * 2
        steps[1:3] += torch.tensor([10, 20], device=x.device)
        assert steps.tolist() == [0, 11, 22, 3, 4, 5] and before.sum().item() == 30
        assert not x.isnan().any() and x.isfinite().all() and f"{steps[1]}" == "11"
        return x.repeat(len(steps[steps > 4]), 1)

    recorded = trace(Running(positions), input_shapes=("8",))
    assert (recorded.guessed_lines, sizes(recorded, "repeat")) == ([], [3 * 8 * 4])


def test_logging_a_value_is_no_guess_but_comparing_it_is():
    assert not trace(
        Running(lambda _, x: x * (x.mean().item() + 1)), input_shapes=("8",)
    ).guessed_lines
    assert trace(
        Running(lambda _, x: x if x.mean().item() > 0 else -x), input_shapes=("8",)
    ).guessed_lines


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x[x[:, 0] > 0],
        lambda _, x: x[: int(x.max())],
        lambda _, x: x[: x.argmax().item()],
        lambda _, x: x.tolist(),
    ],
)
def test_a_size_that_depends_on_values_is_refused_with_its_line(function):
    with pytest.raises(InputError, match=r"test_plain_models\.py:\d+") as caught:
        trace(Running(function), input_shapes=("8",))
    assert caught.value.code == "data-dependent"


def test_a_loop_over_experts_is_traced_with_even_routing():
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = nn.Linear(8, 4)
            self.experts = nn.ModuleList(nn.Linear(8, 100) for _ in range(4))

        def forward(self, x):
            chosen = self.gate(x).topk(2).indices
            return torch.cat([e(x[(chosen == i).any(1)]) for i, e in enumerate(self.experts)])

    recorded = trace(Mixture(), input_shapes=("8",), batch_size=64)
    assert sizes(recorded, "addmm").count(32 * 100 * 4) == 4
    assert codes(recorded) == ["even-routing"]


def test_a_leak_never_fits():
    def leak(model, x):
        model.kept.append(x * 2)
        return x

    result = report(
        Running(leak), input_shapes=("8",), batch_size=100_000, training=True, gpu="t4", ci=True
    )
    assert (result.verdict, codes(result), result.gates[0].passed) == (
        "tight",
        ["memory-grows"],
        False,
    )


def test_a_wrong_shape_names_the_operator_the_module_and_the_line():
    with pytest.raises(InputError, match=r"aten::addmm of layer \(Linear\) at .*test_plain_models"):
        trace(Running(lambda _, x: x), input_shapes=("9",))


@pytest.mark.parametrize("shapes", [(), ("8", "8")])
def test_missing_or_spare_inputs_show_the_signature(shapes):
    with pytest.raises(InputError, match=r"forward\(x\)"):
        trace(Running(lambda _, x: x), input_shapes=shapes)


class Returning(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 16), nn.Linear(16, 5000)
        self.other, self.outputs = nn.Linear(16, 3000), outputs

    def forward(self, ids, targets=None):
        return self.outputs(self, self.words(ids), targets)


def with_loss(model, hidden, targets):
    if targets is None:
        return model.head(hidden[:, -1]), None
    logits = model.head(hidden)
    return logits, F.cross_entropy(logits.flatten(0, 1), targets.flatten())


@pytest.mark.parametrize(
    "outputs", [with_loss, lambda m, hidden, _: (m.head(hidden), hidden.pow(2).mean())]
)
def test_all_the_logits_get_one_cross_entropy(outputs):
    recorded = trace(Returning(outputs), seq_len=32, training=True)
    assert sizes(recorded, "_log_softmax") == [32 * 5000 * 4] * 2
    assert recorded.kinds[recorded.sizes.index(32 * 5000 * 4)] == "logits"
    assert codes(recorded) == ["no-gradient"]  # `other` is never used


def test_every_head_is_trained():
    result = report(
        Returning(lambda m, h, _: {"a": m.head(h), "b": m.other(h)}), seq_len=32, training=True
    )
    assert result.breakdown.optimizer_bytes == pytest.approx(8 * result.parameters, rel=0.01)
    assert not result.notices


def test_tensors_put_on_the_gpu_outside_the_module_count():
    Path("owner.py").write_text(
        "import copy, torch\n"
        "def make():\n"
        "    model = torch.nn.Linear(512, 512, bias=False).to('cuda')\n"
        "    model.kept = [copy.deepcopy(model), torch.ones(512, 512, device='cuda') * 2]\n"
        "    model.on_host = torch.ones(512, 512)\n"
        "    return torch.nn.DataParallel(model)\n"
    )
    assert report("owner.py:make", input_shapes=("512",)).breakdown.weights_bytes == 3 * MIB


def test_sparse_gradients_are_refused_by_name():
    with pytest.raises(InputError, match="Sparse tensors are not modelled"):
        trace(nn.Embedding(9, 4, sparse=True), seq_len=4, training=True, optimizer="sgd")
