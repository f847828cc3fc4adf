"""Decides what to ask next, and of which model."""

import random
import secrets
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from autoforge.agents import selection
from autoforge.agents.bandit import Pull, choose
from autoforge.agents.evidence import Evidence
from autoforge.agents.model import Model
from autoforge.agents.notebook import Exchange, Notebook
from autoforge.agents.options import Mechanisms
from autoforge.agents.prompts import Prompts
from autoforge.agents.turns import TUNE, TuningTurns
from autoforge.journal import MOVES, Brief, Idea, Move, Request
from autoforge.kernel import Kernel

MOVES_BETWEEN_PLANS = 2  # so that a planner that gives nothing can't take every call
MOVES_BETWEEN_REFLECTIONS = 8
GUIDANCE_POOL = 4
BUILT = ("worked", "no gain", "untimed")


@dataclass(frozen=True)
class Situation:
    evidence: Evidence
    kernels: Mapping[str, Kernel]  # with those that are no longer candidates, which a repair may still need
    unjudged: set[str]  # kernels that have no appraisal yet
    models: Sequence[Model]  # those that are ready
    room: float  # for new kernels, repairs apart
    is_last_call: bool  # that the cap allows, so that only a kernel is worth asking for
    turns: TuningTurns | None  # None unless the tuner could take a turn


@dataclass(frozen=True)
class Order:
    model: Model
    request: Request
    brevity: int


class Chooser(Protocol):
    def next(self, now: Situation) -> Order | None:
        """None if nothing is to be asked until something has changed."""


