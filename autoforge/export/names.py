"""The names that become Python and paths. Those that a user chose are checked, and the rest are made safe."""

import keyword
import re
import sys
from collections.abc import Collection, Mapping, Sequence

from packaging.version import InvalidVersion, Version

from autoforge.errors import UsageError, suggest

_PLAIN = re.compile(r"[A-Za-z](\w{0,62}[A-Za-z0-9])?", re.ASCII)
_RULE = "use up to 64 ASCII letters, digits and underscores, with a letter first and no underscore last"
_TAKEN_PACKAGES = {"autoforge", "torch", "triton", "numpy", "transformers", "kernels", "aten", "prim", "prims"}
_TAKEN_FUNCTIONS = {
    *("warmup", "strict", "selftest", "layers", "register_attention", "replace_norms"),
    *("Explanation", "FallbackError", "FallbackWarning"),
    *("torch", "typing", "bool", "float", "int", "list", "str", "tuple"),  # the annotations need these
    "name",  # every namespace of torch.ops has it
}


def check_package_name(name: str, imported: Collection[str] = ()) -> None:
    if not _PLAIN.fullmatch(name) or keyword.iskeyword(name):
        raise UsageError(f"{name!r} can't be a package's name: {_RULE}, and no word of Python's own.")
    if name in {*_TAKEN_PACKAGES, *sys.stdlib_module_names, *imported}:
        raise UsageError(f"{name!r} can't be the package's name, because Python, torch or a dependency uses it.")


def normal_version(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        raise UsageError(f"{version!r} can't be a package's version. Write one such as 1.2.0.") from None


def function_names(tasks: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    for old in rename:
        if old not in tasks:
            raise UsageError(f"--rename names {old!r}, which is not being exported. {suggest(old, tasks)}")
    names = [rename.get(task, task) for task in tasks]
    folded = [name.casefold() for name in names]  # each is a folder too
    for task, name in zip(tasks, names, strict=True):
        remedy = f"Give it another with --rename {f'{task}=NAME'!r}."
        if not _PLAIN.fullmatch(name) or keyword.iskeyword(name):
            raise UsageError(f"{name!r} can't be a function's name: {_RULE}. {remedy}")
        if name in _TAKEN_FUNCTIONS:
            raise UsageError(f"{name!r} can't be a function's name, because the package uses it. {remedy}")
        if folded.count(name.casefold()) > 1:
            raise UsageError(f"two of the tasks would be exported as {name!r}.")
    return names


def module_name(file_name: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", file_name.removesuffix(".py").lower())[:40].strip("_")
    return stem if stem[:1].isalpha() and not keyword.iskeyword(stem) else f"file_{stem}".rstrip("_")


def unused(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)
