"""Logs that one pooled Markov table gets wrong, and ways in which a value can be flattered."""

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.offline.core.probabilities import fitted_probability
from orl_torch.offline.core.significance import p_value

import worlds
from logs import bandit, changed, covers, noisy, worth


def drawn(make, seed=0):
    rng = np.random.default_rng([7, seed])
    world = make(rng)
    return world, world.draw(rng), world.target(rng)


@pytest.mark.parametrize("make", worlds.WORLDS)
def test_values_hold_on_every_kind_of_log(make):
    held = []
    for world, log, target in (drawn(make, seed) for seed in range(2)):
        learned, today = orl.learn(log, world.horizon), worth(world.mdp, world.behavior)
        held += (
            covers(learned.estimate, world.worth(learned.policy)),
            covers(learned.baseline, today),
            learned.improvement.lower <= world.worth(learned.policy) - today,
            covers(orl.estimate(log, target, world.horizon), world.worth(target)),
        )
        if learned.rival == "a clone of the logging policy":
            assert world.worth(learned.policy) == pytest.approx(today, rel=0.01)
        else:
            assert world.worth(learned.policy) > today
    assert sum(held) >= 7


@pytest.mark.parametrize(
    ("make", "found", "estimator", "assumed"),
    [
        (worlds.markov, "no sign", "pooled_dr", "nothing changes with the step"),
        (worlds.ragged_stages, "Found: the steps differ.", "marginal_dr", "the state is Markov"),
        (worlds.delayed, "history matters beyond", "last_k_dr", "steps back add up"),
        (worlds.hidden_logged, "history matters beyond", "last_k_dr", "propensities are right"),
        (worlds.people, "history matters beyond", "dr", "groups are independent"),
    ],
)
def test_the_verdict_says_what_was_found_and_what_is_assumed(make, found, estimator, assumed):
    world, log, _ = drawn(make)
    learned = orl.learn(log, world.horizon)
    assert found in learned.verdict
    assert assumed in learned.verdict
    assert learned.estimate.estimator == estimator


@pytest.mark.parametrize("draw", ["normal", "rare", "unequal"])
def test_p_values_are_no_smaller_than_they_should_be(draw):
    rng, group, found = np.random.default_rng(0), torch.arange(600) % 30, []
    for _ in range(400):
        noise = rng.random(600) < 0.02 if draw == "rare" else rng.normal(size=600)
        noise = torch.tensor(noise - 0.02 * (draw == "rare")) * (1 + group) ** (
            2 * (draw == "unequal")
        )
        found.append(p_value(noise, group, torch.ones(600).double()))
    assert np.mean(np.array(found) < 0.05) < 0.08
    assert p_value(torch.tensor(rng.normal(size=600)) + group % 2, group, torch.ones(600)) < 1e-9


def test_fitted_probabilitys_use_the_contexts_that_matter():
    rng = np.random.default_rng(0)
    first, second, idle = torch.tensor(rng.integers(3, size=(3, 20_000)))
    chance = 0.1 + 0.2 * (first + second).double()
    choice = (torch.tensor(rng.random(20_000)) < chance).long()
    fitted = fitted_probability(choice, [idle, first, second])
    assert (fitted - torch.where(choice == 1, chance, 1 - chance)).abs().max() < 0.03


@pytest.mark.parametrize("episodes", [40, 2000])
def test_a_second_stage_treatment_never_comes_first(episodes):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        world = worlds.trial(rng)
        world.episodes = episodes
        log = world.draw(rng)
        assert (orl.learn(log, 2).policy * (world.behavior == 0)).sum() == 0
    assert orl.estimate(log, np.eye(4)[[3] * 3], 2).support.unseen == pytest.approx(0.5)


def test_an_action_is_shared_across_thin_states_unless_the_logger_withholds_it():
    rng = np.random.default_rng(0)
    state, action = rng.integers(600, size=3000), rng.integers(3, size=3000)
    learned = orl.learn(bandit(action, rng.normal(0.4 * action), state), 1)
    assert learned.policy[0, state, 2].mean() > 0.97
    action = np.where(state < 300, action % 2, action)
    learned = orl.learn(bandit(action, rng.normal(0.4 * action), state), 1)
    assert learned.policy[0, state[state < 300], 2].sum() == 0


