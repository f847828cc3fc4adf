"""Changes the seeds' Triton code one place at a time, and counts the mutants that the harness rejects.

python -m benchmarks.mutation [--each 4] [--verdicts FILE]

With --verdicts, those caught on an earlier run are not judged again, so that a CPU can take the first pass and
a GPU only the survivors.
"""

import argparse
import ast
import copy
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from autoforge.harness.client import Harness
from autoforge.jobs import ClimbJob, HarnessOptions
from autoforge.kernel import Kernel
from autoforge.records import Climb
from autoforge.task.load import BUNDLED_SEEDS, load_task
from benchmarks.common import perform, print_table

SEEDS = ["rms_norm/rows.py", "attention/flash.py", "paged_decode/split_kv.py", "column_sparse_attention/gather.py"]
_SIZES = {"N", "D", "S", "K", "PAGE", "kv_heads", "table_width", "chunks"}


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _drop_mask(node: ast.expr) -> ast.expr | None:
    if not isinstance(node, ast.Call):
        return None
    name = ast.unparse(node.func)
    kept = {"tl.load": 1, "tl.store": 2}.get(name, len(node.args))
    if name == "tl.where":
        return node.args[1]
    return ast.Call(node.func, node.args[:kept], node.keywords) if len(node.args) > kept else None


def _move_bound(node: ast.expr) -> ast.expr | None:
    swaps: dict[type, ast.cmpop] = {ast.Lt: ast.LtE(), ast.LtE: ast.Lt(), ast.GtE: ast.Gt()}
    if isinstance(node, ast.Compare) and type(node.ops[0]) in swaps:
        return ast.Compare(node.left, [swaps[type(node.ops[0])]], node.comparators)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "tl.cdiv":
        return _parse("tl.maximum(({}) // ({}), 1)".format(*map(ast.unparse, node.args)))
    return None


def _shorten_stride(node: ast.expr) -> ast.expr | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and ast.unparse(node.right) in _SIZES:
        return _parse(f"({ast.unparse(node.left)}) * ({ast.unparse(node.right)} - 1)")
    return None


def _narrow(node: ast.expr) -> ast.expr | None:
    text = ast.unparse(node)
    is_sum = isinstance(node, ast.Call) and ast.unparse(node.func) in ("tl.dot", "tl.sum")
    return (
        _parse(f"{text}.to(tl.bfloat16).to(tl.float32)")
        if is_sum
        else _parse("tl.int32")
        if text == "tl.int64"
        else None
    )


def _rescale(node: ast.expr) -> ast.expr | None:
    is_factor = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in ("scale", "eps", "shrink")
    return _parse(f"({ast.unparse(node)} * 1.03)") if is_factor else None


KINDS: dict[str, Callable[[ast.expr], ast.expr | None]] = {
    "mask": _drop_mask,
    "bound": _move_bound,
    "stride": _shorten_stride,
    "type": _narrow,
    "scale": _rescale,
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    change: str
    source: str


def mutants(seed: str, kind: str) -> Iterator[Mutant]:
    tree = ast.parse((BUNDLED_SEEDS / seed).read_text())
    for index, node in enumerate(_kernel_expressions(tree)):
        if (changed := KINDS[kind](copy.deepcopy(node))) is not None:
            mutated = copy.deepcopy(tree)
            _Swap(_kernel_expressions(mutated)[index], changed).visit(mutated)
            change = f"{seed}:{node.lineno}:{node.col_offset} `{ast.unparse(node)}` to `{ast.unparse(changed)}`"
            yield Mutant(kind, change, ast.unparse(mutated))


def _kernel_expressions(tree: ast.Module) -> list[ast.expr]:
    kernels = [f for f in tree.body if isinstance(f, ast.FunctionDef) and f.decorator_list]
    return [node for kernel in kernels for line in kernel.body for node in ast.walk(line) if isinstance(node, ast.expr)]


class _Swap(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)


def judge(seed: str, pending: list[Mutant]) -> Iterator[tuple[Mutant, str | None]]:
    """Each mutant, with where it was caught."""
    task, kernel = load_task(seed.partition("/")[0]), Kernel.read(BUNDLED_SEEDS / seed, origin="seed", trusted=False)
    jobs = [ClimbJob(replace(kernel, source=mutant.source), {}, task.region()) for mutant in pending]
    with tempfile.TemporaryDirectory() as cache, Harness(task, HarnessOptions(Path(cache))) as harness:
        ready = harness.ready()
        assert ready
        for index, climb in perform(harness, jobs, at_once=min(ready.cores, 3)):
            assert isinstance(climb, Climb)
            device = "GPU" if ready.environment.timed else "CPU"
            yield pending[index], f"{device} {climb.verdict.stage}" if climb.verdict.status == "rejected" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=4, help="mutants of each kind, for each seed")
    parser.add_argument("--verdicts", type=Path)
    options = parser.parse_args()
    is_resumed = options.verdicts and options.verdicts.exists()
    caught: dict[str, str | None] = json.loads(options.verdicts.read_text()) if is_resumed else {}
    drawn: list[Mutant] = []
    for seed in SEEDS:
        every = (list(mutants(seed, kind)) for kind in KINDS)
        own = [m for of_kind in every for m in random.Random(0).sample(of_kind, min(len(of_kind), options.each))]
        drawn += own
        for mutant, where in judge(seed, [mutant for mutant in own if not caught.get(mutant.change)]):
            caught[mutant.change] = where
            if options.verdicts:
                options.verdicts.write_text(json.dumps(caught, indent=1))
    groups = {kind: [m for m in drawn if m.kind == kind] for kind in KINDS} | {"all": drawn}
    found = {kind: [caught[m.change] or "" for m in group] for kind, group in groups.items()}
    rows = (
        [kind, len(own), *(sum(w.startswith(d) for w in own) for d in ("CPU", "GPU")), own.count("")]
        for kind, own in found.items()
    )
    print_table(["Change", "Mutants", "Caught on a CPU", "Caught on a GPU", "Survived"], rows)
    print(*(f"- {mutant.change}" for mutant in drawn if not caught[mutant.change]), sep="\n")


if __name__ == "__main__":
    main()