class Director:
    def __init__(self, notebook: Notebook, prompts: Prompts, mechanisms: Mechanisms) -> None:
        self._notebook, self._prompts, self._mechanisms = notebook, prompts, mechanisms
        self._random = random.Random()

    def next(self, now: Situation) -> Order | None:
        if brief := self._repair():
            return self._order(brief, now.models, now, [])
        # A round trip through a mailbox is slow, so its prompts wait for all the results that are about to come.
        models = [model for model in now.models if not (model.mailbox and now.unjudged)]
        if not models or now.room <= 0:
            return None
        elites = self._elites(now)
        brief = self._reflection(now) or (
            self._step(elites, now) if elites else Brief("draft", guidance=self._guidance())
        )
        if brief is None:
            return None
        others = selection.contrasting(now.kernels[brief.parents[0]], elites, now.evidence) if brief.parents else []
        return self._order(brief, models, now, [kernel for kernel in others if kernel.id not in brief.parents])

    def _order(self, brief: Brief, models: Sequence[Model], now: Situation, elites: Sequence[Kernel]) -> Order:
        model = self._model(models)
        brevity, number = model.brevity, len(self._notebook.exchanges) + 1
        prompt = self._prompts.build(brief, self._notebook, now.evidence, now.kernels, elites, brevity)
        key = f"{number:04}-{brief.role}-{secrets.token_hex(3)}"
        return Order(model, Request(key, model.name, prompt.brief, prompt.system, prompt.text), brevity)

    def _repair(self) -> Brief | None:
        failed = next((each for each in self._notebook.exchanges.values() if each.needs_repair), None)
        if failed is None:
            return None
        parents = (failed.kernel,) if failed.kernel else failed.brief.parents
        return Brief("repair", parents, failed.brief.idea, failed.request.id, failed.brief.guidance)

    def _elites(self, now: Situation) -> list[Kernel]:
        authors = self._notebook.authors
        if not self._mechanisms.evolution:  # a starting kernel stays the parent, even once it has lost its cells
            archive = now.evidence.archive
            given = [kernel for kernel in archive.kernels.values() if kernel.id not in authors]
            return [kernel for kernel in given if archive.verdict(kernel.id).status != "rejected"]
        return now.evidence.elites(besides=now.unjudged | {key for key, author in authors.items() if author.fault})

    def _reflection(self, now: Situation) -> Brief | None:
        finished = [move for move in self._moves_since("reflect") if move.last.reward is not None]
        is_due = self._mechanisms.memory and now.evidence.timed and len(finished) >= MOVES_BETWEEN_REFLECTIONS
        return Brief("reflect", guidance=self._guidance()) if is_due and not now.is_last_call else None

    def _step(self, elites: Sequence[Kernel], now: Situation) -> Brief | None:
        """Draw a parent, and then plan for it, give the tuner a turn, or have it changed."""
        ideas = {kernel.id: self._open_ideas(kernel, now.kernels) for kernel in elites}
        planned = [key for key, own in ideas.items() if own]
        parent = selection.draw_parent(elites, now.evidence, self._notebook, planned, self._random)
        if not ideas[parent.id] and self._mechanisms.planner:
            plans = self._notebook.asked("plan")
            if plans and plans[-1].attempt is None:
                # One coder follows its own judgement meanwhile, unless it would take the last of the room.
                if now.room <= 1 or now.is_last_call or self._moves_since("plan"):
                    return None
            elif not now.is_last_call and (not plans or len(self._moves_since("plan")) >= MOVES_BETWEEN_PLANS):
                return Brief("plan", (parent.id,))
        mates = selection.contrasting(parent, elites, now.evidence)
        arms = [TUNE] * bool(now.turns) + ["edit", "rewrite"] + ["crossover"] * bool(mates)
        arm = choose(arms, [*self._move_pulls(), *(now.turns.pulls if now.turns else [])])
        if now.turns and arm == TUNE:
            now.turns.begin()
            return None
        if arm == "crossover":
            return Brief("crossover", (parent.id, mates[0].id), guidance=self._guidance())
        idea = max(ideas[parent.id], key=lambda each: each.expected_speedup, default=None)
        move: Move = "edit" if arm == "edit" else "rewrite"
        return Brief(move, (parent.id,), idea.id if idea else None, guidance=self._guidance())

    def _open_ideas(self, kernel: Kernel, kernels: Mapping[str, Kernel]) -> list[Idea]:
        """Those meant for it or an ancestor, unless the idea that they build on has no working kernel yet."""
        notebook, line = self._notebook, {kernel.id}
        while kernel.parents and kernel.parents[0] in kernels and kernel.parents[0] not in line:
            line.add((kernel := kernels[kernel.parents[0]]).id)
        return [
            idea
            for idea in notebook.ideas.values()
            if idea.kernel in line
            and notebook.fate(idea) == "open"
            and (not (base := notebook.ideas.get(idea.parent or "")) or notebook.fate(base) in BUILT)
        ]

    def _moves_since(self, role: str) -> list[Exchange]:
        asked = self._notebook.asked(role, *MOVES)
        return asked[max((at + 1 for at, each in enumerate(asked) if each.brief.role == role), default=0) :]

    def _move_pulls(self) -> list[Pull]:
        """A move is credited with what its repairs made of it, and pays for them."""
        moves = self._notebook.asked(*MOVES)
        tokens = [sum(map(_tokens, move.last.chain)) for move in moves]
        average = statistics.fmean([count for count in tokens if count] or [1])
        return [Pull(m.brief.role, _final_reward(m), count / average) for m, count in zip(moves, tokens, strict=True)]

    def _model(self, models: Sequence[Model]) -> Model:
        """By gain for a dollar, or for a token unless every price is known."""
        named, priced = {model.name: model for model in models}, all(model.price for model in models)
        pulls = [
            Pull(each.request.model, each.reward, (each.reply.usd or 0.0) if priced and each.reply else _tokens(each))
            for each in self._notebook.asked("repair", *MOVES)
        ]
        return named[choose(list(named), pulls)]

    def _guidance(self) -> str:
        """Among ours and the versions whose kernels did best. One that is untried counts as the best."""
        pulls = [Pull(move.brief.guidance or "", _final_reward(move)) for move in self._notebook.asked(*MOVES)]

        def worth(key: str) -> float:
            return statistics.fmean([p.reward for p in pulls if p.arm == key and p.reward is not None] or [1.0])

        evolved = sorted(self._notebook.guidance, key=worth)[-GUIDANCE_POOL:]
        return choose([self._prompts.first_guidance.id, *evolved], pulls)


class Replayer:
    """Asks what a recording asked, in its order, each as soon as what it was asked about is known again."""

    def __init__(self, notebook: Notebook, recorded: Sequence[Request]) -> None:
        self._notebook, self._recorded = notebook, recorded

    def next(self, now: Situation) -> Order | None:
        for request in self._recorded:
            parents, repaired = set(request.brief.parents), request.brief.repairs
            is_due = parents <= now.kernels.keys() - now.unjudged and (
                not repaired or repaired in self._notebook.exchanges
            )
            if request.id not in self._notebook.exchanges and is_due:
                return Order(now.models[0], request, 0)
        return None


def _final_reward(move: Exchange) -> float | None:
    return None if move.last.needs_repair else move.last.reward


def _tokens(exchange: Exchange) -> int:
    return exchange.reply.usage.input + exchange.reply.usage.output if exchange.reply else 0
