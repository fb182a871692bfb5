"""Learning and valuing from observations, against closed forms and simulation."""

import copy
import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.data import Observations
from orl_torch.envs.simulator import softmax
from orl_torch.models.observed import Encoder
from orl_torch.offline.explain.distilling import distilled
from orl_torch.offline.learners import Cautious
from orl_torch.offline.nuisance.representation import Choices

from logs import covers, noisy, worth
from simulators import WORLDS, never, normal, when

pytest.importorskip("sklearn")
pytest.importorskip("numba")

HALF_NORMAL = 1 / np.sqrt(2 * np.pi)
POSITIVE = when("x0", 0, "ab")


def switch(horizon=3, slope=1.0):
    """Action b pays x0, and x1 both pays and draws the logger. The best earns 0.399 a step."""

    def step(rng, x, a, h):
        return rng.normal(size=x.shape), rng.normal(a * x[:, 0] + x[:, 1], 0.3), never(x)

    def logger(x):
        return softmax(0.0, slope * x[:, 1])

    return orl.envs.Simulator(("x0", "x1"), ("a", "b"), horizon, normal(2), step, logger)


@cache
def invest():
    """Action b costs 0.4 now and pays 1 at the next step, so it is right at all but the last."""

    def step(rng, x, a, h):
        y = np.column_stack([rng.normal(a, 0.1), rng.normal(size=len(x))])
        return y, rng.normal(x[:, 0] - 0.4 * a, 0.2), never(x)

    world = replace(switch(6, 0.3), step=step)
    return world, world.sample(300)


def with_columns(log, **columns):
    other = copy.copy(log)
    vars(other).update(columns)
    return other


@pytest.mark.parametrize("learner", [orl.learners.FittedQ(), orl.learners.Anchors()])
def test_each_learner_looks_ahead_and_knows_the_last_step(learner):
    world, log = invest()
    policy = learner.policy(log, 6)
    assert world.value(policy).value == pytest.approx(5 * 0.6, abs=0.08)
    assert world.value(learner.policy(log, 6, discount=0.1)).value < 0.5


def test_the_default_finds_the_best_rule_and_values_it():
    world = switch(2)
    learned = orl.learn(world.sample(500), 2, details=True)
    truth = world.value(learned, episodes=10**5).value
    assert truth > 0.93 * 2 * HALF_NORMAL
    assert learned.better
    assert covers(learned.estimate, truth)
    assert covers(learned.rule_estimate, world.value(learned.rule, episodes=10**5).value)
    assert str(learned.rule).startswith("if x0 > ")
    assert learned.importance["x0"] > 0.4 > 0.1 > learned.importance["x1"]
    assert all(covers(learned.constants[action], 0) for action in "ab")


@pytest.mark.parametrize("estimator", ["auto", "direct", "is", "wis", "dr", "marginal_dr"])
@pytest.mark.parametrize(("logged", "discount"), [(False, 1.0), (True, 0.5)])
def test_every_estimator_covers_the_closed_form(estimator, logged, discount):
    log = switch().sample(2000, 1, logged)
    found = orl.estimate(log, POSITIVE, 3, discount=discount, estimator=estimator)
    assert covers(found, HALF_NORMAL * (1 + discount + discount**2))
    assert found.upper - found.lower < (1.5 if "is" in estimator else 0.6)


def test_intervals_cover_at_about_their_level():
    found = [orl.estimate(switch(2).sample(200, seed), POSITIVE, 2) for seed in range(30)]
    assert sum(covers(one, 2 * HALF_NORMAL) for one in found) >= 27


def test_labels_chances_and_a_column_are_the_same_target():
    log = switch().sample(200)
    column = (log.observations.values[:, 0] > 0).long()

    def chances(rows, step):
        return np.eye(2)[1 * (rows["X0"] > 0)]

    expected = orl.estimate(log, POSITIVE, 3)
    assert orl.estimate(log, chances, 3) == expected
    assert orl.estimate(with_columns(log, target=column), "target", 3) == expected


