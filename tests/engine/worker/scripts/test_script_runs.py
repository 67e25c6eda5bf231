from pathlib import Path

from gpuplan_engine.schema.script_record import ScriptRecord
from script_running import OUTPUT, WEIGHTS, codes, held_at_peak, phases


def test_a_plain_loop_is_stopped_where_it_cannot_catch_it(run, tmp_path):
    (tmp_path / "beside.py").write_text("NAME = 'beside'")
    record = run(
        """
        import sys, beside
        print(__name__, sys.argv, beside.NAME)
        for x in loader:
            try:
                step(x)
            except BaseException:
                print("caught")
            finally:
                print("next")
        """,
        args=("--lr", "1"),
    )
    assert phases(record) == "l0 f1 b1 o1 f2 b2 o2 f3 b3 o3 f4 b4 o4 e4"
    assert record.output.splitlines() == ["__main__ ['train.py', '--lr', '1'] beside"] + 4 * [
        "next"
    ]
    assert (record.ended, record.batch_size, record.optimizer) == ("steps", 64, "AdamW")
    assert (record.leaks, record.guessed) == ([], [])
    kinds, lines = held_at_peak(record), held_at_peak(record, "lines")
    assert (kinds["weights"], kinds["gradients"]) == (WEIGHTS, WEIGHTS)
    assert kinds["optimizer"] == 2 * WEIGHTS
    assert lines["model.cuda()"] == WEIGHTS
    assert lines["optimizer.step()"] == 3 * WEIGHTS  # with foreach's temporary, as on CUDA


def test_the_script_sees_a_gpu(run):
    script = Path(__file__).with_name("sees_a_gpu.py").read_text()
    record = run("", start=script, steps=99)
    assert isinstance(record, ScriptRecord), record["traceback"]
    assert record.ended == "script"
    assert "compile-ignored" in codes(record)


def test_leaks_are_named_where_they_are_kept(run):
    record = run(
        """
        import collections
        class Log:
            def __init__(self):
                self.seen = {"out": []}
            def add(self, out):
                self.seen["out"].append(out.detach())
        log, total, recent = Log(), 0, collections.deque(maxlen=3)
        for x in loader:
            out, loss = step(x)
            log.add(out)
            recent.append(out * 2)
            total += loss
            if loss.item() > 9:
                break
        """,
        steps=6,
    )
    leaks = [(leak.at.text, leak.bytes_per_step) for leak in record.leaks]
    assert leaks == [('self.seen["out"].append(out.detach())', OUTPUT)]
    assert [line.text for line in record.guessed] == ["if loss.item() > 9:"]
    (graph,) = (notice for notice in record.trace.notices if notice.code == "kept-graph")
    assert "total += loss" in graph.message


def test_cut_loaders_reach_validation_and_its_leak(run):
    record = run(
        """
        for epoch in range(9):
            for x in loader:
                step(x)
            total = 0
            for x in loader:
                total += model(x.cuda()).sum()
        """,
        loader_batches=3,
    )
    assert phases(record).endswith("o3 v3 f4 b4 o4 e4")
    (leak,) = record.batch_leaks
    assert leak.at.text == "total += model(x.cuda()).sum()"
    assert (leak.bytes_per_batch, leak.batches, leak.full_batches) == (2 * OUTPUT, 3, 10)
    assert record.trace.sizes[leak.number - 1] == OUTPUT


def test_a_cycle_is_no_leak(run):
    record = run(
        """
        for x in loader:
            cycle = [torch.empty(1 << 20, device="cuda"), step(x)]
            cycle.append(cycle)
        """
    )
    assert record.leaks == []
    assert "reference-cycles" in codes(record)


def test_a_rare_optimizer_and_accumulation_are_waited_for(run):
    record = run(
        """
        other = nn.Linear(512, 512).cuda()
        rare = torch.optim.Adam(other.parameters())
        x = torch.ones(4, 512).cuda()
        for i in range(1, 99):
            model(x).sum().backward()
            step(x)
            if i % 3 == 0:
                other(x).sum().backward()
                rare.step()
        """
    )
    assert (record.steps, record.optimizer, record.leaks) == (6, "AdamW, Adam", [])


def test_a_script_with_no_optimizer_or_module_takes_steps(run):
    record = run(
        """
        w = torch.randn(64, 64, device="cuda", requires_grad=True)
        while True:
            (w @ w).sum().backward()
            w.data -= w.grad
            w.grad = None
        """,
        start="import torch\n",
    )
    assert (record.steps, record.training, record.optimizer) == (4, True, None)


def test_ddp_is_one_process_with_its_buckets(run):
    record = run(
        """
        import os, socket
        import torch.distributed as dist
        socket.socket = None
        def main(rank):
            global model
            dist.init_process_group("nccl", rank=rank, world_size=4)
            model = nn.parallel.DistributedDataParallel(model, [int(os.environ["LOCAL_RANK"])])
            for x in loader:
                dist.all_reduce(step(x)[1])
        torch.multiprocessing.spawn(main, nprocs=4)
        """
    )
    assert (record.world_size, held_at_peak(record)["communication"]) == (4, WEIGHTS)


def test_a_7b_model_takes_no_ram(run):
    record = run(
        """
        import resource
        with torch.device("cuda"):
            built = nn.Sequential(*(nn.Linear(2**14, 2**14, bias=False) for _ in range(14)))
        moved = nn.Sequential(*(nn.Linear(2**14, 2**14, bias=False) for _ in range(14))).cuda()
        kept = {name: weight.cpu() for name, weight in built.state_dict().items()}
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        raise SystemExit(0)
        """,
        start="import torch\nfrom torch import nn\n",
    )
    assert held_at_peak(record) == {"weights": 28 << 30}
    assert int(record.output) < 2 << 20


def test_an_averaged_copy_is_validated(run):
    record = run(
        """
        average = torch.optim.swa_utils.AveragedModel(model).eval()
        for epoch in range(9):
            for x in loader:
                step(x)
            with torch.no_grad():
                for x in loader:
                    average(x.cuda())
        """,
        loader_batches=3,
    )
    assert phases(record).endswith("o3 v3 f4 b4 o4 e4")
    assert "later-training" not in codes(record)


def test_lbfgs_holds_its_whole_history(run):
    record = run(
        """
        search = torch.optim.LBFGS(model.parameters(), history_size=10)
        def closure():
            loss = model(torch.ones(2, 512).cuda()).sum()
            loss.backward()
            return loss
        while True:
            search.step(closure)
        """
    )
    assert 20 <= held_at_peak(record)["optimizer"] // WEIGHTS <= 24


def test_joining_what_a_cut_loop_kept_grows_too(run):
    record = run(
        """
        with torch.no_grad():
            outputs = []
            for x in loader:
                outputs.append(model(x.cuda()))
            torch.cat(outputs)
        """,
        loader_batches=3,
    )
    assert {leak.at.text: leak.bytes_per_batch for leak in record.batch_leaks} == {
        "outputs.append(model(x.cuda()))": OUTPUT,
        "torch.cat(outputs)": OUTPUT,
    }
