"""A small log as plain rows, ways to save it, and a log's content whatever its ids."""

import csv
import io

import numpy as np

import orl_torch as orl

NAMES = ("episode", "step", "state", "action", "next_state", "reward")


def visits(episodes=30, steps=4, seed=0):
    """A dictionary of columns."""
    rng, rows = np.random.default_rng(seed), np.arange(episodes * steps)
    path = rng.integers(3, size=(episodes, steps + 1))
    actions, rewards = rng.integers(2, size=len(rows)), rng.integers(9, size=len(rows))
    columns = (
        rows // steps,
        rows % steps,
        path[:, :-1].ravel(),
        actions,
        path[:, 1:].ravel(),
        rewards,
    )
    return dict(zip(NAMES, columns, strict=True))


def without(table, *names):
    return {name: column for name, column in table.items() if name not in names}


def taken(table, rows):
    return {name: np.asarray(column)[rows] for name, column in table.items()}


def as_text(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [table, *zip(*table.values(), strict=True)]
    )
    return text.getvalue()


def content(source, **options):
    """Each episode's (state, action, next state, reward, terminated), in order."""
    log = source if isinstance(source, orl.Log) else orl.read_log(source, **options)
    states, episodes = [*map(str, log.state_labels), ""], {}
    columns = (
        log.episode,
        log.step,
        log.state,
        log.action,
        log.next_state,
        log.reward,
        log.terminated,
    )
    for episode, _, s, a, following, *rest in sorted(
        zip(*(x.tolist() for x in columns), strict=True)
    ):
        row = states[s], str(log.action_labels[a]), states[following], *rest
        episodes.setdefault(episode, []).append(row)
    return sorted(episodes.values())
