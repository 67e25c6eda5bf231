import csv
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.plan.launchers import launcher, script_words
from gpuplan_engine.prices import snapshot
from gpuplan_engine.schema.plan import LAUNCHERS
from support import HOSTILE

from .handmade_plans import CHANGE, offer, plan, unpriced

HERE = Path(__file__).parent
SKYPILOT_PYTHON = os.environ.get("GPUPLAN_SKYPILOT_PYTHON") or str(
    HERE.parents[2] / ".venv-skypilot" / "bin" / "python"
)
EXPANDABLE = {"expandable_segments": True}
ALLOCATOR = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
PIECES = [
    *("\n", "\r", "\x85", "\u2028", "\uffff", "\0", "'", '"', "\\", " ", "#", ": ", "- ", "/", "*"),
    *("$(echo out)", "`echo out`", "; echo out", "\nrun: echo out", "\n#SBATCH --nodes=9", HOSTILE),
    "x" * 95,
]
awkward = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)

# Ours: provider, instance, region, card, count. SkyPilot's: region, zone, instance, accelerator.
OFFERS = """
aws|p4de.24xlarge|us-east-1|A100 SXM 80GB|8|us-east-1||p4de.24xlarge|A100-80GB
aws|g6f.xlarge|us-east-1|L4|0.125|us-east-1||g6f.xlarge|L4
azure|Standard_NC40ads_H100_v5|eastus|H100 NVL|1|eastus||Standard_NC40ads_H100_v5|H100
azure|Standard_ND96asr_v4|eastus|A100 SXM 40GB|8|eastus||Standard_ND96asr_v4|A100
gcp|n1-highmem-8+2xT4|us-central1|T4|2|us-central1||n1-highmem-8|T4
gcp|a3-megagpu-8g|us-central1-a|H100 SXM|8|us-central1|us-central1-a|a3-megagpu-8g|H100-MEGA
lambda|gpu_2x_a6000|any|RTX A6000|2|||gpu_2x_a6000|A6000
lambda|gpu_1x_h100_pcie|any|H100 PCIe|1|||gpu_1x_h100_pcie|H100
nebius|gpu-rtx6000 8gpu-192vcpu-1744gb|us-central1|RTX PRO 6000 Server|8|us-central1||gpu-rtx6000_8gpu-192vcpu-1744gb|RTX6000
oci|BM.GPU.A10.4|eu-amsterdam-1|A10|4|eu-amsterdam-1||BM.GPU.A10.4|A10
runpod|3x NVIDIA H100 80GB HBM3|AP-IN-1|H100 SXM|3|IN|AP-IN-1|3x_H100-SXM_SECURE|H100-SXM
runpod|1x NVIDIA A40|CA-MTL-1|A40|1|CA|CA-MTL-1|1x_A40_SECURE|A40
runpod|1x_A100-80GB_SECURE|NO|A100 PCIe 80GB|1|NO||1x_A100-80GB_SECURE|A100-80GB
vast|4x-RTX_4060_Ti-32-65536|CN, AS|RTX 4060 Ti 16GB|4|, CN, AS||4x-RTX_4060_Ti-32-65536|RTX4060
vast|1x-A100_SXM4-32-65536|Czechia, CZ, EU|A100 SXM 80GB|1|Czechia, CZ, EU||1x-A100_SXM4-32-65536|A100
verda|2RTXPRO6000.60V|FIN-01|RTX PRO 6000 Server|2|FIN-01||2RTXPRO6000.60V|RTX-PRO-6000
"""  # noqa: E501
ROWS = [line.split("|") for line in OFFERS.strip().splitlines()]


def listed(provider, instance, region, gpu, count, **fields):
    gpus = {"gpus": max(1, int(float(count))), "instance_gpus": float(count)}
    return offer(provider=provider, instance=instance, region=region, gpu=gpu, **gpus | fields)


