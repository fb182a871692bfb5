import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch import envs


@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [
        ("FrozenLake-v1", 100, 0.744190),
        ("FrozenLake8x8-v1", 200, 0.913220),
        ("Taxi-v4", 200, 7.93),
        ("CliffWalking-v1", 100, -13),
        ("CliffWalkingSlippery-v1", 100, -63.013373),
    ],
)
def test_gymnasium_optima(name, horizon, value, device):
    pytest.importorskip("gymnasium")
    mdp = envs.gymnasium_table(name, horizon).mdp.to(device)
    assert orl.plan(mdp).value.item() == pytest.approx(value, abs=1e-6)


def test_a_plan_earns_its_value_in_gymnasium_itself():
    gymnasium = pytest.importorskip("gymnasium")
    best = orl.plan(envs.gymnasium_table("Taxi-v4", 30).mdp)
    actions, game = best.policy.argmax(-1), gymnasium.make("Taxi-v4")
    for seed in range(10):
        state, _ = game.reset(seed=seed)
        remaining = best.v[0, state].item()
        for step in range(30):
            state, reward, done, *_ = game.step(int(actions[step, state]))
            remaining -= reward
            if done:
                break
        assert remaining == 0


def test_icu_sepsis_has_its_published_values():
    try:
        env = envs.icu_sepsis(500)
    except orl.InputError as missing:
        pytest.skip(str(missing))
    values = [orl.plan(env.mdp).value.item()]
    values += [
        orl.evaluate(env.mdp, envs.logging_policy(env, k)).value.item() for k in ("own", "uniform")
    ]
    assert values == pytest.approx([0.8751, 0.7818, 0.7801], abs=5e-5)


@pytest.mark.parametrize(
    ("make", "package"),
    [(envs.icu_sepsis, "icu-sepsis"), (lambda: envs.gymnasium_table("Taxi-v4"), "gymnasium")],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, make, package):
    monkeypatch.setattr("orl_torch.envs.environment.find_spec", lambda _: None)
    with pytest.raises(orl.InputError, match=f"pip install {package}"):
        make()


def test_random_mdps_are_seeded_and_have_their_successors():
    a, b, c = (envs.random_mdp(successors=3, seed=s).mdp.kernel.to_dense() for s in (0, 0, 1))
    assert a.equal(b)
    assert not a.equal(c)
    assert ((a > 0).sum(-1) == 3).all()
    assert envs.random_mdp(5, successors=3, per_step=True).mdp.kernel.steps == 5
    with pytest.raises(orl.InputError, match="past the limit"):
        envs.random_mdp(states=10**6)


def test_riverswim_pays_for_swimming_only_when_there_is_time():
    assert orl.plan(envs.riverswim(2).mdp).value.item() == pytest.approx(2 * 0.005)
    assert orl.plan(envs.riverswim(50).mdp).policy[0, :, 1].all()
    assert_close(envs.riverswim().mdp.kernel.mass(), torch.ones(6, 2).double())


def test_the_gridworld_goal_is_a_manhattan_distance_away():
    values = [orl.plan(envs.gridworld(h, 3, 5, slip=0).mdp).value for h in (5, 6, 60)]
    assert values == [0, 1, 1]


def test_the_two_state_mdp_is_the_papers():
    mdp = envs.two_state(200).mdp
    table = mdp.kernel.to_dense()
    assert (table[:, :, 0] == torch.eye(2)).all()
    assert table[:, :, 1, 1].unique(dim=0).tolist() == [[0.25, 0.5], [0.5, 0.75]]
    assert mdp.rewards.unique().tolist() == [0.25, 0.5, 0.75, 1]


def test_epsilon_greedy_explores_the_allowed_actions():
    env = envs.Environment(orl.MDP(np.ones((1, 3, 1)), [[0, 1, 9]], 1, allowed=[[1, 1, 0]]))
    assert envs.logging_policy(env, "epsilon_greedy", 0.5).tolist() == [[[0.25, 0.75, 0]]]
    with pytest.raises(orl.InputError, match="no logging policy"):
        envs.logging_policy(env, "own")


def test_npz(tmp_path):
    path, arrays = tmp_path / "mine.npz", {"transitions": np.ones((1, 2, 1)), "rewards": [[1, 2]]}
    np.savez(path, **arrays, horizon=2, discount=0.5, behavior=[[1, 0]])
    assert orl.plan(envs.from_npz(path).mdp).value == 3
    assert orl.plan(envs.from_npz(path, horizon=1).mdp).value == 2
    assert envs.logging_policy(envs.from_npz(path)).tolist() == [[1, 0]]
    for extra, message in [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2, "reward": 1}, "not 'reward'"),
        ({"horizon": 2, "initial": np.array([{}])}, "allow_pickle"),
    ]:
        np.savez(path, **arrays, **extra)
        with pytest.raises(orl.InputError, match=f"mine.npz: .*{message}"):
            envs.from_npz(path)


def test_the_hard_instances_have_their_closed_form_optima():
    H, tau = 6, 0.1
    entered = [(1 - 1 / H) ** h / H for h in range(H)]  # a bandit state, at each step
    per_step = (0.5 + tau) * sum(entered[:-1]) * (H + 1)
    stationary = (0.5 + tau) * sum(p * (H - 1 - h) for h, p in enumerate(entered))
    assert orl.plan(envs.hard_per_step(2 * H, tau=tau).mdp).value == pytest.approx(per_step)
    assert orl.plan(envs.hard_coverage(2 * H + 2, tau=tau).mdp).value == pytest.approx(per_step)
    assert orl.plan(envs.hard_stationary(H, tau=tau).mdp).value == pytest.approx(stationary)


@pytest.mark.parametrize("d_m", [0.001, 0.05])
def test_the_gated_instance_has_the_chosen_coverage(d_m):
    env = envs.hard_coverage(d_m=d_m)
    found = orl.theory.minimal_occupancy(env.mdp, env.behavior, per_step=True, rewarded=True)
    assert found == pytest.approx(d_m)
    with pytest.raises(orl.InputError, match="d_m must be"):
        envs.hard_coverage(d_m=0.5)