@pytest.mark.parametrize("rival", ["action 1 wherever it is available", "a clone"])
def test_a_plan_that_loses_on_held_out_episodes_gives_way(rival):
    class Misled(orl.learners.Cautious):
        def plan(self, table):
            return 1 - super().plan(table)

    rng = np.random.default_rng(1)
    state = rng.integers(2, size=2000)
    best = state if rival == "a clone" else 1 + 0 * state
    action = np.where(rng.random(2000) < 0.8, best, 1 - best)
    learned = orl.learn(bandit(action, rng.normal(action == best), state), 1, method=Misled())
    assert learned.rival.startswith(rival)
    assert learned.rival in learned.verdict
    assert covers(learned.estimate, 0.8 if rival == "a clone" else 1)


def test_an_effect_that_shows_only_much_later_is_planned_for():
    world, log, _ = drawn(worlds.fatigue)
    constant = max(world.worth(torch.eye(2).double()[[a] * 2].expand(24, 2, 2)) for a in (0, 1))
    assert world.worth(orl.learners.Cautious().policy(log, 24)) > constant


def hidden_cause(seed, score=False):
    """The logger treats those who would do well anyway. Treatment costs 0.1."""
    rng = np.random.default_rng(seed)
    well = rng.integers(2, size=20_000)
    treated = 0.2 + 0.6 * well
    action = (rng.random(20_000) < treated).astype(int)
    chance = treated if score else np.where(action, treated, 1 - treated)
    return bandit(action, rng.normal(well - 0.1 * action, 0.3), propensity=chance)


def test_logged_propensities_undo_hidden_confounding():
    log = hidden_cause(0)
    learned = orl.learn(log, 1)
    assert learned.policy.argmax() == orl.learners.Cautious().policy(log, 1).argmax() == 0
    assert covers(learned.estimate, 0.5)
    assert orl.learn(changed(log), 1).policy.argmax() == 1


def test_propensities_of_one_fixed_action_are_not_believed():
    assert "not the chances of the actions taken" in orl.learn(hidden_cause(0, True), 1).verdict
    mostly = bandit([1] * 900 + [0] * 100, np.zeros(1000), propensity=[0.9] * 1000)
    assert "not the chances" in orl.estimate(mostly, [[1, 0]], 1).diagnosis
    greedy = bandit([1] * 1000, np.zeros(1000), propensity=[0.999] * 1000)
    assert "no sign" in orl.learn(greedy, 1).verdict


def no_effect(seed, states=40, rows=600):
    rng = np.random.default_rng(seed)
    return bandit(rng.integers(3, size=rows), rng.normal(size=rows), np.arange(rows) % states)


def test_one_model_refitted_for_every_fold_leaks_nothing_into_later_tasks():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        kernel = np.tile(rng.dirichlet(np.ones(30), (30, 1)), (1, 4, 1))
        tasks = np.tile(rng.random((2, 1, 30, 1)), 4)
        log = orl.sample(orl.MDP(kernel, tasks[0, 0], 6), np.full((30, 4), 0.25), 150, seed)
        model = orl.TabularModel(30, 4)
        shared = orl.learn(log, 6, tasks, method=model.fit)
        fresh = orl.learn(log, 6, tasks[1, 0], method=lambda x: orl.TabularModel(30, 4).fit(x))
        assert shared[1].improvement == fresh.improvement
        assert not shared[1].better
        assert model.visit_counts().sum() == len(log)


def test_a_per_step_models_policy_is_valued_per_step():
    mdp, log = noisy(0, 1000, logged=False)
    learned = orl.learn(log, 4, method=orl.TabularModel(4, 3, per_step=True).fit)
    assert learned.estimate.estimator != "pooled_dr"
    assert covers(learned.estimate, worth(mdp, learned.policy))


