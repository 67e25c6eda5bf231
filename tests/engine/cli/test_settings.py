import json
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.cli.main import run
from gpuplan_engine.core.errors import InputError
from gpuplan_engine.store import settings as stored
from gpuplan_engine.store.paths import settings_file
from gpuplan_tui.main import FrontEnd

CACHE = ["kv-cache", "--layers", "2", "--kv-heads", "2", "--head-dim", "64"]
FORMULA = ["example:gpt2", "--method", "formula"]


@pytest.fixture
def ask(capsys):
    def ask(*args):
        code = run([*args], "gpuplan")
        return code, json.loads(capsys.readouterr().out)

    return ask


def write(text, encoding="utf-8"):
    settings_file().write_bytes(text.encode(encoding))


def taken(answer):
    return [n["message"] for n in answer["notices"] if n["code"] == "from-settings"]


@pytest.mark.parametrize("command", [CACHE, ["estimate", *FORMULA], ["predict", *FORMULA]])
def test_a_default_is_used_and_named_until_a_flag_replaces_it(ask, command):
    assert ask("settings", "set", "gpu", "RTX", "4090")[0] == 0
    _, answer = ask(*command)
    assert answer["result"]["gpu"]["name"] == "RTX 4090"
    assert taken(answer) == [f"From {settings_file()}: gpu = RTX 4090."]
    _, answer = ask(*command, "--gpu", "t4")
    assert (answer["result"]["gpu"]["name"], taken(answer)) == ("T4", [])
    assert ask("--no-settings", *command)[1]["result"]["gpu"] is None
    ask("settings", "unset", "gpu")
    assert ask(*command)[1]["result"]["gpu"] is None


def test_a_default_stays_out_of_where_it_would_be_refused_or_would_filter(ask):
    Path("models").mkdir()
    ask("settings", "set", "models-dir", "models")
    ask("settings", "set", "gpu", "t4")
    assert ask("estimate", *FORMULA)[0] == 0
    assert ask("estimate", "--clear-calibration")[0] == 0
    assert len({option["gpu"] for option in ask("plan", *FORMULA)[1]["result"]["options"]}) > 1
    Path("w.json").write_text(
        '{"1": {"class_type": "CheckpointLoaderSimple", "inputs": {"ckpt_name": "a.safetensors"}}}'
    )
    assert str(Path("models").absolute()) in taken(ask("analyze-workflow", "w.json")[1])[0]


def test_own_prices_reach_the_list_but_not_the_template(ask):
    Path("own.csv").write_text("provider,gpu,usd_per_hour\nmine,T4,0.1\n")
    assert ask("settings", "set", "prices", "own.csv")[0] == 0
    named = ask("--no-settings", "prices", "--prices", str(Path("own.csv").absolute()))[1]
    assert named["result"] != ask("--no-settings", "prices")[1]["result"]
    for command in (["prices"], ["prices", "list"]):
        _, answer = ask(*command)
        assert answer["result"] == named["result"] and len(taken(answer)) == 1
    assert taken(ask("prices", "--prices", "own.csv", "list")[1]) == []
    assert taken(ask("prices", "template")[1]) == []


