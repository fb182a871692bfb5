"""A network as the prior of the counts, against the equation written out in dense arrays."""

import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.models.clusters import cluster_rows
from orl_torch.models.posterior import Concentration

GRID = orl.envs.gridworld(horizon=8, height=3, width=3, pictures=True)
LOG = orl.sample(GRID.mdp, orl.envs.logging_policy(GRID), 30)
KINDS = {"anchor": (orl.AnchorModel, 3), "full_rank": (orl.FullRankModel, 10)}


def untrained(kind, features=GRID.features):
    torch.manual_seed(0)
    make, outputs = KINDS[kind]
    network = orl.MLP(9 if features is None else 18, 4, outputs, hidden=8)
    return make(network, 9, 4, state_features=features).observe(LOG, logits=True).eval()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("pair", "state"), [(0.5, 3.0), (20.0, 0.25)])
def test_the_kernel_and_the_likelihood_are_the_posterior_mean(kind, pair, state, device):
    model = untrained(kind).to(device)
    network = model.network_kernel().to_dense().cpu()
    counts = torch.zeros(9, 4, 9, dtype=torch.float64)
    counts.index_put_((LOG.state, LOG.action, LOG.next_state), counts.new_ones(len(LOG)), True)
    of_state = counts.sum(1, keepdim=True)
    prior = (of_state + state * network) / (of_state.sum(-1, keepdim=True) + state)
    expected = (counts + pair * prior) / (counts.sum(-1, keepdim=True) + pair)

    model.concentration = Concentration(pair, state)
    assert_close(model.kernel().to_dense().cpu(), expected)
    assert_close(model.nll().cpu(), -expected[LOG.state, LOG.action, LOG.next_state].log().mean())
    visits = counts.sum(-1)[LOG.state, LOG.action]
    assert model.summary()["count_weight"] == pytest.approx(
        float((visits / (visits + pair)).mean())
    )


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_weight_on_the_network_it_is_the_table(kind):
    model = untrained(kind, features=None)
    model.concentration = Concentration(0.0, 0.0)
    assert_close(model.kernel().to_dense(), orl.TabularModel(9, 4).fit(LOG).kernel().to_dense())


@pytest.mark.parametrize("kind", KINDS)
def test_the_posterior_has_the_networks_gradient(kind):
    model = untrained(kind)
    model.concentration = Concentration(4.0, 4.0)
    bias = model.encoder.features.net[-2].bias

    def value():
        return orl.plan(model.mdp(8), temperature=0.1).value

    (slope,) = torch.autograd.grad(value(), bias)
    with torch.no_grad():
        before = value()
        bias[0] += 1e-6
        assert_close((value() - before) / 1e-6, slope[0], atol=1e-6, rtol=1e-3)


def test_clusters_find_each_distinct_row_once():
    successor = torch.arange(12) % 3
    kernel = torch.eye(12, dtype=torch.float64)[successor].unsqueeze(1)
    pairs = torch.stack([torch.arange(12), torch.zeros(12, dtype=torch.int64)], 1)
    log = orl.sample_pairs(orl.MDP(kernel, torch.zeros(12, 1), 1), pairs, 20)
    seen = orl.TabularModel(12, 1).fit(log).seen
    for seed in range(5):
        clusters = cluster_rows(seen, 3, torch.full((12,), 0.01), seed)
        assert sorted(clusters.argmax(0).tolist()) == [0, 1, 2]
        assert_close(clusters.amax(0), torch.full((3,), 80.01).double())


def test_a_full_rank_network_must_give_every_outcome():
    with pytest.raises(orl.InputError, match="must give 10 probabilities, not 9"):
        orl.FullRankModel(orl.MLP(9, 4, 9), 9, 4).fit(LOG)
