"""Triton's interpreter, made quicker and taught to run a team's programs side by side.

A program runs as far ahead as its meetings let it, and only then does the next take over. So one
that reads too early finds NaN, and a miscounted meeting is a deadlock. This cannot show a race
between the threads of one program, nor a fault in the order of a GPU's memory.
"""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from triton.runtime import interpreter

builder = interpreter.interpreter_builder
builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)  # never reported
_patched = set()


def _patch_once(function, patch=interpreter._patch_lang):
    """Triton patches its language at every call of every function, which takes most of the time."""
    if function.__module__ not in _patched:
        _patched.add(function.__module__)
        patch(function)
    return SimpleNamespace(restore=lambda: None)


interpreter._patch_lang = _patch_once


class Team:
    """Takes turns among `size` threads, each of which is one program of every member's team."""

    def __init__(self, size):
        self.size, self.waiting, self.polls = size, list(range(size)), 0
        self.turn, self.own = threading.Condition(), threading.local()

    def run(self, rank, launch):
        self.own.rank = rank
        with self.turn:
            self.turn.wait_for(lambda: self.waiting[0] == rank)
            try:
                launch()
            finally:
                self.waiting.pop(0)
                self.turn.notify_all()

    def before_atomic(self, added):
        self.polls = 0 if added else self.polls + 1
        assert self.polls < 10 * self.size, "the team is in a deadlock"
        if self.polls > 1:
            place = builder.grid_idx
            self.waiting.append(self.waiting.pop(0))
            self.turn.notify_all()
            self.turn.wait_for(lambda: self.waiting[0] == self.own.rank)
            builder.grid_idx = place


def run_teams_side_by_side(monkeypatch):
    """Gives a list that collects the size of each launch's team."""
    run, atomic, sizes = interpreter.InterpretedFunction.run, builder.create_atomic_rmw, []

    def run_team(program, *operands, grid, **options):
        members, size = grid
        assert size == 1 or options["launch_cooperative_grid"]
        team = Team(size)
        sizes.append(size)

        def launch():
            with interpreter.np.errstate(all="ignore"):
                run(program, *operands, grid=(members, 1), **options)

        def set_index(member, *_):
            builder.grid_idx, builder.grid_dim = (member, team.own.rank, 0), (members, size, 1)

        def take_turns(operation, pointer, added, *rest):
            team.before_atomic(added.data.any())
            return atomic(operation, pointer, added, *rest)

        monkeypatch.setattr(builder, "set_grid_idx", set_index)
        monkeypatch.setattr(builder, "create_atomic_rmw", take_turns)
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(team.run, range(size), [launch] * size))

    monkeypatch.setattr(interpreter.InterpretedFunction, "run", run_team)
    return sizes