def test_episodes_cut_short_by_what_was_seen_are_made_up_for():
    def step(rng, x, a, h):
        return x, rng.normal(x[:, 0] + a, 0.3), never(x)

    log, rng = replace(switch(4), step=step).sample(3000), np.random.default_rng(0)
    leaves = (log.observations.values[:, 0].numpy() > 0) & (rng.random(len(log)) < 0.3)
    gone = np.pad(leaves.reshape(-1, 4).cumsum(1)[:, :-1], [(0, 0), (1, 0)]).ravel() > 0
    cut = torch.tensor(leaves)
    log = with_columns(
        log, truncated=log.truncated | cut, next_state=log.next_state.masked_fill(cut, -1)
    )
    learned = orl.learn(log.select(torch.tensor(~gone)), 4, method="fitted_q")
    assert covers(learned.baseline, 2)
    assert covers(learned.estimate, 4)
    assert learned.estimate.upper - learned.estimate.lower < 1


def test_a_closed_region_is_kept_out_of_and_widens_a_rule_that_enters_it():
    world, episodes, enters = WORLDS["barred"]()
    log, x = world.sample(episodes), np.random.default_rng(0).normal(size=(5000, 4))
    rows, closed = dict(zip(world.columns, x.T, strict=True)), x[:, 0] + 0.5 * x[:, 1] > 0.8
    taken = orl.learners.FittedQ().policy(log, 5).predict(rows, 0) == "b"
    assert taken[closed].mean() < 0.02
    assert taken[~closed & (x[:, 0] > 0)].mean() > 0.7
    found = orl.estimate(log, enters, 5)
    assert covers(found, world.value(enters).value)
    assert found.support.unseen > 0.15
    assert "Overlap is poor" in found.diagnosis


def test_a_policy_that_outlasts_the_log_gets_an_interval_up_to_the_most():
    def step(rng, x, a, h):
        y = x + np.outer(2 * a - 1, [0.3, 0]) + rng.normal(0, 0.05, x.shape)
        return y, np.ones(len(x)), np.abs(y[:, 0]) > 0.8

    world = replace(switch(40, 0), start=lambda rng, n: rng.normal(0, 0.1, (n, 2)), step=step)
    found = orl.estimate(world.sample(200), when("x0", 0, "ba"), 40)
    assert world.value(when("x0", 0, "ba"), episodes=500).value == 40
    assert 5 < found.lower < 40 <= found.upper
    assert "too few episodes are like its own" in found.diagnosis


def test_steps_past_the_log_may_pay_anything():
    found = orl.estimate(switch(2).sample(300), POSITIVE, 5)
    assert found.lower < -5 < 5 < found.upper


@pytest.mark.parametrize(
    ("name", "finding"), [("fatigue", "history matters beyond"), ("drift", "the steps differ")]
)
def test_what_breaks_the_markov_state_is_found(name, finding):
    world, episodes, rule = WORLDS[name]()
    found = orl.estimate(world.sample(episodes), rule, world.horizon)
    assert finding in found.diagnosis.replace("no sign that the steps differ", "")
    assert covers(found, world.value(rule).value)


def test_shuffled_actions_are_seldom_called_better():
    logs = (switch(2).sample(200, seed) for seed in range(12))
    order = torch.randperm(400, generator=torch.Generator().manual_seed(0))
    shuffled = (with_columns(log, action=log.action[order]) for log in logs)
    assert sum(orl.learn(log, 2, method="fitted_q").better for log in shuffled) <= 1


def test_the_unit_of_reward_and_the_order_of_rows_change_nothing():
    log = switch().sample(200)
    other = with_columns(log, reward=2.0**20 * log.reward).select(torch.randperm(len(log)))
    first, second = (orl.learn(x, 3, method="fitted_q").estimate for x in (log, other))
    assert second.lower == pytest.approx(2**20 * first.lower, rel=1e-6)


@pytest.mark.parametrize(("episodes", "horizon"), [(1, 1), (1, 3), (4, 6), (12, 2)])
def test_a_tiny_log_gives_a_policy_and_claims_nothing(episodes, horizon):
    learned = orl.learn(switch(horizon).sample(episodes), horizon, details=True)
    assert not learned.better
    assert learned.predict_proba({"x0": [0.0], "x1": [0.0]}, 0).sum() == pytest.approx(1)
    assert (learned.estimate.kind == "none") == (episodes < 10)