def test_an_error_says_that_a_setting_was_behind_it(ask):
    write('gpu = "t44"')
    code, answer = ask(*CACHE)
    assert (code, answer["error"]["code"]) == (2, "unknown-gpu")
    assert "settings.toml: gpu = t44" in answer["error"]["hint"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_reads_as_people_save_it(encoding):
    write('# café\r\nGPU = 4090\r\nRead-Only = "Yes"\r\ntab = "Plan"\r\nprices = "q.csv"', encoding)
    found = stored.load().settings
    assert (found.gpu, found.readonly, found.tab) == ("4090", True, "plan")
    assert found.prices == (str(settings_file().with_name("q.csv")),)


@pytest.mark.parametrize("chosen", [False, True])
def test_the_file_is_where_the_platform_keeps_settings(chosen, monkeypatch, tmp_path):
    monkeypatch.delenv("GPUPLAN_HOME")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    if chosen:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert settings_file().parent == platformdirs.user_config_path("gpuplan", appauthor=False)


def test_a_windows_path_needs_no_escapes():
    write(r'models_dirs = ["C:\temp\new", "D:\\Users\\x", ' + r"'E:\Users']")
    found = stored.load().settings.models_dirs
    ends = (r"C:\temp\new", r"D:\Users\x", r"E:\Users")
    assert all(path.endswith(end) for path, end in zip(found, ends, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu = t4", "line 1"),
        ("version = 2", "newer gpuplan"),
        ("ascii = 'perhaps'", "true or false"),
        ("tab = 'nine'", "one of doctor"),
        ("gpu = 't4'\nGPU = 'l4'", "gpu twice"),
        ("python = ['a']", "must be text"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_its_cause(ask, text, cause):
    write(text)
    code, answer = ask(*CACHE)
    assert (code, answer["error"]["code"]) == (2, "bad-settings")
    assert cause in answer["error"]["message"]
    assert ask("--no-settings", *CACHE)[0] == 0


def test_a_newer_file_is_never_rewritten(ask):
    write("version = 2\n")
    assert ask("settings", "set", "ascii", "true")[0] == 2
    assert settings_file().read_text() == "version = 2\n"


def test_an_unknown_key_is_a_warning(ask):
    write('gpus = "t4"')
    code, answer = ask(*CACHE)
    (notice,) = (n for n in answer["notices"] if n["code"] == "unknown-setting")
    assert code == 0 and "Did you mean gpu?" in notice["message"]


@pytest.mark.parametrize(
    "words", [("gpu", "t44"), ("colour", "red"), ("prices", "no.csv"), ("python", "no/python")]
)
def test_a_slip_changes_nothing(ask, words):
    assert ask("settings", "set", *words)[0] == 2
    assert not settings_file().exists()


def test_a_changed_line_keeps_its_comment_and_a_fault_elsewhere_is_told_apart(ask):
    write("gpu = '#1'  # the office card\ntab = 'nine'\n")
    assert "gpu was changed" in ask("settings", "set", "gpu", "auto")[1]["error"]["message"]
    assert settings_file().read_text().startswith('gpu = "local"  # the office card\ntab')


def test_changing_a_key_keeps_the_rest():
    write("# mine\r\nPrices = [\r\n 'a',\r\n 'b',\r\n]\r\ngpu = 't4' # desk\r\n[later]\r\ntab = 1")
    stored.change("prices", None)
    stored.change("tab", "plan")
    kept = b"# mine\r\ngpu = 't4' # desk\r\ntab = \"plan\"\r\n[later]\r\ntab = 1\r\n"
    assert settings_file().read_bytes() == kept


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"\\\"' =[],#~.aCé:/", "C:\\", ' "C:\\'])).map("".join))
def test_what_is_set_is_read_back(text):
    stored.change("theme", f"a{text}")
    assert stored.load().settings.theme == f"a{text}".lower()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["gpu", "prices", "version", *"=\"'[]{}.,1\n\\\0 "])).map("".join))
def test_any_text_is_read_or_refused(text):
    write(text)
    try:
        assert stored.load().exists
    except InputError as error:
        assert error.code == "bad-settings"


def test_text_output_follows_the_file_and_warns_of_a_broken_one(capsys):
    write("ascii = true\ngpu = 't4'")
    assert run(["estimate", *FORMULA], "gpuplan", FrontEnd()) == 0
    out = capsys.readouterr().out
    assert out.isascii() and "gpu = t4" in " ".join(out.split())
    assert run(["settings"], "gpuplan", FrontEnd()) == 0
    assert "t4" in capsys.readouterr().out
    write("ascii =")
    assert run(["list-gpus"], "gpuplan", FrontEnd()) == 0
    assert "not valid TOML" in capsys.readouterr().err
