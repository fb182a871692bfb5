import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

import orl_torch as orl

import cases
from oracles import count_estimate, numpy

ENV = orl.envs.anchor_mdp(horizon=5, states=12, actions=3, anchors=4)
LOG = orl.sample(ENV.mdp, orl.envs.logging_policy(ENV), 100)


def test_samples_at_the_anchors_give_their_counts_exactly(device):
    log = orl.sample_pairs(ENV.mdp, ENV.anchors, 37)
    counts = count_estimate(log, 12, 3)[0][tuple(numpy(ENV.anchors).T)]
    model = orl.AnchorModel(ENV.weights.to(device), 12).fit(log)
    assert (numpy(model.rows) == counts).all()
    assert_allclose(numpy(model.kernel().to_dense()), numpy(ENV.weights) @ counts)


@pytest.mark.parametrize("seed", range(10))
def test_one_hot_features_give_the_tabular_model(seed):
    mdp = cases.mdp(seed, states=5)
    log = orl.sample(mdp, cases.policy(np.random.default_rng(seed), mdp), 20)
    tabular = orl.TabularModel(5, 2).fit(log)
    anchored = orl.AnchorModel(torch.eye(10).double().view(5, 2, 10), 5).fit(log)
    visited = tabular.visit_counts() > 0
    assert anchored.kernel().to_dense()[visited].equal(tabular.kernel().to_dense()[visited])


@pytest.mark.parametrize("seed", range(10))
def test_em_never_lowers_the_likelihood_and_is_the_multiplicative_step(seed, device):
    rng, mdp = np.random.default_rng(seed), cases.mdp(seed, states=6)
    log, weights = (
        orl.sample(mdp, cases.policy(rng, mdp), 40),
        cases.simplex(rng, 6, 2, 3).to(device),
    )
    model, history = orl.AnchorModel(weights, 6).observe(log), []
    optimizer = orl.Multiplicative(model)
    for _ in range(15):
        optimizer.zero_grad()
        history.append(model.nll())
        history[-1].backward()
        optimizer.step()
    assert torch.stack(history).diff().max() <= 1e-12
    assert_close(
        orl.AnchorModel(weights, 6).fit(log, max_rounds=15).rows, model.rows, atol=1e-4, rtol=0
    )


def test_em_ends_where_no_row_can_gain():
    model = orl.AnchorModel(ENV.weights, 12).fit(LOG)
    model.nll().backward()
    gain = -model.table.weight.grad.view(12, 4).T
    assert ((model.rows * gain).sum(-1) > gain.amax(-1) - 1e-3).all()  # the KKT conditions


def test_metrics_see_only_the_kernel():
    fitted = orl.AnchorModel(ENV.weights, 12).fit(LOG).mdp(5, ENV.mdp.rewards)
    dense = orl.MDP(fitted.kernel.to_dense(), fitted.rewards, 5)
    for metric in (orl.global_uniform_error, orl.reward_free_gap):
        assert metric(ENV.mdp, fitted)[:2] == pytest.approx(metric(ENV.mdp, dense)[:2], rel=0.02)


def test_q_for_a_choice_in_no_table():
    mdp, rng = ENV.mdp.with_discount(0.9), np.random.default_rng(0)
    best, weights = orl.plan(mdp), cases.simplex(rng, 2, 4)
    rows = weights @ mdp.kernel.basis
    assert_close(best.q_for(weights, [1, -2]), torch.tensor([1, -2]) + 0.9 * best.v[1:] @ rows.T)
    assert_close(best.q_for(ENV.weights[7], mdp.rewards[7]), best.q[:, 7])
    with pytest.raises(orl.InputError, match="low-rank"):
        orl.plan(orl.envs.riverswim().mdp).q_for(weights, [0, 0])


class Embedded(nn.Module):
    def __init__(self, last=None):
        super().__init__()
        self.states, self.last = nn.Embedding(12, 3), last or nn.Softmax(-1)

    def forward(self, state, action):
        return self.last(self.states(state) + action)


