"""Labels, options and a policy's origin are honoured, and no interval says more than it can."""

import numpy as np
import pandas as pd
import pytest
import torch

import orl_torch as orl
from orl_torch.experiment import train
from orl_torch.experiment.training.batches import held_out_rows
from orl_torch.offline.learners import Anchors, Blend, FittedQ

from logs import bandit, changed, covers, noisy

PAY = pd.DataFrame({"wait": [0.0, 3], "treat": [2.0, 1]}, ["sick", "fit"])
RULE = pd.DataFrame({"wait": [0.0, 1], "treat": [1.0, 0]}, ["sick", "fit"])


def rows(n=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"state": rng.choice(PAY.index, n), "action": rng.choice(PAY.columns, n)})
    means = PAY.stack()[list(zip(table.state, table.action, strict=True))].to_numpy()
    return table.assign(reward=rng.normal(means, 0.1), x=rng.normal(size=n))


def log_of(observed=False):
    columns = {"observation": ["state", "x"]} if observed else {}
    return orl.read_log(rows(), columns, ends="terminated")


@pytest.mark.parametrize(
    "policy",
    [
        RULE,
        RULE.iloc[::-1, ::-1],
        RULE.rename(index=str.upper).assign(operate=0),
        lambda rows, step: RULE.loc[rows["state"]],
        lambda rows, step: (
            RULE.loc[rows["state"]].reset_index(drop=True).sort_values("treat")[::-1]
        ),
        lambda rows, step: {"wait": rows["state"] == "fit", "treat": rows["state"] == "sick"},
    ],
)
def test_a_frame_of_probabilities_is_matched_by_its_labels(policy):
    assert orl.estimate(log_of(), policy, 1).value == pytest.approx(2.5, abs=0.1)
    ranked = orl.compare(log_of(), {"rule": policy, "today": None}, 1)
    assert ranked.contenders == ["rule"]


def test_so_are_masks_and_rewards():
    log, states = log_of(), {"state": ["sick", "fit"]}
    assert orl.learn(log, 1, allowed=RULE == 0).predict(states, 0).tolist() == ["wait", "treat"]
    assert orl.learn(log, 1, rewards=-PAY).predict(states, 0).tolist() == ["wait", "treat"]
    model = orl.TabularModel(log.state_labels, log.action_labels).fit(log)
    assert orl.plan(model.mdp(1, PAY, allowed=RULE == 0)).v[0].tolist() == [1, 0]
    assert orl.design(log, 1, 10, allowed=RULE == 1)[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": RULE.T}, "has a column 'fit', which is none of the log's actions"),
        ({"policy": RULE[:1]}, "the index of policy lacks 'fit'"),
        ({"policy": RULE, "rewards": PAY[["wait"]]}, "no column for the action 'treat'"),
        ({"policy": lambda rows, step: [None, "wait"]}, "gives None"),
    ],
)
def test_labels_that_do_not_match_are_refused(options, message):
    with pytest.raises(orl.InputError, match=message):
        orl.estimate(log_of(), horizon=1, **options)


def test_an_mdp_takes_a_frame_by_its_numbers_only():
    kernel = np.full((2, 2, 2), 0.5)
    numbered = pd.DataFrame([[4.0, 3], [2, 1]], [1, 0], [1, 0])
    assert orl.MDP(kernel, numbered, 1).rewards.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(orl.InputError, match="policy has labels such as 'sick'"):
        orl.evaluate(orl.MDP(kernel, numbered, 1), RULE)


def test_features_in_a_frame_are_matched_to_the_states():
    model = orl.AnchorModel(orl.MLP(2, 2, anchors=2), ["fit", "sick"], state_features=PAY)
    assert model.encoder.state_features.tolist() == [[3, 1], [0, 2]]


def test_two_members_of_one_class_both_count():
    policy = Blend(members=[FittedQ(0), FittedQ(5)]).policy(log_of(True), 1)
    bold, timid = (critic.error for critic in policy.critics)
    assert bold == 0 < timid


