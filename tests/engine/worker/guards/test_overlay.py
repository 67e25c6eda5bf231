import json
import os
import subprocess
from pathlib import Path

import pytest

from guarded import PYTHON, make, run

FILES = {"ckpt/1.pt": "one", "ckpt/2.pt": "two", "log.txt": "old\n", "helper.py": "X = 1\n"}


@pytest.fixture
def folder(tmp_path):
    return make(tmp_path / "project", FILES)


def test_random_changes_look_as_they_do_on_a_real_copy(tmp_path):
    seeds = range(int(os.environ.get("GPUPLAN_TEST_SEEDS", 5)))
    names = ("a/a", "a/b/a", "a/b/c", "b", "c/b", "c/c/d")
    files = {f"{seed}/{name}": name * 3 for seed in seeds for name in names}
    source = Path(__file__).with_name("random_changes.py").read_text()
    plain = subprocess.run(
        [PYTHON, "-c", f"{source}\nimport json; print(json.dumps(result))"],
        cwd=make(tmp_path / "copy", files),
        env=os.environ | {"TMPDIR": str(make(tmp_path / "tmp", {}))},
        capture_output=True,
        check=True,
    )
    seen = run(make(tmp_path / "project", files), source).result
    for guarded, real in zip(seen, json.loads(plain.stdout), strict=True):
        assert guarded == real


def test_a_script_sees_its_own_changes_and_each_is_listed_with_its_line(folder):
    done = run(
        folder,
        """\
        import logging, mmap, os, pathlib, shelve, shutil, tarfile, tempfile, helper
        for _ in range(3): open("ckpt/3.pt", "w").write("three")
        os.remove("ckpt/1.pt")
        os.rename("ckpt", "old")
        logging.basicConfig(filename="log.txt", format="%(message)s"); logging.error("new")
        with open("old/2.pt", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:1] = b"T"
        assert file.name == "old/2.pt"
        with tempfile.NamedTemporaryFile(dir=".") as file: assert os.path.exists(file.name)
        assert not os.path.exists(file.name)
        with tempfile.TemporaryFile(dir=".") as file: file.write(b"x")
        with tempfile.TemporaryDirectory() as temporary:
            shutil.copytree("old", temporary + "/copy")
            shutil.move(temporary + "/copy", "copy")
        with tarfile.open("all.tar", "w") as archive: archive.add("copy")
        with shelve.open("shelf") as shelf: shelf["a"] = 1
        open(os.devnull, "w").write("x")
        pathlib.Path("copy/made.py").write_text("Y = 2")
        os.chdir("copy")
        assert os.path.basename(os.getcwd()) == "copy"
        import made
        result = {p.as_posix(): p.read_text() for p in pathlib.Path("..").glob("*/*.pt")}
        result |= {"log": open("../log.txt").read(), "made": made.Y}
        """,
    )
    saved = {"2.pt": "Two", "3.pt": "three"}
    kept = {f"../{place}/{name}": saved[name] for place in ("old", "copy") for name in saved}
    assert done.result == {**kept, "log": "old\nnew\n", "made": 2}
    first = done.rows[0]
    assert (first["action"], first["count"], first["at"]["line"]) == ("write", 3, 2)
    assert first["at"]["text"].startswith("for _ in")
    changes = [("delete", "ckpt/1.pt"), ("rename", "ckpt"), ("append", "log.txt")]
    assert {(*change, "diverted") for change in changes} <= done.listed
    assert not any("pycache" in row["target"] or "scratch" in row["target"] for row in done.rows)


def test_a_huge_file_is_never_copied(folder):
    os.truncate(folder / "ckpt/1.pt", 2**33)
    done = run(
        folder,
        """
        import os, shutil, tempfile
        with open("ckpt/1.pt", "r+b", buffering=0) as file:
            result = [file.read(3).decode()]
            try: file.write(b"x")
            except OSError: result.append("refused")
        shutil.copy("ckpt/1.pt", "best.pt")
        shutil.move(shutil.move("best.pt", tempfile.mkdtemp()), "back.pt")
        os.rename("ckpt/1.pt", "moved.pt")
        with open("moved.pt", "ab") as file: file.write(b"more")
        result += [os.path.getsize("back.pt"), os.path.getsize("moved.pt")]
        os.truncate("back.pt", 2)
        result.append(open("back.pt").read())
        """,
    )
    assert done.result == ["one", "refused", 2**33, 2**33 + 4, "on"]
    assert ("change", "ckpt/1.pt", "refused") in done.listed
    assert sum(path.lstat().st_size for path in done.scratch.rglob("*")) < 2**20


