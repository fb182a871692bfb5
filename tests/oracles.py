"""Brute-force answers in NumPy that share no code with the package."""

import itertools
from collections import Counter

import numpy as np


class Table:
    """An unbatched MDP as full per-step arrays."""

    def __init__(self, mdp):
        self.H, self.S, self.A = shape = mdp.horizon, mdp.states, mdp.actions
        self.P = np.broadcast_to(numpy(mdp.kernel.to_dense()), (*shape, self.S))
        self.r = np.broadcast_to(numpy(mdp.rewards), shape)
        self.allowed = np.broadcast_to(numpy(mdp.allowed), shape)
        self.alive, self.initial = ~numpy(mdp.terminal), numpy(mdp.initial)
        self.discount = mdp.discount

    def paths(self, policy, step, state, chance=1.0):
        """(step, state, action, probability) for every branch of the tree of trajectories."""
        if step == self.H or not self.alive[state] or chance == 0:
            return
        for action in range(self.A):
            taken = chance * policy[step, state, action]
            yield step, state, action, taken
            for target in range(self.S):
                moved = taken * self.P[step, state, action, target]
                yield from self.paths(policy, step + 1, target, moved)

    def value_by_paths(self, policy, step, state):
        branches = self.paths(policy, step, state)
        return sum(p * self.discount ** (h - step) * self.r[h, s, a] for h, s, a, p in branches)

    def occupancy_by_paths(self, policy):
        visits = np.zeros((self.H, self.S, self.A))
        for start in range(self.S):
            for h, s, a, p in self.paths(policy, 0, start, self.initial[start]):
                visits[h, s, a] += p
        return visits

    def q(self, policy, rewards=None):
        """Q [..., H, S, A] for policies and rewards with leading axes. No policy: the optimum."""
        rewards = self.r if rewards is None else rewards
        v, steps = np.zeros(self.S), []
        for h in reversed(range(self.H)):
            q = rewards[..., h, :, :] + self.discount * np.einsum("san,...n->...sa", self.P[h], v)
            steps.append(q * self.alive[:, None])
            if policy is None:
                v = np.where(self.allowed[h], steps[-1], -np.inf).max(-1)
            else:
                v = (policy[..., h, :, :] * steps[-1]).sum(-1)
        shape = (*v.shape, self.A)
        return np.stack([np.broadcast_to(q, shape) for q in steps[::-1]], -3)

    def v(self, policy, rewards=None):
        return (self.q(policy, rewards) * policy).sum(-1)

    def greedy(self, rewards=None):
        return np.eye(self.A)[np.where(self.allowed, self.q(None, rewards), -np.inf).argmax(-1)]

    def deterministic_policies(self, from_step=0):
        """All of them [N, H, S, A]; before `from_step`, the first allowed action."""
        choices = [
            np.flatnonzero(self.allowed[h, s])[: None if h >= from_step else 1]
            for h in range(self.H)
            for s in range(self.S)
        ]
        actions = np.array(list(itertools.product(*choices))).reshape(-1, self.H, self.S)
        return np.eye(self.A)[actions]


def numpy(tensor):
    return tensor.detach().cpu().numpy()


def policy_errors(true, fitted, policies):
    difference = fitted.q(policies)[..., 0, :, :] - true.q(policies)[..., 0, :, :]
    return (np.abs(difference) * true.allowed[0]).max((-2, -1))


def global_error(true, fitted):
    return policy_errors(true, fitted, true.deterministic_policies(from_step=1)).max()


def distance_from_optimal(fitted, policies):
    return (fitted.v(fitted.greedy()) - fitted.v(policies)).max((-2, -1))


def local_error_by_search(true, fitted, eps_opt, rng, samples=3000):
    """The best class member among deterministic policies and their mixes with the optimum."""
    corners = fitted.deterministic_policies(from_step=1)
    corners[:, 0] = fitted.greedy()[0]
    best = fitted.greedy()
    share = rng.random((samples, fitted.H, fitted.S, 1)) ** rng.choice(
        [1, 3, 9], (samples, 1, 1, 1)
    )
    mixes = best + share * (corners[rng.integers(len(corners), size=samples)] - best)
    policies = np.concatenate([corners, mixes, best[None]])
    members = policies[distance_from_optimal(fitted, policies) <= eps_opt]
    return policy_errors(true, fitted, members).max()


def gaps(true, fitted, rewards):
    """The suboptimality of the fitted plan for each of `rewards` [..., T, S, A]."""
    rewards = np.broadcast_to(rewards, (*rewards.shape[:-3], true.H, true.S, true.A))
    lost = true.v(true.greedy(rewards), rewards) - true.v(fitted.greedy(rewards), rewards)
    return lost[..., 0, :].max(-1)


def reward_free_by_search(true, fitted, per_step, rng, samples=1000, rounds=4):
    """The best of random rewards, refined around the leader."""
    shape = (samples, true.H if per_step else 1, true.S, true.A)
    rewards = np.clip(rng.uniform(-0.5, 1.5, shape), 0, 1)
    for spread in np.geomspace(0.3, 0.02, rounds):
        leader = rewards[gaps(true, fitted, rewards).argmax()]
        rewards = np.clip(leader + spread * rng.standard_normal(shape), 0, 1)
        rewards[0] = leader
    return gaps(true, fitted, rewards).max()


def count_estimate(log, states, actions, per_step=False):
    """n(s, a, s') / n(s, a) by a dictionary [T, S, A, S]; NaN where unvisited."""
    steps = log.step.tolist() if per_step else [0] * len(log)
    rows = list(zip(steps, log.state.tolist(), log.action.tolist(), strict=True))
    visits = Counter(rows)
    table = np.full((max(steps) + 1, states, actions, states), np.nan)
    for pair in visits:
        table[pair] = 0
    for (pair, target), n in Counter(zip(rows, log.next_state.tolist(), strict=True)).items():
        table[(*pair, target)] = n / visits[pair]
    return table
