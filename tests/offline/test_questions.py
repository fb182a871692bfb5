"""No gain is claimed from copies, from columns that follow the decision, or by dropping one."""

import numpy as np
import pandas as pd
import pytest

import orl_torch as orl
from orl_torch.offline.nuisance.choice import representation_of
from orl_torch.offline.nuisance.screening.screen import screened

COLUMNS = list("abcde")


def trial(n=600, seed=0, treated=0.5, digits=3):
    """Actions change nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 5)).round(digits), columns=COLUMNS)
    table["state"] = rng.integers(3, size=n)
    table["action"] = np.where(rng.random(n) < treated, "treat", "usual")
    return table.assign(reward=rng.normal(size=n).round(3), person=np.arange(n))


def read(table, observed=COLUMNS, **options):
    columns = {"observation": observed} if observed else {}
    return orl.read_log(table, columns | options.pop("columns", {}), ends="terminated", **options)


def asked(log):
    return " ".join(
        question.text
        for question in screened(log, representation_of(log).screened_states(log), True)[
            1
        ].questions
    )


def imputed(table, share, columns):
    rng = np.random.default_rng(1)
    gaps = rng.random(table[columns].shape) < share
    draws = (table[columns].mask(gaps, rng.normal(size=gaps.shape)) for _ in range(5))
    return pd.concat([table.assign(**x) for x in draws])


def upsampled(table):
    return pd.concat(
        [table, table[table.action == "treat"].sample(500, replace=True, random_state=0)]
    )


COPIES = {
    "imputed": lambda: imputed(trial(), 0.1, ["a"]),
    "imputed everywhere": lambda: imputed(trial(), 0.4, COLUMNS),
    "upsampled": lambda: upsampled(trial(treated=0.1)),
    "bootstrapped": lambda: trial().sample(2000, replace=True, random_state=0),
    "joined": lambda: trial().iloc[np.repeat(range(600), np.arange(600) % 3 + 1)],
    "overlapping": lambda: pd.concat([trial()[:400], trial()[250:]]),
    "rounded": lambda: pd.concat([trial(digits=0)] * 2),
}


@pytest.mark.parametrize("observed", [COLUMNS, None])
@pytest.mark.parametrize("kind", COPIES)
def test_copies_get_a_question_that_a_group_settles(kind, observed):
    table = COPIES[kind]().sample(frac=1, random_state=0)
    assert "columns.group" in asked(read(table, observed))
    assert not asked(read(table, observed, columns={"group": "person"}))


@pytest.mark.parametrize("how", ["joined", "stacked"])
def test_copies_in_a_table_with_a_binary_outcome(how):
    rng, table = np.random.default_rng(0), trial().assign(reward=lambda x: 1 * (x.reward > 0))
    table["state"] = rng.integers(40, size=600)
    joined = table.iloc[np.repeat(range(600), rng.integers(3, 8, 600))]
    assert asked(read(joined if how == "joined" else pd.concat([table] * 2), None))


@pytest.mark.parametrize(
    "order", [[], ["reward", "state", "action"], ["state", "reward", "action"]]
)
@pytest.mark.parametrize(("rows", "rate"), [(2, 0.5), (5, 0.02), (10, 0.2), (10, 0.5)])
def test_a_balanced_design_is_no_copy_however_it_is_sorted(rows, rate, order):
    state, action = np.divmod(np.arange(400).repeat(rows), 2)
    paid = np.random.default_rng(0).random(len(state)) < rate
    table = pd.DataFrame({"state": state, "action": action, "reward": 1 * paid})
    assert not asked(read(table.sort_values(order), None))


def test_a_price_list_for_each_state_and_action_is_no_copy():
    rng, table = np.random.default_rng(0), trial(2000)
    price = rng.uniform(5, 50, (3, 25))[table.state, rng.integers(25, size=2000)]
    paid = price * np.where(table.action == "treat", 0.9, 1) * (rng.random(2000) < 0.3)
    assert not asked(read(table.assign(reward=paid.round(2)), None))


@pytest.mark.parametrize(("columns", "noise"), [(COLUMNS, 0.01), (COLUMNS[:2], 0.003)])
@pytest.mark.parametrize("binary", [False, True])
def test_copies_with_noise_in_every_column(columns, noise, binary):
    table = pd.concat([trial(200)] * 5)
    table[columns] += np.random.default_rng(1).normal(0, noise, (1000, len(columns)))
    assert "repeat" in asked(
        read(table.assign(reward=1 * (table.reward > 0)) if binary else table, columns)
    )


@pytest.mark.parametrize("rows", [500, 5000, 50000])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_near_neighbours_under_a_deterministic_logger_are_no_copies(rows, width):
    table = trial(rows).assign(action=lambda x: x.a > 0.3, reward=lambda x: 1 * (x.a.abs() > 0.7))
    assert "repeat" not in asked(read(table, COLUMNS[:width]))


@pytest.mark.parametrize("column", COLUMNS)
def test_a_join_that_brings_a_column_of_its_own(column):
    table = pd.concat([trial(300)] * 5).assign(reward=lambda x: 1 * (x.reward > 0))
    table[column] = np.random.default_rng(1).normal(size=1500)
    assert "repeat" in asked(read(table.sample(frac=1, random_state=0)))


def test_copies_with_a_binary_outcome():
    table = trial().assign(reward=lambda x: 1 * (x.reward > 0))
    assert asked(read(table.sample(1500, replace=True, random_state=0)))


def test_long_episodes_that_were_drawn_again():
    env = orl.envs.random_mdp(horizon=10)
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 300)
    assert not asked(log)
    draws = np.random.default_rng(0).integers(300, size=600)
    assert asked(orl.Log.concat([log.select(log.episode == k) for k in draws]))


def test_nothing_is_claimed_from_copies():
    log = read(
        pd.concat([trial(200).assign(reward=lambda x: x.reward + 2 * (x.action == "treat"))] * 3),
        None,
    )
    learned = orl.learn(log, 1)
    assert not learned.better
    assert "repeat others" in learned.headline
    assert learned.estimate.lower <= log.reward.min()
    ranked = orl.compare(log, {"all": lambda *_: "treat", "none": lambda *_: "usual"}, 1)
    assert len(ranked.contenders) == 2
    assert "columns.group" in str(ranked)
    assert "columns.group" in str(orl.estimate(log, lambda *_: "treat", 1))
    with pytest.warns(UserWarning, match="columns.group"):
        assert orl.uniform_radius(log, 1) == np.inf


def by_chance(kind, rng):
    n = int(rng.choice([200, 2000, 20000]))
    item, explores = rng.integers(rng.choice([5, 40, 400]), size=n), rng.random(n) < 0.1
    table = pd.DataFrame(rng.normal(size=(400, 5))[item], columns=COLUMNS).assign(state=item)
    table["action"] = action = np.where(
        explores | (kind != "greedy"), rng.integers(3, size=n), item % 3
    )
    price = rng.uniform(5, 50, (400, 3)).round(2)[item, action]
    rewards = {
        "clicks": rng.random(n) < 0.02,
        "greedy": action == item % 2,
        "fixed": price,
        "sales": (price * rng.poisson(20, n) - 0.37 * action).round(2),
        "prices": rng.choice(rng.uniform(1, 99, 150).round(2), n),
        "rounded": rng.normal(10 * action, 1).round(2),
    }
    return table.assign(reward=1.0 * rewards[kind])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["clicks", "greedy", "fixed", "sales", "prices", "rounded"])
def test_rows_that_are_alike_by_chance_get_no_question(kind, seed):
    table = by_chance(kind, np.random.default_rng(seed))
    assert not asked(read(table, None))
    assert "repeat" not in asked(read(table))


@pytest.mark.parametrize("epsilon", [0, 0.02, 0.3, 1])
@pytest.mark.parametrize("name", ["gridworld", "riverswim", "random_mdp", "combination_lock"])
def test_no_environment_gets_a_question(name, epsilon):
    env = getattr(orl.envs, name)()
    policy = orl.envs.logging_policy(env, "epsilon_greedy", epsilon)
    log = orl.sample(env.mdp, policy, 1500)
    log.propensity = policy[log.step, log.state, log.action]
    assert not asked(log)


def leaky(kind):
    rng, table = np.random.default_rng(1), trial(1000)
    treated, noise = table.action == "treat", rng.normal(size=1000)
    table["later"] = {
        "dose": treated * rng.uniform(5, 20, 1000),
        "date of treatment": np.where(treated, 100 + noise, np.nan),
        "drug": np.where(treated, rng.choice(["x", "y"], 1000), "none"),
        "mediator": treated + noise,
        "side effect": np.where(rng.random(1000) < 0.1 + 0.4 * treated, "yes", "no"),
        "revenue": 100 * (table.reward + treated) + noise,
        "score": np.exp(table.reward),
    }[kind]
    return table.assign(propensity=0.5) if kind in ("mediator", "side effect") else table


@pytest.mark.parametrize(
    "kind", ["dose", "date of treatment", "drug", "mediator", "side effect", "revenue", "score"]
)
def test_a_column_that_follows_the_decision_is_named_until_it_is_confirmed(kind):
    text = asked(read(leaky(kind), [*COLUMNS, "later"]))
    assert text.count("The column") == text.count("The column later") == 1
    assert not asked(read(leaky(kind), [*COLUMNS, "later"], pretreatment="LATER"))


def test_so_are_the_parts_of_a_reward():
    table = trial(1000).assign(b=lambda x: x.b + (x.action == "treat"))
    table["reward"] = table.a + table.b - 0.5 * (table.action == "treat")
    assert "The columns a, b add up to the reward" in asked(read(table))
    assert not asked(read(table, pretreatment=["a", "b"]))


def test_a_first_measurement_or_a_rule_of_referral_is_no_leak():
    table = trial(1000)
    assert not asked(
        read(table.assign(reward=15 * table.a + table.reward + (table.action == "treat")))
    )
    assert not asked(read(table.assign(action=table.action.mask(table.a > 1, "refer"))))


@pytest.mark.parametrize("kind", ["drug", "side effect"])
def test_so_is_a_column_of_a_state(kind):
    assert "later" in asked(read(leaky(kind), None, columns={"state": ["state", "later"]}))


def test_a_gain_is_claimed_once_the_column_is_confirmed():
    """A simulator may pay its observation, plus a bonus for an action that goes by it too."""
    table = trial().assign(action=lambda x: np.where(x.a / 2 + x.reward > 0, "treat", "usual"))
    table["reward"] = table.a + (table.action == "treat")
    doubted, confirmed = (
        orl.learn(read(table, pretreatment=names), 1, method="fitted_q") for names in ([], ["a"])
    )
    assert not doubted.better
    assert "The column a all but equals the reward" in str(doubted)
    assert confirmed.better
    assert confirmed.improvement.lower < 0.5 < confirmed.improvement.upper


def test_a_confirmed_column_that_contradicts_the_propensities_has_them_fitted():
    log = read(leaky("mediator"), ["a", "later"], pretreatment="later")
    assert screened(log, representation_of(log).screened_states(log), True)[0].propensity is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("logged", [False, True])
def test_ordinary_columns_are_not_named(seed, logged):
    rng, table = np.random.default_rng(seed), trial(3000, seed)
    chance = (table.b > -1) / (1 + np.exp(-3 * table.a))  # steep, and closed in places
    treated = rng.random(3000) < chance
    table = table.assign(action=treated, propensity=np.where(treated, chance, 1 - chance))
    table = table if logged else table.drop(columns="propensity")
    assert not asked(read(table.assign(reward=3 * table.c + table.reward)))
    assert not asked(read(table.assign(reward=table.c * treated)))


def test_a_treatment_that_goes_on_or_a_cluster_trial_is_no_leak():
    rng, table = np.random.default_rng(0), trial(3000)
    table["episode"], table["step"] = np.divmod(np.arange(3000), 50)
    arm = rng.integers(2, size=60)[table.episode]
    table = table.assign(action=arm, on_treatment=arm * (table.step > 0))
    assert not asked(read(table, ["a", "on_treatment"]))
    sites = table.rename(columns={"episode": "site"}).drop(columns="step").assign(propensity=0.5)
    sites["size"] = rng.normal(size=60)[sites.site]
    assert not asked(read(sites, ["size"], columns={"group": "site"}))


def confounded(write):
    """The column drives both the action and the reward."""
    rng, table = np.random.default_rng(0), trial(1000)
    z = rng.normal(size=1000)
    table["action"] = np.where(rng.random(1000) < 1 / (1 + np.exp(-1.5 * z)), "treat", "usual")
    return read(table.assign(reward=rng.normal(z, 0.3), x=write(z)), ["a", "x"])


@pytest.mark.parametrize(
    "write",
    [
        lambda z: z.argsort().argsort() + 1,
        lambda z: [f"{50 + 10 * x:.1f} %" for x in z],
        lambda z: [f"£{60000 + 15000 * x:,.2f}" for x in z],
    ],
)
def test_a_named_column_is_used(write):
    log = confounded(write)
    learned = orl.learn(log, 1, method="fitted_q")
    assert log.reading["Observations"] == "a, x"
    assert [column.name for column in learned.policy.columns] == ["a", "x"]
    assert not learned.better


@pytest.mark.parametrize(
    "write",
    [
        lambda z: [[round(x, 3), 1.0] for x in z],
        lambda z: [f"{70 + 10 * x:.2f} kg" if x > 0 else None for x in z],
        lambda z: [f"{max(x, 0):.3f} mg" for x in z],
        lambda z: [f"P{i}" for i in range(len(z))],
    ],
)
def test_or_else_it_is_refused(write):
    with pytest.raises(orl.InputError, match="x holds text such as"):
        orl.learn(confounded(write), 1, method="fitted_q")


def test_the_reading_and_a_tiny_logs_verdict_say_what_cannot_be_used():
    log = read(trial(6).assign(b=1, c=list("xxyyzz")), ["a", "b", "c"])
    assert log.reading["Observations"] == "a, b (constant), c (categories)"
    assert "share any value of c" in orl.learn(log, 1, method="fitted_q").verdict
