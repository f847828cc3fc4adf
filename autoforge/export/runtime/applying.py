"""Swaps a package's winners into a model, and out again. What they can't serve takes the module's own path."""

import contextlib
import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from autoforge.export.runtime import attending, devices, norms, plugging
from autoforge.export.runtime.domain import Outside
from autoforge.export.runtime.operators import Operator
from autoforge.export.runtime.samples import draw

_MISSING = object()
_signatures: dict[type, inspect.Signature] = {}


@dataclass
class Applied:
    """What `apply` did. As a context manager it undoes that on exit."""

    replaced: dict[str, str] = field(default_factory=dict)  # the function that each module now calls, by its path
    unused: dict[str, str] = field(default_factory=dict)  # why, for each function that went nowhere
    notes: list[str] = field(default_factory=list)
    _undoing: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, repr=False)

    def undo(self) -> None:
        self._undoing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        lines = []
        for name, count in Counter(self.replaced.values()).items():
            paths = [path or "the model" for path, function in self.replaced.items() if function == name]
            lines.append(f"{name} replaced {', '.join(paths[:3])}" + f" and {count - 3} more" * (count > 3))
        lines += [f"{name} replaced nothing: {reason}" for name, reason in self.unused.items()]
        return "\n".join([*lines, *self.notes])


