"""Small logs, and ways to change and judge them, for the tests of `offline`."""

import numpy as np
import torch

import orl_torch as orl
from orl_torch import envs

GRID = envs.gridworld(12)
GRID_LOG = orl.sample(GRID.mdp, envs.logging_policy(GRID), 400)
COLUMNS = ("episode", "state", "action", "next_state", "reward", "step", "terminated", "truncated")


def changed(log, **columns):
    return orl.Log(**{name: getattr(log, name) for name in COLUMNS} | columns)


def worth(mdp, policy):
    return orl.evaluate(mdp, policy).value.item()


def covers(estimate, truth):
    return estimate.lower <= truth <= estimate.upper


def bandit(actions, rewards, states=None, **more):
    n = len(actions)
    states = [0] * n if states is None else states
    return orl.Log(range(n), states, actions, [-1] * n, rewards, truncated=[True] * n, **more)


def noisy(seed, episodes=300, horizon=4, states=4, actions=3, going=0.9, logged=True):
    """A random MDP whose episodes may end early, and its log with noisy rewards."""
    rng = np.random.default_rng(seed)
    kernel = orl.DenseKernel(
        torch.tensor(going * rng.dirichlet(np.ones(states), (states, actions)))
    )
    mdp = orl.MDP(kernel, rng.random((states, actions)), horizon)
    behavior = torch.tensor(rng.dirichlet(np.full(actions, 5.0), states))
    log = orl.sample(mdp, behavior, episodes, seed)
    reward = log.reward + torch.tensor(rng.normal(0, 0.5, len(log)))
    propensity = behavior[log.state, log.action] if logged else None
    labels = {"state_labels": states, "action_labels": actions}
    return mdp, changed(log, reward=reward, propensity=propensity, **labels)


def random_policy(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).dirichlet(np.ones(shape[-1]), shape[:-1]))


def episodes(log):
    """Each episode as a list of (state, action, reward, next state or None, propensity)."""
    found = {}
    for i in log.step.argsort(stable=True).tolist():
        following = None if log.terminated[i] else int(log.next_state[i])
        chance = None if log.propensity is None else float(log.propensity[i])
        row = int(log.state[i]), int(log.action[i]), float(log.reward[i]), following, chance
        found.setdefault(int(log.episode[i]), []).append(row)
    return [found[key] for key in sorted(found)]