def task(option, report=None, script=None):
    return launcher("skypilot", report or plan(), option, script)


def prose(text):
    return " ".join(line.lstrip("# ") for line in text.splitlines() if line.startswith("# "))


def commands(text):
    return [line for line in text.split("\n") if line and not line.startswith("# ")]


def refusal(*arguments):
    with pytest.raises(InputError) as raised:
        launcher(*arguments)
    return raised.value


def shipped_tasks():
    for row in snapshot.offers():
        if row.gpu:
            option = listed(row.provider, row.instance, row.region, row.gpu, row.gpus)
            try:
                yield row, task(option)
            except InputError:
                yield row, None


def write_catalogues(home):
    """Without these, SkyPilot would download its own."""
    columns = "InstanceType AcceleratorName AcceleratorCount vCPUs MemoryGiB Price Region"
    files = {"common/accelerators.csv": [["AcceleratorName", "Clouds"]]}
    for cloud, _, _, _, count, region, zone, instance, name in ROWS:
        rows = files.setdefault(f"{cloud}/vms.csv", [[*columns.split(), "AvailabilityZone"]])
        rows.append([instance, name, count, 8, 64, 1, region or "us-east-1", zone or "a-zone"])
        files["common/accelerators.csv"].append([name, [cloud]])
    for name, rows in files.items():
        path = home / ".sky" / "catalogs" / "v8" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """What SkyPilot makes of each task, by name. It starts once, as that takes seconds."""
    if not Path(SKYPILOT_PYTHON).exists():
        pytest.skip("SkyPilot is not in .venv-skypilot, and GPUPLAN_SKYPILOT_PYTHON names none")
    regions = plan(regions=("given",))
    spot = offer(provider="aws", instance="p5.4xlarge", spot_usd_per_hour=4.0, settings=EXPANDABLE)
    hostile = "".join(PIECES)
    tasks = {
        **{f"catalogued-{n}": task(listed(*row[:5]), regions) for n, row in enumerate(ROWS)},
        **{f"shipped-{n}": text for n, (_, text) in enumerate(shipped_tasks()) if text},
        "spot": task(spot, plan(spot=True), "python train.py --name 'a: #b'"),
        "open": task(unpriced(gpu="RTX 4090", gpus=2)),
        "hostile": task(offer(instance=hostile, region=hostile), plan(model=hostile)),
    }
    home = tmp_path_factory.mktemp("sky")
    write_catalogues(home)
    for name, text in tasks.items():
        (home / name).write_text(text, "utf-8")
    done = subprocess.run(
        [SKYPILOT_PYTHON, "-I", HERE / "read_with_skypilot.py", *tasks],
        cwd=home,
        env={
            "HOME": str(home),
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
            "SKYPILOT_DISABLE_LOCAL_API_SERVER": "1",
        },
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout.splitlines()[-1])
    assert answer["attempts"] == []
    return dict(zip(tasks, answer["tasks"], strict=True))


@pytest.mark.parametrize("number", range(len(ROWS)), ids=[row[1] for row in ROWS])
def test_skypilot_reads_the_planned_machine(parsed, number):
    cloud, _, _, _, count, region, zone, instance, name = ROWS[number]
    expected = {
        "cloud": cloud,
        "region": region or None,
        "zone": zone or None,
        "instance_type": instance,
        "accelerators": {name: float(count)},
        "use_spot": False,
        "num_nodes": 1,
        "envs": {},
    }
    assert {key: parsed[f"catalogued-{number}"][key] for key in expected} == expected


def test_skypilot_reads_every_shipped_offer(parsed):
    clouds = set()
    for number, (row, text) in enumerate(shipped_tasks()):
        if text:
            found = parsed[f"shipped-{number}"]
            clouds.add(found["cloud"])
            assert found["cloud"] == row.provider
            assert found["instance_type"], row
            assert list(found["accelerators"].values()) == [row.gpus], row
            if row.provider == "runpod":  # the card that SkyPilot would ask RunPod for
                assert f"{row.gpus:g}x {found['runpod_id']}" == row.instance
    assert clouds == {row.provider for row in snapshot.offers()} - {"cloudrift"}


