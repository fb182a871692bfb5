import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases


@pytest.mark.parametrize("seed", range(20))
def test_visits_and_returns_match_the_exact_ones(seed, device):
    mdp, n = cases.mdp(seed).to(device), 20_000
    policy = cases.policy(np.random.default_rng(seed), mdp)
    log = orl.sample(mdp, policy, n, seed)
    shares = torch.zeros_like(policy)
    shares.index_put_((log.step, log.state, log.action), policy.new_tensor(1 / n), accumulate=True)
    assert_close(shares, orl.occupancy(mdp, policy), atol=0.015, rtol=0)
    mean_return = (log.reward * mdp.discount**log.step).sum() / n
    assert abs(mean_return - orl.evaluate(mdp, policy).value) < 0.04 * mdp.rewards.abs().max()


def test_episodes_are_chains_that_stop_when_they_end():
    env = orl.envs.gridworld()
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 300)
    inside = log.episode[1:] == log.episode[:-1]
    assert (log.next_state[:-1] == log.state[1:])[inside].all()
    assert ((log.terminated | log.truncated)[:-1] == ~inside).all()
    assert 0 < log.terminated.sum() < 300
    assert (log.terminated == (log.next_state == 15)).all()
    assert (log.reward == log.terminated).all()  # realised, not expected
    assert (log.step[log.truncated] == 19).all()


def test_the_seed_decides_the_log_and_leaves_the_global_stream_alone():
    env, before = orl.envs.random_mdp(), torch.get_rng_state()
    a, b, c = (orl.sample(env.mdp, orl.envs.logging_policy(env), 9, seed) for seed in (0, 0, 1))
    assert a.next_state.equal(b.next_state)
    assert not a.next_state.equal(c.next_state)
    assert before.equal(torch.get_rng_state())


def test_a_generative_model_draws_each_pair_equally(device):
    mdp = orl.envs.random_mdp(states=5).mdp.to(device)
    log = orl.sample_pairs(mdp, [[4, 1], [0, 3]], 10_000)
    assert log.state.tolist() == [4] * 10_000 + [0] * 10_000
    shares = log.next_state[:10_000].bincount(minlength=5).double() / 10_000
    assert_close(shares, mdp.kernel.to_dense()[4, 1], atol=0.02, rtol=0)


def test_a_generative_model_covers_every_step():
    log = orl.sample_pairs(orl.envs.two_state(4).mdp, [[0, 1]], 3)
    assert log.step.bincount().tolist() == [3] * 4


def test_impossible_requests_are_refused():
    mdp, policy = orl.envs.gridworld().mdp, torch.full((16, 4), 0.25)
    for call, message in [
        (lambda: orl.sample(mdp, policy, 0), "episodes must be"),
        (lambda: orl.sample(mdp, policy, 10**10), "past the limit"),
        (lambda: orl.sample(mdp, policy.expand(2, 1, 16, 4), 1), "one policy"),
        (lambda: orl.sample(mdp.with_rewards(torch.ones(2, 1, 16, 4)), policy, 1), "one MDP"),
        (lambda: orl.sample_pairs(mdp, [[0, 4]], 1), r"pairs\[0, 1\] is outside"),
        (lambda: orl.sample_pairs(mdp, [[0, 0], [15, 0]], 1), r"pairs\[1\] is masked or terminal"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            call()


@pytest.mark.parametrize("seed", range(10))
def test_directly_drawn_counts_have_the_law_of_episodes(seed, device):
    mdp, n = cases.mdp(seed).to(device), 50
    policy = cases.policy(np.random.default_rng(seed), mdp)
    counts = orl.sample_counts(mdp, policy, n, repeats=4000, seed=seed)
    chance = orl.occupancy(mdp, policy).unsqueeze(-1) * mdp.kernel.to_dense()
    assert_close(counts[..., :-1].mean(0) / n, chance, atol=0.005, rtol=0)
    assert_close(counts[..., :-1].var(0) / n, chance * (1 - chance), atol=0.005, rtol=0.1)
    arrived = counts[:, :-1, ..., :-1].sum((2, 3)) * ~mdp.terminal
    assert arrived.equal(counts[:, 1:].sum((3, 4)))