def test_a_feature_model_generalises_to_pairs_that_the_log_lacks():
    env = orl.envs.anchor_mdp(8, 60, 6, 3)
    log = orl.sample(env.mdp, torch.full((60, 6), 1 / 6), 40)
    model = orl.AnchorModel(env.weights, 60)
    learned = orl.learn(log, 8, env.mdp.rewards, method=model.fit)
    own = orl.plan(model.mdp(8, env.mdp.rewards)).policy
    assert worth(env.mdp, learned.policy) == pytest.approx(worth(env.mdp, own))


@pytest.mark.parametrize("method", ["cautious", "plugin"])
def test_a_target_planned_from_the_same_log_is_not_flattered(method):
    learner = orl.learners.LEARNERS[method]()
    learner.faces_rivals = False  # or the clone would often be handed over in its place
    for seed in range(4):
        log = no_effect(seed)
        own = orl.learn(log.first(590), 1, method=learner).policy
        found = orl.estimate(log, own, 1)
        assert covers(found, 0)
        assert "follows the log's noise" in found.diagnosis
        assert "noise" not in orl.estimate(no_effect(seed + 10), own, 1).diagnosis


def test_the_gain_is_labelled_as_one_sided_bounds():
    learned = orl.learn(no_effect(0), 1)
    assert "one-sided 95% bounds" in str(learned.improvement)
    assert "95% interval" in str(learned.estimate)


def test_states_that_never_recur_are_no_support():
    assert orl.learn(no_effect(0, states=600), 1).estimate.support.unseen == pytest.approx(1)


def test_a_proof_is_not_claimed_where_the_log_refutes_its_model():
    world, log, target = drawn(worlds.rare_at_the_end)
    found = orl.estimate(log, target, 6, interval="finite_sample", reward_range=(0, 1))
    assert (found.kind, covers(found, world.worth(target))) == ("asymptotic", True)
    assert "not proved" in found.assumes


def test_steps_past_the_log_are_unsupported_if_steps_differ():
    _, log, _ = drawn(worlds.heavy_tails)
    short, long = (orl.learn(log, horizon).estimate for horizon in (4, 6))
    assert long.support.unseen == pytest.approx(1 / 3)
    assert long.upper - long.lower > 5 * (short.upper - short.lower)


@pytest.mark.parametrize("rule", ["total", "stay if it paid"])
def test_a_logger_that_reacts_to_rewards_is_allowed_for(rule):
    """A lasting type shifts the rewards, and the logger sees it in them. Actions do nothing."""
    rng, count = np.random.default_rng(0), 20_000
    rewards = rng.choice([-1.0, 1.0], (count, 1)) + rng.normal(size=(count, 3))
    actions = rng.integers(2, size=(count, 3))
    for step in (1, 2):
        paid, stay = rewards[:, step - 1] > 0.3, actions[:, step - 1] == 1
        likely = rewards[:, :step].sum(1) < 0.7 if rule == "total" else paid == stay
        actions[:, step] = rng.random(count) < np.where(likely, 0.8, 0.2)
    zeros = np.zeros(3 * count)
    log = orl.Log(np.arange(3 * count) // 3, zeros, actions.ravel(), zeros, rewards.ravel())
    for action in (0, 1):
        found = orl.estimate(log, np.eye(2)[[action]], 3)
        assert -0.5 < found.lower < 0 < found.upper < 0.5


def test_episodes_that_enter_late_do_not_blur_the_steps():
    world, log, target = drawn(worlds.heavy_tails)
    late = log.select(log.step >= 2 * (log.episode % 3 == 0))
    found = orl.estimate(late, target, 4)
    assert "500 episodes start after the log's first step, and are left out" in found.diagnosis
    assert covers(found, world.worth(target))
    calendar = orl.estimate(changed(log, step=log.step + log.episode % 50), target, 4)
    assert calendar.value == orl.estimate(log, target, 4).value
    assert "from their own first rows" in calendar.diagnosis