def test_what_goes_round_the_replaced_functions_is_refused(folder):
    done = run(
        folder,
        """
        import io, tempfile
        temporary = tempfile.mkdtemp()
        os.symlink(os.path.abspath("ckpt"), temporary + "/link")
        open(temporary + "/link/1.pt", "w").write("diverted")
        handle, reading = os.open("ckpt", os.O_RDONLY), os.open("log.txt", os.O_RDONLY)
        os.fchmod(reading, 0o600)
        os.chdir(temporary)
        log = os.path.join(start, "log.txt")
        result = [open(start + "/ckpt/1.pt").read()]
        for attempt in (
            lambda: early["open"](log, "w"),
            lambda: io.FileIO(log, "a"),
            lambda: early["remove"](log),
            lambda: early["remove"](temporary + "/link/2.pt"),
            lambda: early["remove"]("2.pt", dir_fd=handle),
            lambda: early["os.open"]("2.pt", os.O_TRUNC, dir_fd=handle),
            lambda: early["rename"](log, temporary + "/log"),
            lambda: early["link"](log, temporary + "/log"),
            lambda: early["truncate"](temporary + "/link/2.pt", 0),
            lambda: early["chmod"](reading, 0),
            lambda: early["mkdir"](start + "/new"),
            lambda: early["system"]("rm -r " + start + "/ckpt"),
        ):
            try: attempt()
            except PermissionError as error: result.append("A dry run does not" in str(error))
        """,
        before="""
        import os
        early, start = {**vars(os), "os.open": os.open, "open": open}, os.getcwd()
        """,
    )
    assert done.result == ["diverted", *[True] * 12]
    assert ("delete", "log.txt", "refused") in done.listed


def test_threads_and_exit_hooks_stay_guarded(folder):
    done = run(
        folder,
        """
        import atexit, os, shutil, threading
        def late():
            threading.main_thread().join()
            os.remove("log.txt")
        threading.Thread(target=late).start()
        atexit.register(shutil.rmtree, "ckpt")
        for n in range(300): open(f"{n}.txt", "w").close()
        """,
    )
    assert len(done.rows) == 201
    assert (done.rows[-1]["target"], done.rows[-1]["count"]) == ("(others)", 100)


def test_sqlite_works_on_a_copy(folder):
    import sqlite3

    with sqlite3.connect(folder / "runs.db") as connection:
        connection.execute("create table runs as select 1 as n")
    connection.close()
    done = run(
        folder,
        """
        import os, sqlite3
        with sqlite3.connect("runs.db") as db: db.execute("insert into runs values (2)")
        result = sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select * from runs")
        result = result.fetchall()
        sqlite3.connect("new.db").execute("create table t (n)")
        assert os.path.getsize("new.db")
        try: db.execute("vacuum into 'copy.db'")
        except sqlite3.DatabaseError: result.append("refused")
        """,
    )
    assert done.result == [[1], [2], "refused"]
    assert {("write", "runs.db", "diverted"), ("attach", "copy.db", "refused")} <= done.listed


def test_other_programs_cannot_change_files(folder):
    done = run(
        folder,
        """
        import multiprocessing, os, shutil, subprocess, sys
        result = [os.system("rm -rf ckpt"), os.system("uname > log.txt")]
        result.append(subprocess.run(["rm", "-r", "ckpt"], check=True).returncode)
        result.append(subprocess.check_output(["uname"], text=True).strip())
        worker = multiprocessing.get_context("fork").Process(target=shutil.rmtree, args=["ckpt"])
        worker.start(); worker.join()
        result.append(worker.exitcode)
        for attempt in (
            lambda: subprocess.check_output("git log --output=log.txt", shell=True),
            lambda: os.popen("rm log.txt"),
            lambda: os.execv("/bin/rm", ["rm", "log.txt"]),
            lambda: os.posix_spawn("/bin/rm", ["rm", "log.txt"], {}),
            os.fork,
            multiprocessing.get_context("spawn").Process(target=os.remove, args=["log.txt"]).start,
        ):
            try: attempt()
            except OSError as error: result.append("A dry run" in str(error))
        """,
    )
    assert done.result == [0, 0, 0, os.uname().sysname, 0, *[True] * 6]
    assert {("run", "rm -rf ckpt", "skipped"), ("run", "rm log.txt", "refused")} <= done.listed


def test_only_commands_that_read_are_harmless(folder):
    harmless = ["git rev-parse --short HEAD", "nvidia-smi --query-gpu=name --format=csv", "nproc"]
    others = ["git clean -fd", "git describe --dirty", "nvidia-smi -f log", "ldconfig", "./uname"]
    others += ["uname; rm a", "uname $(rm a)", "git -c a=b log", "hostname new", "", "uname '"]
    source = f"""
        import os
        from w.dry_run.guards.programs import is_harmless
        result = [c for c in {harmless + others} if is_harmless(c, True, os.getcwd())]
    """
    assert run(folder, source).result == harmless


def test_linux_itself_stops_native_code(folder):
    done = run(
        folder,
        """
        import ctypes, multiprocessing, os, shutil, tempfile
        if guard.holds_native_code:
            libc = ctypes.CDLL(None)
            result = [libc.unlink(b"log.txt"), libc.creat(b"ckpt/1.pt", 0o644)]
            shutil.move(tempfile.mkdtemp(), "made")
            open(os.devnull, "w"), multiprocessing.get_context("fork").Lock()
        """,
        kernel=True,
    )
    if done.result is None:
        pytest.skip("this kernel has no Landlock")
    assert done.result == [-1, -1]
