import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from numpy.testing import assert_allclose

import orl_torch as orl
from orl_torch.experiment import train
from orl_torch.experiment.training.recipe import Recipe
from orl_torch.experiment.training.trainer import fit, prepare

from oracles import count_estimate, numpy

ENV = orl.envs.random_mdp(horizon=4, states=6, actions=2)
LOG = orl.sample(ENV.mdp, orl.envs.logging_policy(ENV), 200)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize(("batch_size", "epochs"), [(2**20, None), (7, None), (7, 3)])
def test_lightning_reaches_the_counts(per_step, batch_size, epochs, device, capfd):
    model = orl.TabularModel(6, 2, "zero", per_step)
    train(model, LOG.first(5), accelerator=device.type)  # its zeros must not stick
    train(model, LOG, batch_size=batch_size, max_epochs=epochs, accelerator=device.type)
    expected = np.nan_to_num(count_estimate(LOG, 6, 2, per_step))
    assert_allclose(numpy(model.kernel().to_dense()).reshape(expected.shape), expected, atol=1e-12)
    assert capfd.readouterr() == ("", "")


def test_adam_on_logits_only_comes_close():
    model = train(orl.TabularModel(6, 2), LOG, optimizer="adam", max_epochs=250)
    assert 1e-12 < model.count_error() < 1e-2


ANCHORED = orl.envs.anchor_mdp(horizon=10, states=40, actions=2, anchors=3)
ANCHORED_LOG = orl.sample(ANCHORED.mdp, orl.envs.logging_policy(ANCHORED), 150)


def neural():
    torch.manual_seed(0)
    return orl.AnchorModel(orl.MLP(3, 2, 4, hidden=16), 40, state_features=ANCHORED.features)


def distance(model):
    return orl.total_variation(ANCHORED.mdp, model.mdp(10)).mean()


def test_lightning_runs_the_same_em_as_fit(device):
    options = {"max_epochs": 20, "batch_size": 100, "accelerator": device.type}
    trained = train(orl.AnchorModel(ANCHORED.weights, 40), ANCHORED_LOG, **options)
    fitted = orl.AnchorModel(ANCHORED.weights, 40).fit(ANCHORED_LOG, max_rounds=20)
    assert_allclose(numpy(trained.rows), numpy(fitted.rows), atol=1e-12)


def test_a_feature_map_beats_counting_and_keeps_its_best_epoch(device):
    # With a rate of their own, the rows take no last step on the held-out episodes.
    recipe = Recipe(learning_rate=0.02, logit_learning_rate=0.05, use_counts=False)
    learner = prepare(neural(), ANCHORED_LOG, recipe, None, seed=0)
    before = torch.get_rng_state()
    stopping = EarlyStopping("training/held_out_loss", patience=10)
    fit(learner, accelerator=device.type, callbacks=[stopping])
    assert before.equal(torch.get_rng_state())
    assert stopping.wait_count == 10
    assert learner.model.nll(learner.data.held_out).item() == pytest.approx(
        float(stopping.best_score)
    )
    assert learner.data.held_out.times.sum() == 15 * 10  # whole episodes
    assert distance(learner.model) < 0.6 * distance(orl.TabularModel(40, 2).fit(ANCHORED_LOG))


def test_the_value_aware_loss_matches_its_definition():
    model = orl.TabularModel(6, 2).fit(LOG)
    mdp = model.mdp(4)
    later = orl.plan(mdp).v[1:]
    reached = later[:, LOG.next_state].detach()
    error = (later @ mdp.kernel.to_dense()[LOG.state, LOG.action].T - reached).square()
    expected = len(LOG) * (model.nll() + 3 * error.mean() / reached.var(1, correction=0).mean())
    found = orl.ValueAware(4, weight=3)(model, model.seen)
    assert found.item() == pytest.approx(expected.item())
    gradients = [torch.autograd.grad(x, model.table.weight) for x in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_another_loss_changes_the_fit():
    losses = (None, orl.ValueAware(10, weight=10))
    plain, aware = (train(neural(), ANCHORED_LOG, loss, max_epochs=3) for loss in losses)
    assert not plain.rows.allclose(aware.rows, atol=1e-3)


TWO_PROCESSES = """
import torch, orl_torch as orl
from orl_torch.experiment import train
env = orl.envs.random_mdp(horizon=3, states=5, actions=2)
log = orl.sample(env.mdp, orl.envs.logging_policy(env), 35)
alone = train(orl.TabularModel(5, 2), log, accelerator="cpu")
assert len(log) % 2 == 1
for size in (7, 1, 1000):
    shared = train(orl.TabularModel(5, 2), log, accelerator="cpu", devices=2, batch_size=size)
    assert torch.distributed.get_world_size() == 2
    assert shared.counts.transitions.equal(alone.counts.transitions)
    assert shared.count_error() < 1e-15
assert shared.kernel().to_dense().equal(alone.kernel().to_dense())
sgd = dict(optimizer=torch.optim.SGD, batch_size=7, held_out=0.2, max_epochs=3, accelerator="cpu")
shared, alone = (train(orl.TabularModel(5, 2), log, devices=n, **sgd) for n in (2, 1))
assert (shared.table.weight - alone.table.weight).abs().max() < 1e-14
"""


def test_two_processes_give_the_counts_of_one(write, loopback):
    subprocess.run([sys.executable, write(TWO_PROCESSES, "fit.py")], check=True, timeout=240)
