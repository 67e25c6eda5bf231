"""A private sshd on a free loopback port, with its own keys, and a client for it."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import wait_for

_PLACES = (
    Path(__file__).resolve().parents[1] / ".venv-openssh/bin",
    "/usr/sbin",
    "/usr/local/sbin",
)
_KEPT = ("GPUPLAN_HOME", "HF_HOME", "HF_HUB_OFFLINE", "PYTHONPATH", "LD_LIBRARY_PATH")


def _program(name):
    path = os.pathsep.join(map(str, [os.environ.get("PATH", ""), *_PLACES]))
    found = shutil.which(name, path=path)
    return os.path.abspath(found) if found else pytest.skip(f"OpenSSH's {name} is not installed")


class Server:
    def __init__(self, folder, port, user):
        self._client = [
            *(_program("ssh"), "-F", os.devnull, "-e", "none", "-p", str(port), "-l", user),
            *("-i", str(folder / "client"), "-o", f'UserKnownHostsFile="{folder / "known"}"'),
            *("-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none", "-o", "BatchMode=yes"),
        ]

    def command(self, *words, before="", after="", terminal=True):
        """The client's words, to run these in the working folder. `before` and `after` are sh."""
        kept = [f"{name}={os.environ[name]}" for name in _KEPT if name in os.environ]
        run = shlex.join(["env", "LANG=C.UTF-8", *kept, *map(str, words)])
        script = f"cd {shlex.quote(os.getcwd())}; {before} {'' if after else 'exec'} {run} {after}"
        remote = "exec " + shlex.join(["sh", "-c", script])
        return [*self._client, "-tt" if terminal else "-T", "127.0.0.1", remote]


def _check(sshd):
    done = subprocess.run([*sshd, "-t"], capture_output=True, text=True)
    # Only root's sshd wants this empty folder, which its service would make at boot.
    if missing := re.search(r"Missing privilege separation directory: (\S+)", done.stderr):
        os.makedirs(missing[1], 0o755)
    elif "Privilege separation user" in done.stderr:
        pytest.skip(done.stderr.strip())
    else:
        assert done.returncode == 0, done.stderr


def _log_in(started, log):
    done = subprocess.run(started.command("true"), input=b"", capture_output=True, timeout=60)
    if done.returncode and "chown(/dev/" in log.read_text():
        pytest.skip("here only root, or a user in the group tty, can have sshd make a terminal")
    assert done.returncode == 0, (done.stderr, log.read_text())


@contextlib.contextmanager
def server(folder):
    if sys.platform == "win32":
        pytest.skip("the test's sshd needs a POSIX system")
    import pwd

    user = pwd.getpwuid(os.getuid())
    if user.pw_shell.endswith(("nologin", "false")):
        pytest.skip(f"{user.pw_name} has no shell to log in to")
    sshd = [_program("sshd"), "-f", str(folder / "config")]
    for key in ("host", "client"):
        making = [_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(making, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f'ListenAddress 127.0.0.1:{port}\nHostKey "{folder}/host"\nPidFile none\n'
        f'AuthorizedKeysFile "{folder}/client.pub"\nAllowUsers {user.pw_name}\nStrictModes no\n'
        "AuthenticationMethods publickey\nPermitRootLogin prohibit-password\n"
        f'DisableForwarding yes\nPermitUserRC no\nSetEnv "HOME={folder}"\n'
    )
    _check(sshd)
    log = folder / "log"
    log.touch()
    with subprocess.Popen([*sshd, "-D", "-E", log], stdin=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: "listening" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            started = Server(folder, port, user.pw_name)
            _log_in(started, log)
            yield started
        finally:
            process.terminate()


def started_here():
    """Every live process, other than our own children, that has this test's private home."""
    home, us, found = os.environ["GPUPLAN_HOME"], os.getpid(), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.ppid() != us and process.environ().get("GPUPLAN_HOME") == home:
                found.append(process)
    return found
