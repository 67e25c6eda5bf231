"""Reading a machine and a Python from folders that the tests make."""

import sys
import venv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuplan_engine.api import InputError
from gpuplan_engine.core.units import GIB
from gpuplan_engine.doctor.environment import find_environment
from gpuplan_engine.doctor.host import read_host
from gpuplan_engine.doctor.kernel import Kernel, PciCard, read_kernel
from gpuplan_engine.doctor.stack import (
    architectures,
    constants,
    read_stack,
    read_torch,
    release,
    torch_requirements,
)
from gpuplan_engine.doctor.system import System
from support import HOSTILE

VERSION = "__version__ = '2.9.0'\ncuda: Optional[str] = '12.8'\nhip: Optional[str] = None\n"
TORCH = {
    "torch/__init__.py": "open('imported', 'w')",
    "torch/version.py": VERSION,
    "torch/lib/libtorch_python.so": b"\x7fELF\0sm_80\0sm_75 sm_86 sm_120 compute_120\0",
    "torch-2.9.0.dist-info/METADATA": "",
    "torchvision-0.23.0.dist-info/METADATA": "Name: x\r\nRequires-Dist: torch (==2.8.0)\r\n",
    "nvidia_cudnn_cu12-9.10.2.21.dist-info/METADATA": "",
    "nvidia_cudnn_cu13-9.13.0.50.dist-info/METADATA": "",
    "private_thing-1.0.dist-info/METADATA": "",
}


def lay_out(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder).absolute()


def system(files=None, **variables):
    return System(lay_out("root", files or {}), "Linux", variables)


def stack_of(named, where):
    return read_stack(find_environment(named, where), where)


def test_the_host_is_read_from_its_root():
    host = read_host(
        system(
            {
                "etc/os-release": 'NAME=x\nPRETTY_NAME="Ubuntu\x1b[31m 24.04"\n',
                "proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2\n",
                "proc/cpuinfo": "processor\t: 0\nmodel name\t: Ryzen 9\n",
                "proc/meminfo": "MemTotal:  33554432 kB\nMemAvailable:  1048576 kB\n",
                "proc/self/cgroup": "0::/job/step\n",
                "sys/fs/cgroup/job/memory.max": f"{4 * GIB}\n",
                "sys/fs/cgroup/job/step/memory.max": "max\n",
                "run/.containerenv": "",
            }
        )
    )
    assert (host.os, host.cpu) == ("Ubuntu\\x1b[31m 24.04", "Ryzen 9")
    assert (host.wsl, host.container) == (True, "podman")
    sizes = host.memory_total_bytes, host.memory_available_bytes, host.memory_limit_bytes
    assert sizes == (32 * GIB, GIB, 4 * GIB)


def test_what_cannot_be_read_is_unknown():
    host = read_host(system())
    assert (host.memory_total_bytes, host.shm_bytes, host.cpu, host.container) == (None,) * 4
    assert read_kernel(system()) == Kernel()


def test_the_kernel_names_cards_slots_and_versions():
    bridge = "sys/devices/pci0000:00/0000:00:01.0"
    card, audio = f"{bridge}/0000:01:00.0", f"{bridge}/0000:01:00.1"
    where = system(
        {
            f"{bridge}/max_link_width": "4\n",
            f"{card}/vendor": "0x10de\n",
            f"{card}/class": "0x030000\n",
            f"{card}/max_link_width": "16\n",
            f"{audio}/vendor": "0x10de\n",
            f"{audio}/class": "0x040300\n",
            "sys/bus/pci/devices/other/vendor": "0x8086\n",
            "proc/driver/nvidia/version": "NVRM version: Kernel Module for x86_64  570.133.07  Fri",
            "usr/lib64/libnvidia-ml.so.580.95.05": "",
            "opt/stubs/libcuda.so.1": "",
            "dev/nvidiactl": "",
            "dev/null": "",
        },
        LD_LIBRARY_PATH="/opt/stubs:",
    )
    for device in (card, audio):
        where.at(f"sys/bus/pci/devices/{Path(device).name}").symlink_to(where.at(device))
    where.at(f"{card}/driver").symlink_to("../bus/pci/drivers/nouveau")
    where.at("usr/lib64/libnvidia-ml.so.1").symlink_to("libnvidia-ml.so.580.95.05")
    assert read_kernel(where) == Kernel(
        cards=(PciCard("0000:01:00.0", "nouveau", 16, 4),),
        device_files=("nvidiactl",),
        module_version="570.133.07",
        library_versions=("580.95.05",),
        libcuda=("/opt/stubs/libcuda.so.1",),
    )