def apply(operators: Sequence[Operator], roles: Mapping[str, str], model: torch.nn.Module) -> Applied:
    """`roles` says of some of the functions what they compute."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"apply takes a torch.nn.Module, and not a {type(model).__name__}.")
    applied = Applied()
    with contextlib.ExitStack() as undoing:
        # Norms and blocks are recognized by running them, so all are found before any is changed.
        found = [(each, _places(each, roles.get(each.task.name), model)) for each in operators]
        by_role = {roles.get(each.task.name): each for each in operators}
        attention = by_role.get("attention"), by_role.get("varlen_attention")
        switched = _switch_attention(*attention, model, undoing) if any(attention) else []
        for operator, (forwards, reason) in found:
            name = operator.task.name
            for path, forward in forwards.items():
                if path not in applied.replaced:
                    vars(module := model.get_submodule(path))["forward"] = forward
                    undoing.callback(_restore, module, forward)
                    applied.replaced[path] = name
            is_switched = bool(switched) and operator in attention
            if is_switched:
                applied.replaced |= dict.fromkeys(switched, " and ".join(each.task.name for each in attention if each))
            if not is_switched and name not in applied.replaced.values():
                applied.unused[name] = "another function took its modules" if forwards else reason
            elif idle := _why_idle(operator, model):
                applied.notes.append(f"{name} won't run where the model is now: {idle}")
        applied._undoing = undoing.pop_all()
    return applied


def import_name(thing: Any) -> str:
    """As `package.module:Class`, with a script named after its file."""
    module = getattr(thing, "__module__", None) or ""
    if module == "__main__":
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", module)).stem
    return f"{module}:{getattr(thing, '__name__', '')}"


def named_arguments(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """None if some have no name."""
    if (signature := _signatures.get(type(module))) is None:
        signature = _signatures[type(module)] = inspect.signature(type(module).forward)
    parameters = list(signature.parameters.values())[1:]
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
        return None
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return {**defaults, **dict(zip(names, args, strict=False)), **kwargs}


def held_by(module: torch.nn.Module) -> dict[str, Any]:
    return {**vars(module), **module._parameters, **module._buffers, **module._modules}


def agree(found: Any, wanted: Any) -> bool:
    """To within a few roundings, which another order of summing may cause."""
    if isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        return len(found) == len(wanted) and all(map(agree, found, wanted))
    if not (isinstance(found, torch.Tensor) and isinstance(wanted, torch.Tensor)):
        return found is wanted
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not wanted.is_floating_point():
        return torch.equal(found, wanted)
    tolerance = max(2 * torch.finfo(wanted.dtype).eps, 2e-3)  # the second is for TF32
    found, wanted = (x.float().nan_to_num(0.0, 0.0, 0.0) for x in (found, wanted))
    return bool((found - wanted).norm() <= tolerance * wanted.norm())


def _places(operator: Operator, role: str | None, model: torch.nn.Module) -> tuple[dict[str, Any], str]:
    """A new `forward` for each module that the function stands for, and what to say if there is none."""
    free = {path: module for path, module in model.named_modules() if "forward" not in vars(module)}
    if original := getattr(operator.router.reference, "stands_for", None):
        plugging.operators[key := operator.op.name()] = operator
        alike = {path: module for path, module in free.items() if _is_like(module, original)}
        kind = original["classes"][""]
        if alike and not _computes(operator, next(iter(alike.values())), original):
            return {}, f"{kind} no longer computes what was captured"
        forwards = {path: functools.partial(_forward, key, module) for path, module in alike.items()}
        return forwards, f"the model has no unpatched {kind} with the captured settings and shapes"
    if role == "rms_norm":
        found = {path: module for path, module in free.items() if norms.is_rms_norm(module)}
        forwards = {path: functools.partial(norms.norm_forward(operator), module) for path, module in found.items()}
        return forwards, "the model has no unpatched module that computes a plain RMSNorm"
    if role in ("attention", "varlen_attention"):
        return {}, "it needs a transformers model whose attention is sdpa"
    return {}, "it stands for no module, so call it yourself"


def _switch_attention(
    dense: Operator | None, packed: Operator | None, model: Any, undoing: contextlib.ExitStack
) -> list[str]:
    if not hasattr(model, "set_attn_implementation") or model.config._attn_implementation != "sdpa":
        return []
    undoing.callback(model.set_attn_implementation, "sdpa")
    if attending.register_attention(dense, packed, model) != model.config._attn_implementation:  # a model may decline
        return []
    return [path for path, module in model.named_modules() if hasattr(module, "is_causal")] or [""]


def _why_idle(operator: Operator, model: torch.nn.Module) -> str | None:
    cards = [devices.card_of(device) for device in {weight.device for weight in model.parameters()}]
    if cards and not any(cards):
        return "it is on no GPU"
    try:
        for card in filter(None, cards):
            operator.router.tables_for(card)
    except Outside as outside:
        return str(outside)
    return None


def _restore(module: torch.nn.Module, forward: Callable[..., Any]) -> None:
    if vars(module).get("forward") is forward:  # another's later patch is theirs to undo
        del vars(module)["forward"]


def _read(module: Any, path: str) -> Any:
    for name in path.split(".") if path else ():
        module = getattr(module, name, _MISSING)
    return module


def _is_like(module: torch.nn.Module, original: dict[str, Any]) -> bool:
    parts = dict(module.named_modules(remove_duplicate=False))
    if {path: import_name(type(part)) for path, part in parts.items()} != original["classes"]:
        return False
    # A kernel calls no child, so what was added to one would be lost.
    if any(x._forward_hooks or x._forward_pre_hooks or "forward" in vars(x) for path, x in parts.items() if path):
        return False
    if any(name in held_by(parts[owner]) for owner, _, name in (path.rpartition(".") for path in original["unset"])):
        return False
    shapes = {path: getattr(_read(module, path), "shape", None) for path in original["weights"]}
    return shapes == original["weights"] and _has_settings(module, original)


def _has_settings(module: torch.nn.Module, original: dict[str, Any]) -> bool:
    for path, value in original["settings"].items():
        if isinstance(found := _read(module, path), torch.Tensor) or found != value:
            return False
    return True


def _computes(operator: Operator, module: torch.nn.Module, original: dict[str, Any]) -> bool:
    """A class may have been edited since, and kept its name."""
    count = len(original["arguments"])
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        inputs = draw(operator.task.domain, operator.task.small, torch.device("cpu"), None)
        call = dict(zip(original["arguments"], inputs, strict=False)) | original["options"]
        weights = dict(zip(original["weights"], inputs[count:], strict=True))
        double = _without_hooks(module)
        try:
            found = torch.func.functional_call(double, weights, (), call, tie_weights=False)
        except Exception:
            return False
        return agree(found, operator.router.reference(*inputs))


def _without_hooks(module: torch.nn.Module) -> torch.nn.Module:
    """A shallow copy, whose call the model's hooks don't see."""
    double = object.__new__(type(module))
    vars(double).update(vars(module), _forward_hooks={}, _forward_pre_hooks={})
    return double


def _forward(key: str, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Under `torch.compile` the module's own code is left for the compiler to fuse."""
    if not torch.compiler.is_compiling() and not torch._C._is_any_autocast_enabled():
        operator = plugging.operators[key]
        original = operator.router.reference.stands_for  # type: ignore[attr-defined]
        call = named_arguments(module, args, kwargs) or {}
        inputs = [call.pop(name, None) for name in original["arguments"]]
        is_plain = not any(isinstance(value, torch.Tensor) for value in call.values())
        if is_plain and call == original["options"] and _has_settings(module, original):
            inputs += [_read(module, path) for path in original["weights"]]
            if (winner := operator.may_serve(inputs)) and winner.runs == "kernel":
                return operator(*inputs)
    return type(module).forward(module, *args, **kwargs)
