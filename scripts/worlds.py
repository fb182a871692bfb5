"""Known MDPs whose logs break the pooled Markov table in the ways that real logs do."""

from dataclasses import dataclass

import numpy as np
import torch

import orl_torch as orl


@dataclass
class World:
    """A kernel [H, S, A, S], whose lost mass ends the episode, and mean rewards [H, S, A].

    Attributes:
        logger: relative chances [H, S, A]. Like the kernel and rewards, it may omit leading axes.
        shown: the label [S] under which the log shows each true state.
        noise: "normal", "heavy" (Student's t with 3 degrees) or "binary" rewards.
        dropout: the chance [S] that the record stops after a row in that state.
        logged: whether the propensities are kept.
        visits: the episodes of each person, who has an effect of their own on every reward.
        flagged: whether the last step is marked as terminated.
    """

    horizon: int
    episodes: int
    kernel: np.ndarray
    rewards: np.ndarray
    logger: np.ndarray | float = 1.0
    start: np.ndarray | None = None
    shown: np.ndarray | None = None
    noise: str = "normal"
    dropout: np.ndarray | None = None
    logged: bool = False
    visits: int = 1
    flagged: bool = False

    def __post_init__(self):
        states, actions = self.kernel.shape[-3:-1]
        shape = (self.horizon, states, actions)
        rewards, logger = (
            torch.tensor(np.broadcast_to(x, shape), dtype=torch.float64)
            for x in (self.rewards, self.logger)
        )
        start = np.ones(states) if self.start is None else np.asarray(self.start, float)
        kernel = orl.DenseKernel(torch.tensor(self.kernel))
        self.mdp = orl.MDP(kernel, rewards, self.horizon, start / start.sum(), per_step=True)
        self.behavior = logger / logger.sum(-1, keepdim=True)
        self.shown = np.arange(states) if self.shown is None else np.asarray(self.shown)

    def worth(self, policy):
        """Of a policy [H, labels, A] that sees only what the log shows."""
        return orl.evaluate(self.mdp, policy[:, self.shown]).value.item()

    def target(self, rng):
        """A random deterministic policy, among the actions that the logger takes at each step."""
        offered = self.behavior.sum(1, keepdim=True) > 0
        draws = torch.from_numpy(rng.random((self.horizon, self.shown.max() + 1, self.mdp.actions)))
        return torch.eye(self.mdp.actions).double()[(draws * offered).argmax(-1)]

    def draw(self, rng):
        """A log, with no next state in any last row."""
        true = orl.sample(self.mdp, self.behavior, self.episodes, int(rng.integers(2**31)))
        step, state, episode = true.step, true.state, true.episode_index
        stop = torch.full((self.episodes,), self.horizon - 1)
        if self.dropout is not None:
            drops = torch.from_numpy(rng.random(len(true)) < self.dropout[state.numpy()])
            stop.scatter_reduce_(0, episode[drops], step[drops], "amin")
        last = true.terminated | (step == stop[episode])
        ended = true.terminated | (self.flagged & (step == self.horizon - 1))
        shown = torch.from_numpy(self.shown)
        log = orl.Log(
            episode,
            shown[state],
            true.action,
            shown[true.next_state].masked_fill(last, -1),
            self._paid(true.reward.numpy(), episode.numpy() // self.visits, rng),
            step,
            ended,
            last & ~ended,
            int(shown.max()) + 1,
            self.mdp.actions,
            self.behavior[step, state, true.action] if self.logged else None,
            episode // self.visits if self.visits > 1 else None,
        )
        return log.select(step <= stop[episode])

    def _paid(self, means, person, rng):
        if self.noise == "binary":
            return 1.0 * (rng.random(len(means)) < means)
        draws = (
            rng.standard_t(3, len(means)) if self.noise == "heavy" else rng.normal(size=len(means))
        )
        return means + draws + (self.visits > 1) * rng.normal(size=person.max() + 1)[person]


def _kernel(rng, states, actions, *steps, spread=1.0):
    return rng.dirichlet(np.full(states, spread), (*steps, states, actions))


def _with_hidden(kernel, hidden):
    """The kernel over (hidden, shown) states, where `hidden` [K, A, K] moves by itself."""
    joint = np.einsum("kal,sat->ksalt", hidden, kernel)
    return joint.reshape(len(hidden) * len(kernel), kernel.shape[1], -1)


def markov(rng):
    """The control: one table holds, and the logger favours some actions in each state."""
    return World(12, 1500, _kernel(rng, 8, 3), rng.random((8, 3)), 0.3 + rng.random((8, 3)))


def ragged(rng):
    """One table holds, and episodes end at rates that depend on the pair."""
    kernel = _kernel(rng, 6, 3) * rng.uniform(0.7, 0.98, (6, 3, 1))
    return World(30, 1500, kernel, rng.random((6, 3)))


def ragged_stages(rng):
    """Each step has its own table, and episodes end along the way."""
    kernel = _kernel(rng, 4, 2, 15) * rng.uniform(0.6, 0.95, (15, 4, 2, 1))
    return World(15, 3000, kernel, rng.random((15, 4, 2)), 0.3 + rng.random((4, 2)))


def dropout(rng):
    """The steps differ, and records break off more often in the states that pay little."""
    rewards = rng.random((8, 5, 2)) + np.arange(5)[:, None] / 2
    kernel = 0.5 * _kernel(rng, 5, 2) + 0.5 * np.eye(5)[:, None]
    return World(8, 3000, kernel, rewards, dropout=np.linspace(0.3, 0.02, 5))


def long_drift(rng):
    """Over 60 steps, the rewards drift from one table to another."""
    rewards = np.linspace(rng.random((4, 2)), rng.random((4, 2)), 60)
    return World(60, 600, _kernel(rng, 4, 2), rewards)


def faint_drift(rng):
    """A drift in the rewards and in the logger, near the edge of what the tests can see."""
    late = np.linspace(0.3, 0.7, 10)[:, None, None]
    logger = np.concatenate([1 - late, late], -1)
    return World(10, 500, _kernel(rng, 3, 2), 0.4 * late + rng.random((3, 2)) / 2, logger)


def rare_rewards(rng):
    """About one row in 200 pays."""
    return World(10, 2000, _kernel(rng, 6, 3), rng.random((6, 3)) / 100, noise="binary")


def rare_at_the_end(rng):
    """Only the last of six steps can pay, rarely, and it is marked as terminated."""
    rewards = np.zeros((6, 5, 2))
    rewards[-1] = np.linspace(0, 0.06, 5)[:, None]
    kernel = _kernel(rng, 5, 2, spread=0.5) * 0.93
    return World(6, 4000, kernel, rewards, noise="binary", flagged=True)


def heavy_tails(rng):
    """The steps differ, and the noise has no third moment."""
    return World(4, 1500, _kernel(rng, 3, 3, 4), rng.random((4, 3, 3)), noise="heavy")


def hidden_type(rng):
    """A lasting type, which the log lacks, shifts the rewards and the next state."""
    kernel = np.zeros((8, 2, 8))
    kernel[:4, :, :4], kernel[4:, :, 4:] = _kernel(rng, 4, 2), _kernel(rng, 4, 2)
    rewards = rng.random((8, 2)) + np.repeat([0, 1], 4)[:, None]
    return World(8, 2000, kernel, rewards, shown=np.arange(8) % 4)


def delayed(rng):
    """An action costs now and pays three steps later. The state does not show it."""
    queue = np.arange(8)
    hidden = np.eye(8)[(2 * queue[:, None] + np.arange(2)) % 8]
    rewards = np.repeat(queue // 4, 2)[:, None] - [0, 0.4] + np.tile(rng.random((2, 2)) / 4, (8, 1))
    kernel = _with_hidden(_kernel(rng, 2, 2), hidden)
    return World(10, 4000, kernel, rewards, start=np.arange(16) < 2, shown=np.arange(16) % 2)


def fatigue(rng):
    """An action pays now, but each use lowers all later rewards, over 24 steps."""
    uses = np.arange(25)
    hidden = np.eye(25)[np.minimum(uses[:, None] + np.arange(2), 24)]
    rewards = np.repeat(-0.08 * uses, 2)[:, None] + [0, 0.6] + np.tile(rng.random((2, 1)), (25, 1))
    kernel = _with_hidden(_kernel(rng, 2, 2), hidden)
    return World(24, 2000, kernel, rewards, start=np.arange(50) < 2, shown=np.arange(50) % 2)


def sticky(rng):
    """The logger tends to repeat its last action, and a change of action has a cost."""
    hidden = np.eye(3)[None].repeat(3, 0)
    same = np.repeat(np.eye(3), 3, 0)
    rewards = np.tile(rng.random((3, 3)), (3, 1)) - 0.5 * (1 - same)
    kernel = _with_hidden(_kernel(rng, 3, 3), hidden)
    return World(6, 3000, kernel, rewards, 1 + 3 * same, np.arange(9) < 3, np.arange(9) % 3)


def hidden_logged(rng):
    """The logger sees a slow condition that the log lacks, and keeps its propensities."""
    hidden = np.array([[[0.9, 0.1], [0.8, 0.2]], [[0.1, 0.9], [0.3, 0.7]]])
    sick = np.repeat([0, 1], 3)[:, None]
    kernel = _with_hidden(_kernel(rng, 3, 2), hidden)
    rewards = np.tile(rng.random((3, 2)), (2, 1)) - sick
    logger = np.where(sick, [1, 3], [3, 1])
    return World(8, 3000, kernel, rewards, logger, shown=np.arange(6) % 3, logged=True)


def trial(rng):
    """Two stages with the same state labels, and two treatments of their own each."""
    logger = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])[:, None]
    return World(2, 600, _kernel(rng, 3, 4), rng.random((3, 4)) + logger[1], logger)


def people(rng):
    """Each of 150 people has eight episodes, and an effect of their own."""
    return World(4, 1200, _kernel(rng, 3, 2), rng.random((3, 2)), visits=8)


def thin_stages(rng):
    """Sixty states that mean something else at each step, and a logger with habits in each."""
    logger = rng.dirichlet(np.ones(3), 60) + 0.05
    rewards = rng.random((5, 60, 3)) + 2 * rng.random((5, 1, 1))
    return World(5, 800, _kernel(rng, 60, 3, 5, spread=0.1), rewards, logger)


def few_episodes(rng):
    """Forty episodes whose steps differ."""
    return World(4, 40, _kernel(rng, 3, 2, 4), 2 * rng.random((4, 3, 2)))


WORLDS = [markov, ragged, ragged_stages, dropout, long_drift, faint_drift, rare_rewards]
WORLDS += [rare_at_the_end, heavy_tails, hidden_type, delayed, fatigue, sticky, hidden_logged]
WORLDS += [trial, people, thin_stages, few_episodes]
