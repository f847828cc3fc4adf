"""Which kernels a model is shown: a parent, a mate from other cells, and elites to contrast with them."""

import random
from collections import Counter
from collections.abc import Collection, Sequence

from autoforge.agents.evidence import Evidence
from autoforge.agents.notebook import Notebook
from autoforge.journal import MOVES
from autoforge.kernel import Kernel

PRESSURE = 6  # a kernel a tenth slower is drawn about half as often
PLANNED = 4.0  # how much likelier a kernel is drawn while it has an open idea


def draw_parent(
    elites: Sequence[Kernel], evidence: Evidence, notebook: Notebook, planned: Collection[str], rng: random.Random
) -> Kernel:
    """The fast and the little explored are favoured."""
    children = Counter(exchange.brief.parents[0] for exchange in notebook.asked(*MOVES) if exchange.brief.parents)
    weights = [
        max(evidence.fitness(key) ** PRESSURE, 1e-12) / (1 + children[key]) * (PLANNED if key in planned else 1)
        for key in (kernel.id for kernel in elites)
    ]
    return rng.choices(elites, weights)[0]


def contrasting(parent: Kernel, elites: Sequence[Kernel], evidence: Evidence) -> list[Kernel]:
    """The others that hold a cell, those that behave otherwise than the parent first, and then the fastest."""
    own = evidence.behaviours(parent.id)
    others = [kernel for kernel in elites if kernel.id != parent.id and kernel.id in evidence.cells]
    return sorted(others, key=lambda kernel: (evidence.cells[kernel.id] <= own, -evidence.fitness(kernel.id)))
