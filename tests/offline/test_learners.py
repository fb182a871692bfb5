"""One contract for every learner, and each baseline against a loop written from its definition."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.offline.learners import LEARNERS

from logs import bandit, changed, covers, episodes, noisy, worth

every_learner = pytest.mark.parametrize("name", LEARNERS)


@every_learner
def test_a_policy_is_a_distribution_on_the_logs_device(name, device):
    _, log = noisy(0, 40)
    log = changed(log, state_labels=6, action_labels=4).to(device)
    policy = LEARNERS[name]().policy(log, 5)
    assert (policy.shape, policy.device.type) == ((5, 6, 4), torch.device(device).type)
    assert_close(policy.sum(-1).cpu(), torch.ones(5, 6).double())
    assert policy.min() == policy[..., 3].max() == 0  # the log never shows the last action
    assert isinstance(LEARNERS[name](), orl.Learner)


@every_learner
def test_learn_hands_over_the_learners_policy_with_an_honest_value(name):
    mdp, log = noisy(1, 1500)
    learned = orl.learn(log, 4, method=name)
    assert learned.policy.equal(LEARNERS[name]().policy(log, 4))
    assert covers(learned.estimate, worth(mdp, learned.policy))
    assert learned.better == (name != "cloning")
    assert name == "cloning" or worth(mdp, learned.policy) > 0.95 * orl.plan(mdp).value


@every_learner
def test_the_order_of_rows_and_the_unit_of_reward_change_nothing(name):
    _, log = noisy(2, 80, logged=False)
    other = changed(log, reward=1e6 * log.reward).select(torch.randperm(len(log)))
    assert_close(LEARNERS[name]().policy(other, 4), LEARNERS[name]().policy(log, 4))


@every_learner
@pytest.mark.parametrize("shape", [(4, 3), (4, 4, 3)])
def test_only_allowed_actions_are_taken(name, shape):
    mdp, log = noisy(3, 600)
    best = orl.plan(mdp).policy
    allowed = (best if len(shape) == 3 else best[0]) == 0
    learned = orl.learn(log, 4, method=name, allowed=allowed)
    assert (learned.policy * ~allowed).sum() == 0
    assert covers(learned.estimate, worth(mdp, learned.policy))
    assert learned.baseline == orl.learn(log, 4, method=name).baseline
    best_left = orl.plan(mdp.with_allowed(allowed)).value
    assert name == "cloning" or worth(mdp, learned.policy) > 0.9 * best_left


@every_learner
def test_an_allowed_action_that_was_never_logged_has_no_bounds(name):
    learned = orl.learn(bandit([0, 1] * 20, np.arange(40)), 1, method=name, allowed=[[0, 0, 1]])
    assert learned.policy.tolist() == [[[0, 0, 1]]]
    assert not learned.estimate.bounded


@every_learner
def test_given_rewards_replace_the_logs(name):
    _, log = noisy(4)
    policy = LEARNERS[name]().policy(changed(log, reward=None), 4, np.eye(3)[[2] * 4], 0.5)
    assert name == "cloning" or policy[..., 2].min() > 0.8


def induction(log, horizon, discount, choose, penalty=lambda n, span: 0):
    """Backward induction on plain lists. `choose(q, n)` gives a state's action probabilities."""
    rows = {}
    for s, a, r, following, _ in (row for episode in episodes(log) for row in episode):
        rows.setdefault((s, a), []).append((r, following))
    means = [np.mean([r for r, _ in pair]) for pair in rows.values()]
    n = np.array([[len(rows.get((s, a), [])) for a in range(3)] for s in range(4)])
    later, policy = {None: 0, 0: 0, 1: 0, 2: 0, 3: 0}, []
    for _ in range(horizon):
        q = np.zeros((4, 3))
        for (s, a), pair in rows.items():
            q[s, a] = np.mean([r + discount * later[following] for r, following in pair])
            q[s, a] -= penalty(n[s, a], max(means) - min(means))
        policy.insert(0, np.array([choose(q[s], n[s]) for s in range(4)]))
        later = {None: 0, **dict(enumerate((policy[0] * q).sum(1)))}
    return torch.tensor(np.array(policy))


def greedy(q, n):
    return np.eye(3)[np.where(n > 0, q, -np.inf).argmax()]


@pytest.mark.parametrize("seed", range(4))
def test_the_baselines_are_their_definitions(seed):
    _, log = noisy(seed, 30)

    def bootstrapped(q, n):
        kept = n / n.sum() * (n < 8)
        return kept + (1 - kept.sum()) * greedy(q, n >= 8)

    def penalty(n, span):
        return 0.7 * span * math.sqrt(math.log(4 * 3 * 5 / 0.1) / n)

    for learner, expected in [
        (orl.learners.Plugin(), induction(log, 5, 0.9, greedy)),
        (orl.learners.LowerConfidenceBound(0.7, 0.1), induction(log, 5, 0.9, greedy, penalty)),
        (orl.learners.Spibb(8), induction(log, 5, 0.9, bootstrapped)),
        (orl.learners.Cloning(), induction(log, 5, 0.9, lambda q, n: n / n.sum())),
    ]:
        assert_close(learner.policy(log, 5, discount=0.9), expected)


def test_a_clone_follows_a_logger_that_looks_at_the_step():
    mdp = orl.envs.random_mdp(3, 2, 2).mdp
    logger = torch.tensor([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]).double()[:, None].expand(3, 2, 2)
    clone = orl.learners.Cloning().policy(orl.sample(mdp, logger, 4000), 3)
    assert_close(clone, logger, atol=0.05, rtol=0)


def test_a_learner_of_ones_own_sees_only_the_episodes_that_it_is_given():
    class Memoriser:
        """Repeats whatever paid in each state, and writes every answer into one tensor."""

        def __init__(self):
            self.table, self.sizes = torch.zeros(1, 50, 2), []

        def policy(self, log, horizon, rewards=None, discount=1.0):
            self.sizes.append(log.episodes)
            paid = (2 * log.state + log.action).bincount(log.reward, 100).view(50, 2)
            return self.table.copy_(torch.eye(2)[paid.argmax(-1)])

    rng, learner = np.random.default_rng(0), Memoriser()
    log = bandit(rng.integers(2, size=500), rng.normal(size=500), np.arange(500) % 50)
    learned = orl.learn(log, 1, method=learner)
    assert learner.sizes == [400] * 5 + [500]
    assert covers(learned.estimate, 0)
    assert orl.learn(log, 1, method=learner, allowed=np.eye(2)[[1] * 50]).policy[..., 1].all()


def test_a_bad_method_is_named():
    _, log = noisy(0, 20)
    whole = orl.TabularModel(4, 3).fit(log)
    for options, message in [
        ({"method": "best"}, "method must be one of cautious, plugin, lcb"),
        ({"method": orl.learners.Spibb}, r"such as Spibb\(\)"),
        ({"method": lambda _: whole}, "must fit the log that it is given"),
        ({"method": lambda _: None}, "must return a fitted model"),
        ({"allowed": np.zeros((4, 3))}, "no allowed action"),
        ({"allowed": np.ones((3, 3))}, r"allowed must be \[4, 3\]"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            orl.learn(log, 4, **options)
