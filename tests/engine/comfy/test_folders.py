import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.comfy.extra_paths import read_extra_paths
from gpuplan_engine.comfy.folders import open_folders
from gpuplan_engine.core.errors import InputError

reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def touch(path):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@pytest.mark.parametrize("given_as", ["P", "P/ComfyUI", "P/ComfyUI/models", "P/ComfyUI/models/"])
def test_any_folder_of_an_install_finds_its_models(given_as):
    file = touch("P/ComfyUI/models/unet/wan/a.gguf")
    for name in ("wan/a.gguf", "wan\\a.gguf"):
        assert open_folders([given_as]).find(name, "diffusion_models") == (file, None)


def test_the_first_root_wins_in_comfyuis_order():
    touch("C/models/clip/a.sft"), touch("C/models/diffusion_models/b.sft")
    first = touch("C/models/text_encoders/a.sft"), touch("C/models/unet/b.sft")
    saved = touch("C/output/loras/c.sft")
    folders = open_folders(["C"])
    assert folders.find("a.sft", "clip").path == first[0]
    assert folders.find("b.sft", "diffusion_models").path == first[1]
    assert folders.find("c.sft", "loras") == (saved, None)


def test_a_file_in_another_case_or_place_is_found_with_a_doubt():
    cased, moved = touch("m/loras/Sub/Style.sft"), touch("m/vae/lost.sft")
    touch("m/loras/one/twin.sft"), touch("m/loras/two/twin.sft"), touch("m/vae/x/model.sft")
    folders = open_folders(["m"])
    assert folders.find("sub/style.SFT", "loras").path.samefile(cased)
    assert folders.find("lost.sft", "loras").path == moved
    assert "does not look" in folders.find("lost.sft", "loras").doubt
    assert folders.find("twin.sft", "loras") is None
    assert folders.find("y/model.sft", "vae") is None


def test_links_are_followed_once():
    file = touch("disk/a.sft")
    touch("m/loras/b.sft")
    os.symlink(file.parent, "m/loras/linked")
    os.symlink(Path("m/loras").absolute(), "disk/loop")
    os.symlink("self", "m/loras/self")
    assert [name for name, _ in open_folders(["m"]).files("loras")] == ["b.sft", "linked/a.sft"]


@reuses_folder
@given(st.lists(st.sampled_from(["..", "/", "\\", ".", "C:", "\0", " ", "sub", "x" * 300])))
def test_a_name_never_leaves_its_roots(pieces):
    outside = touch("secret.sft")
    touch("m/loras/sub/a.sft")
    folders = open_folders(["m"])
    assert folders.find("".join(pieces) + "secret.sft", "loras") is None
    assert folders.find(str(outside), None) is None


def test_a_models_folder_is_looked_for_above_the_workflow_and_said():
    file = touch("C/models/vae/a.sft")
    folders = open_folders(near=str(touch("C/user/default/workflows/w.json")))
    assert folders.find("a.sft", "vae").path == file
    assert [notice.code for notice in folders.notices] == ["models-folder-found"]
    touch("project/models/net.py")
    assert not open_folders(near="project/w.json").searched


@pytest.mark.parametrize("typed", ["absent", "file", "", "a\0b"])
def test_a_named_folder_must_be_one(typed):
    touch("file")
    with pytest.raises(InputError) as raised:
        open_folders([typed])
    assert raised.value.code == "no-models-folder"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_extra_paths_beside_the_install(encoding, monkeypatch):
    touch("C/models/vae/both.sft")
    first, lora = touch("big/v/both.sft"), touch("big/more/loras/l.sft")
    unet = touch("env/u/m.sft")
    monkeypatch.setenv("STORE", str(Path("env").absolute()))
    text = (
        "a:\n  base_path: ../big\n  is_default: true\n  vae: v\n  loras: |\n    none\n"
        "    more\\loras\nempty:\nb:\n  base_path: $STORE\n  unet: u\n"
    )
    Path("C/extra_model_paths.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    folders = open_folders(["C/models"])
    assert folders.find("both.sft", "vae") == (first, None)
    assert folders.find("l.sft", "loras") == (lora, None)
    assert folders.find("m.sft", "diffusion_models") == (unet, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a:\n  base_path: "C:\\models\\x"', "line 2"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("[" * 5000, "nested"),
        ("a: &a {x: y}\nb: {<<: [" + "*a," * 30 + "]}", "aliases"),
        ("#" * 70_000, "KiB"),
        ("vae: models/vae", "outside a section"),
        ("- a", "no named sections"),
        ("a:\n  vae: {x: y}", "not a path"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_an_error_if_named_and_a_notice_if_found(text, cause):
    touch("C/models/vae/a.sft")
    Path("C/extra_model_paths.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_folders([], ["C/extra_model_paths.yaml"])
    assert cause in open_folders(["C"]).notices[0].message


_PIECES = 'a: |b|\n|  |- |base_path: |&x |*x|!!int |!!timestamp |!!bool |2020-13-45|[|{|"|~|\0|? '


@reuses_folder
@given(st.lists(st.sampled_from(_PIECES.split("|")), max_size=12))
def test_any_text_is_read_or_refused(pieces):
    (path := Path("paths.yaml")).write_text("".join(pieces))
    try:
        assert all(extra.path.is_absolute() for extra in read_extra_paths(path))
    except InputError as error:
        assert error.code == "bad-model-paths"