def test_skypilot_reads_spot_the_environment_and_the_run_line(parsed):
    found = parsed["spot"]
    assert (found["use_spot"], found["envs"]) == (True, ALLOCATOR)
    assert found["run"] == "torchrun --standalone --nproc-per-node=1 -- train.py --name 'a: #b'\n"
    subprocess.run(["bash", "-n", "-c", found["setup"]], check=True)


def test_skypilot_reads_an_open_cloud_and_hostile_names(parsed):
    assert (parsed["open"]["cloud"], parsed["open"]["accelerators"]) == (None, {"RTX4090": 2})
    found = parsed["hostile"]
    assert (found["cloud"], found["region"], found["instance_type"]) == ("lambda", None, None)
    assert found["run"] == "torchrun --standalone --nproc-per-node=1 YOUR_SCRIPT.py\n"


def test_only_what_skypilot_cannot_rent_is_refused():
    assert {(row.provider, row.gpu) for row, text in shipped_tasks() if not text} == {
        ("cloudrift", "RTX 4090"),
        ("runpod", "A100 SXM 40GB"),
        ("runpod", "H200 NVL"),
        ("runpod", "RTX 3090 Ti"),
    }


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (offer(provider="my-lab"), "--provider"),
        (unpriced(kind="own"), "--launch slurm"),
        (unpriced(gpu="Apple M2 Max"), "--pick"),
        (listed("gcp", "n1-highmem-8+1xK80", "us-east1", "K80", 1), "--pick"),
        (listed("aws", "our box", "us-east-1", "Odd card", 1), "--pick"),
    ],
)
def test_a_refusal_says_what_to_do_and_other_launchers_still_work(option, words):
    error = refusal("skypilot", plan(), option, None)
    assert error.code == "not-on-skypilot"
    assert words in error.hint
    assert launcher("torchrun", plan(), option, None) and launcher("slurm", plan(), option, None)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (listed("runpod", "1x NVIDIA L40", "CA", "L40", 1), "community cloud"),
        (listed("runpod", "1x NVIDIA L40", "ES", "L40", 1), "no region 'ES'"),
        (listed("vast", "1x-A100_SXM4-32-65536", "US, NA", "A100 SXM 80GB", 1), "memory size"),
        (listed("vast", "1x-RTX_4090-32-65536", "US, NA", "RTX 4090", 1), "may charge more"),
        (listed("AWS", "our reservation", "us-east-1", "H100 SXM", 8), "any H100"),
        (listed("aws", "p5.4xlarge", "a/b", "H100 SXM", 1), "no region 'a/b'"),
        (unpriced(), "cloud is left open"),
    ],
)
def test_another_card_or_price_is_warned_of(option, words):
    assert words in prose(task(option)).partition("WARNING")[2]


@pytest.mark.parametrize("row", [row for row in ROWS if row[0] != "vast"], ids=lambda row: row[1])
def test_an_exact_match_has_no_warning(row):
    assert "WARNING" not in task(listed(*row[:5]))


def test_vast_keeps_its_region_only_on_request():
    text = task(listed("vast", "1x-L40S-32-65536", "Japan, JP, AS", "L40S", 1))
    assert yaml.safe_load(text)["resources"]["infra"] == "vast"
    assert "--region" in prose(text)


@pytest.mark.parametrize(
    ("asked", "prices", "spot"),
    [
        (True, {"usd_per_hour": 1.0, "spot_usd_per_hour": 1.0}, True),
        (True, {}, False),
        (False, {"spot_usd_per_hour": 1.0}, False),
        (False, {"spot_usd_per_hour": 4.0}, False),
        (False, {"spot_usd_per_hour": 4.0, "on_demand_usd_per_hour": None}, True),
    ],
)
def test_spot_follows_the_price_that_was_used(asked, prices, spot):
    text = task(offer(**prices), plan(spot=asked))
    assert yaml.safe_load(text)["resources"]["use_spot"] is spot
    assert ("an hour, spot," in text) is spot