def test_an_environment_is_asked_for_its_path_and_torch_is_not_imported():
    venv.create("env", symlinks=True)
    elsewhere = lay_out("elsewhere", TORCH)
    lay_out(next(Path("env/lib").glob("*/site-packages")), {"more.pth": str(elsewhere)})
    lay_out(".", {"json.py": "open('imported', 'w')"})
    toolkit = {"usr/local/cuda/version.json": '{"cuda": {"name": "SDK", "version": "12.4.1"}}'}
    stack, packages = stack_of(None, system(toolkit, VIRTUAL_ENV="env"))
    assert (stack.origin, stack.torch.build, stack.torch.cuda_version) == ("active", "cuda", "12.8")
    assert stack.torch.architectures == ("sm_75", "sm_86", "sm_120", "compute_120")
    assert (stack.cudnn_version, stack.toolkit_version) == ("9.10.2.21", "12.4.1")
    assert packages["torchvision"].needs_torch == ("==2.8.0",)
    assert "private-thing" not in stack.packages
    assert not Path("imported").exists()


def test_comfyuis_python_is_found_and_not_run():
    lay_out("python_embeded", {"python.exe": "#!/bin/sh\ntouch ran", "python312.dll": ""})
    Path("python_embeded/python.exe").chmod(0o755)
    lay_out("python_embeded/Lib/site-packages", TORCH)
    stack, _ = stack_of(None, system())
    assert (stack.origin, stack.python_version, stack.torch.version) == ("comfyui", "3.12", "2.9.0")
    assert not Path("ran").exists()


def test_a_named_python_that_cannot_run_is_read_from_its_folders_with_a_notice():
    lay_out("portable/python_embeded", {"python.exe": "MZ"})
    lay_out("portable/python_embeded/Lib/site-packages", TORCH)
    Path("portable/ComfyUI").mkdir()
    found = find_environment("portable/ComfyUI", system())
    assert found.torch.name == "torch"
    assert [notice.code for notice in found.notices] == ["python-not-run"]


def test_with_no_environment_our_own_python_is_examined():
    stack, _ = stack_of(None, system())
    assert (stack.python, stack.origin, stack.examined) == (sys.executable, "own", True)


@pytest.mark.parametrize("named", ["", "absent", ".", "tool", "a\0b", HOSTILE])
def test_what_is_no_python_is_refused(named):
    tool = lay_out(".", {"tool": "#!/bin/sh\necho hello"}) / "tool"
    tool.chmod(0o755)
    with pytest.raises(InputError) as refused:
        find_environment(str(tool) if named == "tool" else named, system())
    assert refused.value.code == "bad-python"


@pytest.mark.parametrize(
    ("source", "build"),
    [
        (VERSION.encode("utf-16"), "cuda"),
        (VERSION.replace("\n", "\r\n").encode("utf-8-sig"), "cuda"),
        ("__version__ = '2.9.0'\ncuda = None\nhip = None", "cpu"),
        ("cuda = None\nhip = '6.4'", "rocm"),
        ("cuda = None\nxpu = '2025'", "xpu"),
        ("cuda = find()", "unknown"),
        ("cuda = (", "unknown"),
    ],
)
def test_the_build_comes_from_version_py(source, build):
    torch = read_torch(lay_out("torch", {"version.py": source}))
    assert (torch.build, torch.architectures) == (build, None)


@pytest.mark.parametrize("data", [b"", b"\0needs sm_80\0", b"\0sm_80\0sm_90\0"])
def test_an_unclear_architecture_list_is_unknown(data):
    assert architectures(lay_out(".", {"lib.so": data}) / "lib.so") is None


def test_a_requirement_with_a_condition_or_of_another_package_is_left_out():
    lines = ["torch>=2.1,<3", 'torch==1.0; extra == "old"', "torchvision==1", "torch"]
    metadata = "".join(f"Requires-Dist: {line}\n" for line in lines)
    assert torch_requirements(f"{metadata}\nRequires-Dist: torch==9") == (">=2.1,<3",)


@given(st.text(), st.text())
def test_parsers_take_any_text(text, value):
    assert len(release(text)) in (0, 2)
    assert all(map(str.isprintable, constants(text)))
    assert all(found[0] in "<>=!~" for found in torch_requirements(f"Requires-Dist: torch{text}"))
    assert constants(f"cuda: str = {value!r}") == {"cuda": value}