class Bounds:
    def estimate(self, log, policy, horizon, rewards=None, discount=1.0):
        return orl.Estimate(0, -9, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Blend(2, [FittedQ()]), "pessimism"),
        (lambda: Blend(members=[FittedQ(state_features=PAY)]), "state_features"),
        (lambda: Anchors(trainer=print, device="cpu"), "device"),
        (lambda: Anchors(anchors=4, features=orl.MLP).policy(log_of(True), 1), "anchors"),
        (lambda: orl.learn(log_of(True), 1, method=FittedQ(state_features=PAY)), "state_features"),
        (lambda: orl.learn(log_of(True), 1, per_step=True), "per_step"),
        (lambda: orl.learn(log_of(), 1, interval="finite_sample", estimator=Bounds()), "interval"),
        (lambda: orl.learn(log_of(), 1, 9 * PAY, reward_range=(-1, 4)), "reward_range"),
        (lambda: orl.design(log_of(), 1, 10, rewards=PAY), "rewards"),
        (lambda: orl.envs.logging_policy(orl.envs.gridworld(), epsilon=0.1), "epsilon"),
        (lambda: train(orl.TabularModel(2, 2), log_of(), patience=3), "patience"),
        (lambda: orl.AnchorModel(torch.ones(2, 2, 1), 2, state_features=PAY), "state_features"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(call, message):
    with pytest.raises(orl.InputError, match=message):
        call()


def test_per_step_keeps_the_steps_apart():
    log, even = noisy(0, horizon=12, going=1, logged=False)[1], torch.full((4, 3), 1 / 3)
    options = {"estimator": "marginal_dr"}
    assert orl.estimate(log, even, 12, **options).estimator == "pooled_dr"
    assert orl.estimate(log, even, 12, per_step=True, **options).estimator == "marginal_dr"


PROVED = {"interval": "finite_sample", "reward_range": (0, 1)}


def test_the_proof_needs_one_episode_a_group():
    log = bandit([0, 1] * 30, [0, 1, 1] * 20, group=np.arange(60) // 2)
    with pytest.raises(orl.InputError, match="a group has several"):
        orl.learn(log, 1, **PROVED)
    alone = bandit([0, 1] * 30, [0, 1, 1] * 20, group=np.arange(60))
    assert orl.learn(alone, 1, **PROVED).estimate.kind == "finite_sample"


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("last", [-1, 1])
def test_the_proof_does_not_trust_that_episodes_end(steps, last):
    """One episode in 100 may go on and earn 1 a step. Twenty show none 82% of the time."""
    row = np.arange(20 * steps)
    ends = row % steps == steps - 1
    log = orl.Log(row // steps, 0 * row, 0 * row, ends * last, 0.0 * row, terminated=ends)
    found = orl.estimate(log, torch.ones(len(log.state_labels), 1), 500, **PROVED)
    assert found.kind == "finite_sample"
    assert found.upper >= 0.01 * (500 - steps)


@pytest.mark.parametrize("estimator", ["auto", "direct", "is", "wis", "dr", "marginal_dr"])
@pytest.mark.parametrize("paid", ["nothing", "always 3", "at the end", "known"])
def test_no_sample_gives_a_zero_width(paid, estimator):
    row = np.arange(120)
    ends, reward = row % 2 == 1, {"always 3": 3 + 0 * row, "at the end": row % 2}.get(paid, 0 * row)
    log = orl.Log(row // 2, row % 2, row // 2 % 2, 1 - row % 2, reward, terminated=ends)
    options = {"estimator": estimator, "rewards": [[0, 0], [1, 1]] if paid == "known" else None}
    learned = orl.learn(log, 2, **options)
    given = orl.estimate(log, [[1.0, 0], [1, 0]], 2, **options)
    for found in (given, learned.estimate, learned.baseline, learned.improvement):
        assert found.upper - found.lower > 0.01


@pytest.mark.parametrize("observed", [False, True])
def test_equal_rewards_ask_for_their_range(observed):
    columns = {"observation": ["x"]} if observed else {}
    log = orl.read_log(rows(100).assign(reward=0), columns, ends="terminated")
    assert "give reward_range" in str(orl.estimate(log, lambda *_: "treat", 1))
    assert 0.01 < orl.estimate(log, lambda *_: "treat", 1, reward_range=(0, 1)).upper < 0.2


def test_the_radius_includes_the_error_of_the_starts():
    """Each state's reward is known, so only the share of the episodes that start there errs."""
    covered = []
    for seed in range(20):
        state = np.random.default_rng(seed).integers(2, size=100)
        radius = orl.uniform_radius(bandit([0] * 100, 1.0 * state, state), 1, [[0.0], [1]])
        covered.append(abs(state.mean() - 0.5) <= radius < 0.2)
    assert sum(covered) >= 18


def pure_noise(seed=0):
    rng, row = np.random.default_rng(seed), np.arange(1500)
    table = {"episode": row // 3, "step": row % 3, "state": rng.integers(40, size=1500)}
    return pd.DataFrame(
        table | {"action": rng.integers(3, size=1500), "reward": rng.normal(size=1500)}
    )


@pytest.mark.parametrize("form", ["learned", "table", "stored"])
@pytest.mark.parametrize("method", ["plugin", "lcb", orl.TabularModel(40, 3, per_step=True).fit])
def test_a_policy_is_known_on_the_log_that_it_came_from(tmp_path, method, form):
    table = pure_noise()
    learned = orl.learn(orl.read_log(table), 3, method=method)
    learned.save(tmp_path)
    policy = {"learned": learned, "table": learned.policy, "stored": orl.load_policy(tmp_path)}[
        form
    ]
    renumbered = table.assign(episode=table.episode * 7919 % 500)
    for same in (table, renumbered, pd.concat([table[:900], pure_noise(1)[900:]])):
        log = orl.read_log(same)
        assert orl.estimate(log, policy, 3, estimator="dr").lower <= 0
        assert not orl.compare(log, {"own": policy, "today": None}, 3).beaten_by("today")
    fresh = orl.estimate(orl.read_log(pure_noise(1)), policy, 3)
    assert not fresh.question
    assert covers(fresh, 0)


def test_a_copy_of_a_per_step_plan_is_still_recognised():
    log = orl.read_log(pure_noise())
    copied = orl.learn(log, 3, method=orl.TabularModel(40, 3, "zero", True).fit).policy.clone()
    assert "follows the log's noise" in orl.estimate(log, copied, 3).diagnosis


def test_another_log_of_the_same_mdp_is_not_taken_for_its_origin():
    env = orl.envs.riverswim(3)
    first, second = (orl.sample(env.mdp, env.behavior, 2000, seed) for seed in (0, 1))
    found = orl.estimate(second, orl.learn(first, 3, method="spibb").policy, 3)
    assert (found.kind, found.question) == ("asymptotic", "")


@pytest.mark.parametrize(
    "sizes", [[1] * 200, [9] * 20, [10] * 20, [100, *[5] * 20], [2, 99, 99], [50] * 4, [200]]
)
@pytest.mark.parametrize("seed", range(3))
def test_about_a_tenth_of_a_log_is_held_out(sizes, seed):
    log = noisy(0, episodes=sum(sizes))[1]
    log = changed(log, group=np.repeat(range(len(sizes)), sizes)[log.episode])
    held = held_out_rows(log, 0.1, seed)
    assert 0.08 <= log.select(held).episodes / log.episodes <= 0.12
    assert len(sizes) < 5 or not torch.isin(log.group[held], log.group[~held]).any()


def test_the_split_estimate_needs_a_group_for_each_fold():
    log = noisy(0, episodes=30)[1]
    with pytest.raises(orl.InputError, match="folds"):
        orl.theory.split_estimate(
            changed(log, group=log.episode // 10), torch.eye(3)[[0] * 4], 4, 5
        )


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_learning_acting_and_training_ignore_the_callers_mode(mode):
    def results():
        torch.manual_seed(0)
        policy = Anchors(anchors=4, hidden=8).policy(log_of(True), 1)
        return policy.critics[0].error, policy.predict_proba(rows(), 0)

    env = orl.envs.anchor_mdp(horizon=3, states=6, actions=2, anchors=2)
    model = orl.AnchorModel(orl.MLP(3, 2, anchors=2).float(), 6, state_features=env.features)
    with mode():
        found = results()
        train(model, orl.sample(env.mdp, orl.envs.logging_policy(env), 30), max_epochs=1)
        value = orl.plan(model.mdp(3)).value
    torch.testing.assert_close((found, value), (results(), orl.plan(model.mdp(3)).value))