def test_the_whole_instance_is_rented_and_only_the_planned_gpus_run():
    text = task(listed("aws", "p5.48xlarge", "us-east-1", "H100 SXM", 8, gpus=2))
    assert yaml.safe_load(text)["resources"]["accelerators"] == "H100:8"
    assert "--nproc-per-node=2 " in text
    assert "pays for all 8 GPUs" in prose(text)


@pytest.mark.parametrize("kind", LAUNCHERS)
def test_comments_state_what_the_plan_assumed(kind):
    changed = {"gpus": 2, "strategy": "fsdp", "checkpointing": True, "batch_size": 2}
    option = offer(gpus=2, strategy="fsdp", change=CHANGE, settings=changed, notes=("Old price.",))
    text = prose(launcher(kind, plan(), option, None))
    for words in (
        "batch 2 on each GPU, length 2,048, strategy fsdp, optimizer adamw, gradient checkpointing",
        "$4.00 an hour, on demand, as of 2026-05-07",
        "4,000 steps, 2.0 h (1.7 h to 3.0 h), $8.00",
        "Gradient checkpointing. A third slower.",
        "model.config.use_cache = False",
        "Old price.",
        "in place of YOUR_SCRIPT.py",
    ):
        assert words in text


@pytest.mark.parametrize("kind", LAUNCHERS)
def test_no_is_refused_and_tight_is_flagged(kind):
    error = refusal(kind, plan(), offer(verdict="no", reason="It needs 90 GiB."), None)
    assert error.code == "does-not-fit"
    assert "90 GiB" in error.message
    assert "WARNING: The fit is tight" in launcher(kind, plan(), offer(verdict="tight"), None)
    assert "tight" not in launcher(kind, plan(), offer(), None)


def test_an_unknown_launcher_is_refused():
    assert "skypilot, slurm, torchrun" in refusal("ray", plan(), offer(), None).hint


def test_a_live_model_goes_by_its_architecture():
    assert "gpuplan-llamaforcausallm" in launcher("slurm", plan(model=object()), offer(), None)


def test_slurm_header():
    text = launcher("slurm", plan(), offer(gpus=2), "train.py")
    assert commands(text) == [
        "#!/bin/bash",
        "#SBATCH --job-name=gpuplan-llama-3-2-1b",
        "#SBATCH --nodes=1",
        "#SBATCH --ntasks=1",
        "#SBATCH --gres=gpu:2",
        "#SBATCH --cpus-per-task=8",
        "#SBATCH --time=0-03:15:00",
        "torchrun --standalone --nproc-per-node=2 train.py",
    ]
    assert "its own name for the H100 SXM" in prose(text)


@pytest.mark.parametrize(
    ("sized", "seconds", "limit"),
    [(True, 0.2, "0-00:16:00"), (True, 172_000, "2-00:02:00"), (True, None, ""), (False, 99, "")],
)
def test_slurm_has_a_time_limit_only_for_a_job_of_known_length(sized, seconds, limit):
    text = launcher("slurm", plan(given=sized), offer(job_high_seconds=seconds), None)
    assert text.partition("#SBATCH --time=")[2].partition("\n")[0] == limit
    assert ("Set --time yourself" in text) is not bool(limit)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("train.py --lr 1e-4", ["train.py", "--lr", "1e-4"]),
        ("python train.py", ["train.py"]),
        ("/usr/bin/python3.11 -u 'my train.py' ''", ["my train.py", ""]),
        ("python -m lab.train x=1", ["-m", "lab.train", "x=1"]),
        ("python_job.py #1", ["python_job.py", "#1"]),
    ],
)
def test_script_is_split_as_a_shell_would(script, words):
    assert script_words(script) == words