def test_fit_leaves_a_feature_map_alone():
    features = Embedded()
    before = features.states.weight.clone()
    model = orl.AnchorModel(features, 12, state_features=torch.arange(12)).fit(LOG)
    assert features.states.weight.equal(before)
    assert (model.dtype, model.actions) == (torch.float32, 3)
    fixed = orl.AnchorModel(model.kernel().weights.detach(), 12).fit(LOG)
    assert_close(model.rows, fixed.rows)


@pytest.mark.parametrize("kind", ["weights", "mlp", "own"])
def test_saved_models_load_whole(tmp_path, kind):
    features, inputs = {
        "weights": (ENV.weights.float(), None),
        "mlp": (orl.MLP(3, 3, hidden=5), ENV.features),
        "own": (Embedded(), torch.arange(12)),
    }[kind]
    model = orl.AnchorModel(features, list("abcdefghijkl"), state_features=inputs).fit(LOG)
    orl.save(model, tmp_path)
    if kind == "own":
        with pytest.raises(orl.InputError, match=r"features=Embedded\("):
            orl.load(tmp_path)
    loaded = orl.load(tmp_path, features=Embedded() if kind == "own" else None)
    assert (loaded.state_labels, loaded.dtype) == (model.state_labels, model.dtype)
    assert orl.plan(loaded.mdp(4)).q.equal(orl.plan(model.mdp(4)).q)


def test_bad_features_are_named():
    raw = Embedded(nn.Identity())
    for call, message in [
        (lambda: orl.AnchorModel(2 * ENV.weights, 12), r"features\[0, 0\] does not sum to one"),
        (lambda: orl.AnchorModel(ENV.weights, 11), r"features must be \[11, 3, K\]"),
        (lambda: orl.AnchorModel(raw, 12, state_features=range(12)).fit(LOG), "softmax"),
        (lambda: orl.AnchorModel(raw, 12, state_features=range(5)), "must have 12 rows"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            call()


A_MILLION_STATES = """
import orl_torch as orl
env = orl.envs.anchor_mdp(horizon=20, states=1_000_000, actions=4, anchors=16)
log = orl.sample(env.mdp, orl.envs.logging_policy(env), 50_000)
best = orl.plan(orl.AnchorModel(env.weights, 1_000_000).fit(log, max_rounds=2).mdp(20))
assert best.policy.shape == (20, 1_000_000, 4) and 0 < best.value < 20
"""


def test_a_million_states_fit_in_four_gigabytes(peak_bytes):
    assert peak_bytes(A_MILLION_STATES) < 4e9


def test_shrinkage_mixes_a_thin_pair_with_its_states_logged_actions():
    torch.manual_seed(0)
    log = orl.Log([0, 1, 2, 3], [0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 1], action_labels=3)
    model = orl.AnchorModel(orl.MLP(2, 3, anchors=2), 2, 3).observe(log, logits=True)
    plain = model.kernel().to_dense()
    model.shrinkage, usual = 1.0, 0.75 * plain[0, 0] + 0.25 * plain[0, 1]
    expected = torch.stack([0.75 * plain[0, 0] + usual / 4, (plain[0, 1] + usual) / 2, usual])
    assert_close(model.kernel().to_dense(), torch.stack([expected, plain[1]]))
    assert_close(model.nll(), -expected[log.action, log.next_state].log().mean())


def test_shrinkage_is_chosen_only_for_effects_that_the_log_belies():
    def log(effect, seed):
        chance = 0.5 + effect * torch.tensor([-1.0, 1.0]).double().expand(2, 2)
        mdp = orl.MDP(torch.stack([1 - chance, chance], -1), torch.zeros(2, 2), 4)
        return orl.sample(mdp, torch.full((2, 2), 0.5), 50, seed)

    model = orl.AnchorModel(torch.eye(2).double().expand(2, 2, 2), 2).fit(log(0.4, 0))
    for effect, expected in ((0.0, 256), (0.4, 0)):
        model.shrink(model.seen, model.tally(log(effect, 1)))
        assert model.shrinkage == expected
