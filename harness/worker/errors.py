"""Turns an exception in a worker into words that help to mend the kernel."""

import re
import tempfile
import traceback
from pathlib import Path

from autoforge.errors import TaskError
from autoforge.harness.functions import first_lines, lacked_gpu_memory
from autoforge.harness.protocol import LOG_FILE, MAIN_FILE, Fault, KernelFiles
from autoforge.harness.triton_private import passes
from autoforge.harness.triton_private.interpreter import Unsupported
from autoforge.harness.triton_private.offline import explain
from autoforge.records import OUT_OF_MEMORY, Verdict

_NEEDS_A_GPU = re.compile(r"NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA driver|libcuda|OfflineDriver")
_NEEDS_DATA = re.compile(r"meta tensor|\bMeta\b|device meta|meta device|data-independent", re.IGNORECASE)


def verdict_of(error: BaseException, files: KernelFiles | None) -> Verdict:
    place = _place(error, files)
    if isinstance(error, Fault):
        return Verdict(error.status, error.stage, place + error.reason)
    if isinstance(error, TaskError):
        return Verdict("rejected", None, error.cause)
    if isinstance(error, Unsupported):
        return Verdict(
            "unchecked",
            None,
            f"{place}the interpreter can't run this, as with inline assembly: {first_lines(error)}",
        )
    if complaint := explain(error):
        return Verdict("rejected", "compile", place + complaint)
    if passes.FAILED in str(error):
        return Verdict("rejected", "compile", place + passes.failed_pass(Path(tempfile.gettempdir(), LOG_FILE)))
    words = f"{place}{type(error).__name__}: {first_lines(error)}".rstrip(": ")
    if lacked_gpu_memory(error):
        return Verdict("skipped", None, (words if OUT_OF_MEMORY in words else f"{OUT_OF_MEMORY}: {words}")[:300])
    if _NEEDS_A_GPU.search(str(error)) or _NEEDS_DATA.search(str(error)):
        return Verdict("unchecked", None, f"it needs a real GPU: {words}")
    return Verdict("rejected", None, words)


def _place(error: BaseException, files: KernelFiles | None) -> str:
    """The innermost line of the kernel's own files."""
    place = ""
    for raised in (error, error.__cause__) if files else ():
        for frame in traceback.extract_tb(raised.__traceback__) if raised else ():
            path = Path(frame.filename)
            if files and (path.is_relative_to(files.folder) or path.parent in files.roots):
                place = f"{files.name if path.name == MAIN_FILE else path.name}:{frame.lineno}: "
    return place