@pytest.mark.parametrize(
    "script",
    [
        *("", " ", "''", "python", "python -m", "a.py 'open", "a.py \\", "a.py 'x\ny'", HOSTILE),
        *("--nnodes=9 a.py", "python -c pass", "torchrun a.py", "bash a.sh", "./a.sh", "A=1 a.py"),
    ],
)
def test_bad_script(script):
    assert refusal("torchrun", plan(), offer(), script).code == "bad-script"


def test_shell_syntax_in_a_script_is_warned_of():
    text = launcher("torchrun", plan(), offer(), "a.py $HOME/data")
    assert "passes $HOME/data on" in text.replace("\n#  ", "")


@pytest.mark.parametrize(
    "script",
    [None, "a.py --lr 1e-4", "a.py --log x --r 8 --nnodes 3", "a.py -- -x", "-m lab.train --m 1"],
)
def test_torch_reads_the_line(script):
    from torch.distributed.run import get_args_parser

    (line,) = commands(launcher("torchrun", plan(), offer(gpus=4), script))
    found = get_args_parser().parse_args(shlex.split(line)[1:])
    assert (found.standalone, found.nproc_per_node, found.nnodes) == (True, "4", "1:1")
    words = ["-m"] * found.module + [found.training_script, *found.training_script_args]
    assert words == script_words(script)


@settings(max_examples=60)
@given(
    kind=st.sampled_from(LAUNCHERS),
    text=awkward,
    arguments=st.lists(awkward.map(lambda word: "".join(filter(str.isprintable, word)))),
    expandable=st.booleans(),
)
def test_bash_passes_on_the_words_and_runs_nothing_else(kind, text, arguments, expandable):
    option = offer(instance=text, notes=(text,), settings={"expandable_segments": expandable})
    written = launcher(kind, plan(model=text), option, shlex.join(["a.py", *arguments]))
    environment = {"PATH": os.environ["PATH"]}
    if kind == "skypilot":
        document = yaml.safe_load(written)
        written, environment = document["run"], environment | document.get("envs", {})
    fake = 'torchrun() { printf "%s\\n" "$PYTORCH_CUDA_ALLOC_CONF" "$@"; }\n'
    done = subprocess.run(
        ["bash", "-e"], input=(fake + written).encode(), env=environment, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    allocator, *words = done.stdout.decode().split("\n")[:-1]
    assert allocator == "expandable_segments:True" * expandable
    assert words[:2] == ["--standalone", "--nproc-per-node=1"]
    assert words[2:] in (["a.py", *arguments], ["--", "a.py", *arguments])


@given(text=awkward, cloud=st.sampled_from(["aws", "gcp", "nebius", "runpod", "vast"]))
def test_others_text_adds_no_key_command_or_directive(text, cloud):
    change = type(CHANGE)(id="x", title=text, flags=text, cost=text, code=text)
    fields = dict.fromkeys(("instance", "region", "price_date", "command"), text)
    option = offer(provider=cloud, change=change, notes=(text,), **fields)
    report = plan(model=text, regions=(text,))
    document = yaml.safe_load(task(option, report))
    assert list(document) == ["name", "num_nodes", "resources", "workdir", "setup", "run"]
    assert set(document["resources"]) <= {"infra", "instance_type", "accelerators", "use_spot"}
    assert document["resources"]["infra"] in (cloud, f"{cloud}/{text}")

    option = offer(provider=text, gpu=text, change=change, notes=(text,), **fields)
    for kind in ("slurm", "torchrun"):
        written = launcher(kind, report, option, None)
        assert written.replace("\n", "").isprintable()
        ours, plain = (
            [line for line in commands(file) if line != "#" and "--job-name" not in line]
            for file in (written, launcher(kind, plan(), offer(), None))
        )
        assert ours == plain
