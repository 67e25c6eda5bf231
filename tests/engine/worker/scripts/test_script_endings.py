import pytest


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("try:\n    out[out > 0]\nexcept:\n    pass", "data-dependent", "train.py:17 (`out[out"),
        ("out[: out.argmax().item()]", "data-dependent", "train.py:16"),
        ("print('so far')\n1 / 0", "script-failed", "17 (`1 / 0`): ZeroDivisionError"),
        ("import argparse\nargparse.ArgumentParser().parse_args(['-x'])", "script-failed", "-x"),
        (
            "torch.library.define('my::op', '(Tensor x) -> Tensor')\ntorch.ops.my.op(out)",
            "untraceable",
            "my::op at train.py:17",
        ),
    ],
)
def test_what_cannot_be_traced_is_an_error_with_its_line(run, body, code, words):
    error = run("out, _ = step(torch.ones(2, 512))\n" + body)
    assert error["code"] == code
    assert words in error["message"]


def test_a_run_with_no_peak_is_an_error(run):
    on_host = (
        "import torch\nwhile True:\n    torch.nn.Linear(512, 512)(torch.ones(512)).sum().backward()"
    )
    assert run(on_host, start="")["code"] == "no-gpu-use"
    assert run("model(torch.ones(512).cuda()).sum().backward()")["code"] == "no-step"
    error = run("while True:\n    torch.ones(1)", start="import torch\n", timeout_seconds=0.001)
    assert error["code"] == "timeout"


def test_guesses_keep_the_loop_going_and_are_listed(run):
    record = run(
        """
        import numpy as np
        for x in loader:
            out, loss = step(x)
            assert loss.item() > 5
            if out is not None and not (out > 0).all():
                raise ValueError
            if not loss > 0:
                print("converged")
                break
            if loss.item() < 2:
                exit()
            hard = np.where(out.detach().cpu().numpy() < 0)[0]
        """
    )
    assert record.ended == "steps"
    assert [line.text[:11] for line in record.guessed] == [
        "if not loss",
        "if loss.ite",
        "hard = np.w",
    ]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("while float(step(x)[1]) > 2:\n    pass", "ended-early", "train.py:16 (`while float"),
        ("try:\n    step(x), step(x), 1 / 0\nexcept Exception:\n    pass", "script-failed", ":17"),
        (
            "import threading\nthreading.Thread(target=lambda: (step(x), step(x), 1 / 0)).start()",
            "script-failed",
            "after 2 optimizer steps",
        ),
    ],
)
def test_a_script_that_gives_up_early_has_no_peak(run, body, code, words):
    error = run("x = torch.ones(2, 512)\n" + body)
    assert error["code"] == code
    assert words in error["message"]


def test_training_that_was_not_reached_is_named(run):
    record = run(
        """
        for x in loader:
            step(x)
        step(torch.ones(9999, 512))
        """
    )
    (later,) = (notice for notice in record.trace.notices if notice.code == "later-training")
    assert "9999" in later.message
