"""Confines a worker with Landlock, seccomp and resource limits. It needs neither root nor a container."""

import contextlib
import ctypes
import errno
import os
import platform
import resource
import socket
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

MAX_FILE_BYTES = 256 << 20
_libc = ctypes.CDLL(None, use_errno=True)
_PR_GET_SECCOMP, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 21, 22, 38

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SYSTEM = ["/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin", "/sys", "/proc", "/etc/alternatives", "/etc/localtime"]
_SYSTEM += ["/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"]
_DEVICES = ["null", "zero", "random", "urandom", "nvidia*"]

# Each call's number on x86-64 and on Arm64. Landlock leaves modes, owners, UDP and named sockets open.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_DENIED = {
    "connect": (42, 203),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "io_uring_setup": (425, 425),
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "tkill": (200, 130),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "pidfd_getfd": (438, 438),
    "keyctl": (250, 219),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
}
_SOCKET_MAKERS = {"socket": (41, 198), "socketpair": (53, 199)}
_SIGNALS = {"kill": (62, 129), "tgkill": (234, 131)}


def missing() -> list[str]:
    """The protections that this host can't give."""
    return [
        *([] if _landlock_version() else ["files are not confined, because this kernel has no Landlock"]),
        *([] if _has_seccomp() else ["the network is not blocked, because seccomp is not available"]),
    ]


def enter(readable: Iterable[Path], writable: Iterable[Path], profiled: bool = False) -> None:
    """Confine this process, and all that it starts, as far as the host allows. Call it before any thread starts."""
    memory = psutil.Process().memory_info().data + psutil.virtual_memory().total // 2
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: MAX_FILE_BYTES, resource.RLIMIT_DATA: memory}
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (limit, limit))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    if version := _landlock_version():
        devices = [path for pattern in _DEVICES for path in Path("/dev").glob(pattern)]
        _confine_files(version, [*readable, *_installation()], [*writable, *devices, Path("/proc/self/task")])
    if _has_seccomp():
        _filter_calls()
    _drop_capabilities(profiled)


def _installation() -> list[Path]:
    """Python, its packages, the compilers and the GPU's libraries: nothing of the user's own."""
    paths = [Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in ("bin", "lib", "include")]
    paths += [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    for package in ("torch", "triton", "numpy", "autoforge.harness"):
        paths += map(Path, getattr(sys.modules.get(package), "__path__", []))
    libraries = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry.startswith("/")]
    return [*paths, *libraries, *map(Path, _SYSTEM)]


def _landlock_version() -> int:
    return max(int(_libc.syscall(_CREATE_RULESET, None, 0, 1)), 0)


def _has_seccomp() -> bool:
    return platform.machine() in _ARCHITECTURES and bool(_libc.prctl(_PR_GET_SECCOMP, 0, 0, 0, 0) >= 0)


def _confine_files(version: int, readable: list[Path], writable: list[Path]) -> None:
    everything = (1 << (12 + min(version, 3))) - 1  # versions 2 and 3 each added one right
    attributes = struct.pack("Q", everything)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    for paths, rights in ((readable, _READ), (writable, everything)):
        for path in filter(os.path.exists, paths):
            target = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if path.is_dir() else rights & _ON_FILES, target)
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            os.close(target)
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _filter_calls() -> None:
    column, architecture = _ARCHITECTURES[platform.machine()]
    load, mask, if_equal, if_at_least, give = 0x20, 0x54, 0x15, 0x35, 0x06
    number_at, architecture_at, first_argument_at, second_argument_at = 0, 4, 16, 24
    allow, deny = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x00050000 | errno.EPERM)

    def when(numbers: tuple[int | None, ...], *steps: tuple[int, int, int, int]) -> list[tuple[int, int, int, int]]:
        number = numbers[column]
        return [] if number is None else [(if_equal, 0, len(steps), number), *steps]

    program = [(load, 0, 0, architecture_at), (if_equal, 1, 0, architecture), deny]
    program += [(load, 0, 0, number_at), (if_at_least, 0, 1, 0x40000000), deny]  # the x32 numbering
    for numbers in _DENIED.values():
        program += when(numbers, deny)
    for numbers in _SOCKET_MAKERS.values():  # CUDA needs local sockets; a datagram needs no `connect`
        is_local = (load, 0, 0, first_argument_at), (if_equal, 1, 0, socket.AF_UNIX), deny
        is_connected = (load, 0, 0, second_argument_at), (mask, 0, 0, 0xE), (if_equal, 0, 1, socket.SOCK_DGRAM), deny
        program += when(numbers, *is_local, *is_connected, allow)
    for numbers in _SIGNALS.values():
        program += when(numbers, (load, 0, 0, first_argument_at), (if_equal, 1, 0, os.getpid()), deny, allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in [*program, allow]))
    filter_mode = 2
    _checked(
        _libc.prctl(_PR_SET_SECCOMP, filter_mode, struct.pack("HP", len(program) + 1, ctypes.addressof(code)), 0, 0)
    )


def _drop_capabilities(profiled: bool) -> None:
    """Root keeps the right to ignore file modes, since its Python may belong to another user. Under a profiler
    it also keeps the right to read counters."""
    ignore_modes, read_counters = 1 << 1, 1 << 38
    header = struct.pack("Ii", 0x20080522, 0)
    for kept in (ignore_modes | read_counters * profiled, ignore_modes, 0):
        high, low = divmod(kept, 1 << 32)
        if _libc.capset(header, struct.pack("6I", low, low, 0, high, high, 0)) == 0:
            return


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
