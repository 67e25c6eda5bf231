"""Job objects, which only Windows has."""

import contextlib
import ctypes
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import psutil

assert sys.platform == "win32"

from ctypes import wintypes  # noqa: E402

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

_SUSPENDED = 0x4
_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000
_LIMITS_BYTES, _FLAGS_OFFSET = (144 if ctypes.sizeof(ctypes.c_void_p) == 8 else 112), 16
_SET_QUOTA_AND_TERMINATE = 0x101


def _must(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """Processes that end together: when it is closed, or when we die."""

    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_must(_kernel.CreateJobObjectW(None, None)))
        self._open = [self._handle]
        limits = ctypes.create_string_buffer(_LIMITS_BYTES)
        struct.pack_into("I", limits, _FLAGS_OFFSET, _KILL_ON_CLOSE)
        _must(_kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, len(limits)))

    def start(self, command: str | Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        """It joins before it can start anything. Its own unseen console keeps Ctrl+C for us."""
        flags = _SUSPENDED | subprocess.CREATE_NO_WINDOW
        process = subprocess.Popen(command, creationflags=flags, **options)
        try:
            self._add(process.pid)
            psutil.Process(process.pid).resume()
        except (OSError, psutil.Error) as error:
            with process:
                process.kill()
            raise OSError(None, getattr(error, "strerror", None) or str(error)) from error
        return process

    def _add(self, pid: int) -> None:
        process = wintypes.HANDLE(_must(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
        try:
            _must(_kernel.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel.CloseHandle(process)

    def close(self) -> None:
        """Safe to repeat, from any thread."""
        with contextlib.suppress(IndexError):
            handle = self._open.pop()
            _kernel.TerminateJobObject(handle, 1)
            _kernel.CloseHandle(handle)