def test_a_learner_of_ones_own_sees_only_its_episodes():
    sizes = []

    class Mine:
        def policy(self, log, horizon, rewards=None, discount=1.0):
            sizes.append(len(log.observations))
            return POSITIVE

    learned = orl.learn(switch().sample(500), 3, method=Mine())
    assert sizes == [1200] * 5 + [1500]
    assert covers(learned.estimate, 3 * HALF_NORMAL)
    assert learned.predict({"x0": [-1, 1], "x1": [0, 0]}, 0).tolist() == ["a", "b"]


def test_a_policy_is_not_valued_on_the_episodes_that_it_came_from():
    log, fresh = switch().sample(300), switch().sample(300, seed=1)
    learned = orl.learn(log, 3, method="fitted_q")
    direct = orl.learners.FittedQ().policy(log, 3)
    for policy in (learned, learned.policy, learned.predict, direct):
        with pytest.raises(orl.InputError, match="would flatter it"):
            orl.estimate(orl.Log.concat([fresh, log]), policy, 3)
    assert covers(orl.estimate(fresh, learned, 3), switch().value(learned).value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: orl.learn(log, 3, method="lcb"), "needs a log of states"),
        (lambda log: orl.learn(log, 3, method=Cautious(2.0)), "set the pessimism of"),
        (lambda log: orl.learn(log, 3, allowed=[[1, 1]]), "allowed is by state"),
        (lambda log: orl.learn(log, 3, interval="finite_sample"), "proved for a table"),
        (lambda log: orl.learn(log, 10**5), "at most 10,000"),
        (lambda log: orl.estimate(log, [[0.5, 0.5]], 3), "must be a function"),
        (lambda log: orl.estimate(log, lambda rows, h: rows["age"], 3), "no column 'age'"),
        (lambda log: orl.estimate(log, lambda rows, h: "c", 3), "takes 'c'"),
        (lambda log: orl.estimate(log, lambda rows, h: ["a"] * 999, 3), "must return"),
        (lambda log: orl.estimate(log, "advice", 3), "columns.target=advice"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(orl.InputError, match=message):
        call(switch().sample(30))


def test_a_rule_finds_columns_that_matter_only_together():
    rng = np.random.default_rng(0)
    rows = {"kg": rng.uniform(40, 120, 3000), "ward": rng.choice(["n", "s"], 3000)}
    seen, step = Observations.of(rows | {"hum": rng.random(3000)}), torch.arange(3000) % 2
    better = torch.tensor((rows["kg"] > 80) ^ (rows["ward"] == "n")) ^ (step == 1)
    choices = Choices(seen, step, torch.eye(2).double()[better.long()], torch.ones(3000).double())
    rule = distilled(switch().sample(1), 2, Encoder.fit(seen, torch.arange(3000), 2), choices)
    for kg, ward, h in itertools.product([79, 81], "ns", range(2)):
        wanted = "ab"[(kg > 80) ^ (ward == "n") ^ h]
        assert rule.predict({"kg": kg, "ward": ward}, h).tolist() == [wanted]
    assert "kg > 80:" in str(rule)


def test_a_table_takes_a_function_or_a_column_as_its_target():
    _, log = noisy(0, 300)
    best = torch.tensor([2, 0, 1, 2])
    expected = orl.estimate(log, torch.eye(3)[best], 4)
    assert orl.estimate(log, lambda rows, step: best[rows["state"]], 4) == expected
    assert orl.estimate(with_columns(log, target=best[log.state]), "target", 4) == expected
    with pytest.raises(orl.InputError, match="takes several actions in state"):
        orl.estimate(with_columns(log, target=log.action), "target", 4)


def test_a_long_table_gets_a_short_rule_with_its_own_value():
    rewards = torch.stack([torch.zeros(30), (torch.arange(30) - 19.5).sign()], 1).double()
    mdp = orl.MDP(torch.full((30, 2, 30), 1 / 30).double(), rewards, 3)
    log = orl.sample(mdp, torch.full((30, 2), 0.5), 1000)
    learned = orl.learn(log, 3, details=True)
    assert str(learned.rule) == "if state > 19: 1\nelse: 0"
    assert covers(learned.rule_estimate, worth(mdp, orl.plan(mdp).policy))
    allowed = torch.tensor([True, False]) | (torch.arange(30) != 25).unsqueeze(-1)
    rule = orl.learn(log, 3, details=True, allowed=allowed).rule
    assert rule is None or rule.predict({"state": 25}, 0) == 0
    times = with_columns(log, state_labels=("inf", *(f"08:{i:02}" for i in range(29))))
    assert "state is 08:" in str(orl.learn(times, 3, details=True).rule)


def clinics(count, **columns):
    """No action has any effect. Half of the clinics treat more often and fare better."""
    rng = np.random.default_rng(0)
    clinic = rng.integers(count, size=1500)
    action, reward = 1 * (rng.random(1500) < 0.2 + 0.6 * (clinic % 2)), 2.0 * (clinic % 2)
    rows, ended = {"clinic": [f"c{i}" for i in clinic]}, np.ones(1500, bool)
    given = {"observations": rows, "terminated": ended} | dict.fromkeys(columns, clinic)
    return orl.Log(range(1500), range(1500), action, [-1] * 1500, rng.normal(reward, 0.3), **given)


@pytest.mark.parametrize("log", [clinics(80), clinics(30, group=True)])
def test_a_confounder_of_many_categories_is_adjusted_for(log):
    found = orl.estimate(log, lambda rows, step: 1, 1)
    assert covers(found, log.reward.mean())
    assert found.value < 1.15


def test_a_confounder_of_too_many_is_refused():
    with pytest.raises(orl.InputError, match="go by clinic"):
        orl.estimate(clinics(600), lambda rows, step: 1, 1)


def test_late_entries_do_not_bring_a_later_stages_action_forward():
    log = switch(2).sample(400)
    log = with_columns(log, action=log.action + 2 * log.step, action_labels=tuple("abcd"))
    log = with_columns(log, reward=log.reward + 3 * (log.action == 3))
    learned = orl.learn(log.select((log.step > 0) | (log.episode > 100)), 2, method="fitted_q")
    assert set(learned.predict(log.observations.rows(), 0)) <= {"a", "b"}
    assert "101 episodes start after the log's first step, and are left out" in learned.verdict


def test_a_log_of_repeated_rows_is_known_again_without_its_first():
    def coarse(seed):
        log = switch(1).sample(600, seed)
        seen = Observations(log.observations.columns, log.observations.values.round())
        return with_columns(log, observations=seen, reward=log.reward.sign())

    policy = orl.learners.FittedQ().policy(coarse(0), 1)
    assert orl.estimate(coarse(1), policy, 1).bounded
    with pytest.raises(orl.InputError, match="would flatter it"):
        orl.estimate(coarse(0).select(torch.arange(1, 600)), policy, 1)


def test_logged_propensities_undo_what_a_hidden_cause_would_teach():
    def step(rng, x, a, h):
        return x, rng.normal(2 * np.sign(x[:, 1]) - 0.5 * a, 0.3), ~never(x)

    def logger(x):
        return softmax(0.0, 1.2 * np.sign(x[:, 1]))

    world = replace(switch(1), columns=("x0",), step=step, logger=logger)
    blind, told = (orl.learn(world.sample(4000, 0, x), 1, method="fitted_q") for x in (False, True))
    assert world.value(blind).value < -0.4
    assert world.value(told).value > -0.1
    assert covers(told.estimate, world.value(told).value)


def test_a_thin_tail_that_is_cut_short_costs_little_width():
    def step(rng, x, a, h):
        return rng.normal(size=x.shape), 1.0 * a, rng.random(len(x)) < 0.4

    log = replace(switch(9, 0), step=step).sample(1500)
    found = orl.estimate(log, lambda rows, step: "b", 20)
    assert covers(found, 1 / 0.4)
    assert found.upper - found.lower < 1.5
