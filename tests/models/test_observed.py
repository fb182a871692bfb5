"""The parts of the models over observations, each against something independent."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.data import Observations
from orl_torch.models.observed import Encoder, Fit, ObservationModel, Schedule, Steps
from orl_torch.models.observed.forest import Forest, leaf_sizes, refit
from orl_torch.models.observed.ridge import PENALTIES, WARINESS, Regression
from orl_torch.models.observed.stacking import Stack

ensemble = pytest.importorskip("sklearn.ensemble")
pytest.importorskip("numba")


@pytest.mark.parametrize("seed", range(3))
def test_trees_as_tensors_predict_and_refit_as_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 4)).astype("f4")
    y = np.sign(x[:, 0]) * x[:, 1] + rng.normal(size=500)
    options = {"max_iter": 12, "max_depth": 4, "min_samples_leaf": 40, "l2_regularization": 5.0}
    trees = ensemble.HistGradientBoostingRegressor(**options).fit(x, y)
    forest, values = Forest.of(trees, 12)
    expected, x = torch.tensor(trees.predict(x) - y.mean()), torch.tensor(x)
    assert_close(forest(x, values), expected)
    leaves, targets = forest.leaves(x), torch.tensor(y - y.mean()).outer(torch.tensor([1, -2]))
    _, left = refit(targets, leaves, 0.1 / (leaf_sizes(leaves) + 5))
    assert_close(targets - left, expected.outer(torch.tensor([1, -2])), atol=1e-5, rtol=0)


def test_ridge_takes_the_penalty_that_cross_validation_by_matrices_would():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(60, 20, generator=generator).double()
    y = 0.7 * x[:, 0] + torch.randn(60, generator=generator)
    hats = [x @ torch.linalg.solve(x.T @ x + k * torch.eye(20), x.T) for k in PENALTIES]
    best = min(
        hats, key=lambda h: (y - h @ y).square().sum() / (1 - WARINESS * h.trace() / 60) ** 2
    )
    assert_close(Regression(x).fit(y)[1], y - best @ y, atol=1e-5, rtol=0)


def test_units_change_no_input_and_remarks_and_constants_give_none():
    rng, unit = np.random.default_rng(0), torch.arange(600) // 2
    dose = np.where(rng.random(600) < 0.1, np.nan, rng.lognormal(size=600))
    plain = {"dose": dose, "ward": rng.choice(["a", "b"], 600)}
    ids = {"name": [f"p{i}" for i in unit.tolist()], "site": ["x"] * 600}
    other = plain | ids | {"dose": 1e6 + 1e-3 * dose, "one": np.ones(600)}
    inputs = []
    for rows in map(Observations.of, (plain, other)):
        encoder = Encoder.fit(rows, unit, 2)
        inputs.append(encoder(rows, 0 * unit))
        assert [column.name for column in encoder.columns] == ["dose", "ward"]
    assert_close(*inputs, atol=1e-4, rtol=0)


def chain(rows):
    """Two clusters. Action 1 leads to the upper with chance 0.9, and action 0 with 0.2."""
    torch.manual_seed(0)
    action, step = torch.randint(2, (rows,)), torch.zeros(rows, dtype=torch.int64)
    upper = torch.rand(2, rows) < torch.stack([0.5 + 0 * action, 0.2 + 0.7 * action])
    x, next_x = (torch.stack([own + 0.1 * torch.randn(rows), 0.0 * step], 1) for own in upper)
    ended = torch.rand(rows) < 0.25
    flags = ~ended, ended, ended | ~ended
    return Steps(x, action, upper[0].double(), next_x, *flags, step, torch.arange(rows) % 6 == 0)


def test_the_kernel_recovers_a_chain_and_the_planner_its_values(device):
    data = chain(4000)
    model = ObservationModel.of(data, 2, anchors=4, hidden=16)
    Schedule([Fit(model, data, None)]).run(device)
    moves = data.select(data.moved).to(device)
    kernel, rewards = model.kernel(moves)
    upper = (moves.next_x[:, 0] > 0.5).double()
    assert_close(
        kernel.expect(upper).mean(0).cpu(),
        0.75 * torch.tensor([0.2, 0.9]).double(),
        atol=0.04,
        rtol=0,
    )
    solution = orl.plan(orl.MDP(kernel, rewards, 3))
    later = 0.75 * 0.9 * (1 + 0.75)
    assert (solution.v[0] - upper).mean().item() == pytest.approx(later, abs=0.1)
    assert_close(model.q(moves.next_x, kernel.basis_values(solution.v[1:2])), solution.q[0])


def upper_next(data):
    return lambda model: (data.next_x[data.moved, :1] > 0.5).double()


def test_a_model_learns_the_same_in_a_stack_whatever_the_others_see():
    """Otherwise a fold's model could learn from the episodes that judge it."""
    data = chain(600)
    fold = data.select(slice(400))
    blank = ObservationModel.of(data, 2, anchors=4, hidden=8)
    predictions = []
    for whole in (data, data._replace(reward=-data.reward, action=1 - data.action)):
        fits = [Fit(copy.deepcopy(blank), x, upper_next(x)) for x in (fold, whole)]
        Schedule(fits).run()
        predictions.append([fit.model.predict(data.x) for fit in fits])
    (of_fold, of_whole), (of_fold_again, of_other) = predictions
    assert_close(of_fold, of_fold_again, atol=0, rtol=0)
    assert not of_whole[0].allclose(of_other[0], atol=0.1)


def test_a_stack_gives_each_members_own_losses():
    data = chain(300)
    moves = data.select(data.moved)
    members = [ObservationModel.of(data, 2, anchors=4, hidden=8) for _ in range(3)]
    members[1].scale_rewards(5 * data.reward)
    rows, values = torch.randint(moves.rows, (3, 50)), torch.randn(3, 50, 2)

    def losses(model, rows, values):
        batch = moves.gather(rows)
        return model.head_losses(batch) | model.kernel_losses(batch, values)

    stacked = losses(Stack(members).model, rows, values)
    for i, own in enumerate(map(losses, members, rows, values)):
        assert_close({name: x[i] for name, x in stacked.items()}, own)


def test_training_stops_when_the_held_out_loss_does():
    noise = chain(300)
    noise = noise._replace(reward=torch.randn(300).double(), next_x=torch.randn(300, 2))
    values = torch.randn(int(noise.moved.sum()), 1)
    model = ObservationModel.of(noise, 2, anchors=4, hidden=32)
    schedule = Schedule([Fit(model, noise, lambda model: values)])
    schedule.run()
    assert schedule.epoch < schedule.epochs
    resumed = Schedule([Fit(model, noise, lambda model: values)])
    resumed.restore(schedule.snapshot())
    assert resumed.finished


def test_the_model_predicts_alike_on_every_device(device):
    data = chain(200)
    model = ObservationModel.of(data, 2, anchors=4, hidden=16)
    moves = data.select(data.moved)
    expected = model.kernel(moves)[0].to_dense(), model.kernel_losses(moves)["nll"]
    model.to(device)
    moves = moves.to(device)
    found = model.kernel(moves)[0].to_dense(), model.kernel_losses(moves)["nll"]
    assert_close([x.cpu() for x in found], list(expected), atol=1e-5, rtol=0)


def test_the_learner_trains_on_the_device_and_hands_over_a_policy_for_the_cpu(device):
    world = orl.envs.inventory(3)
    policy = orl.learners.Anchors(hidden=16, device=device).policy(world.sample(60).to(device), 3)
    assert world.value(policy, episodes=2000).value > world.value(episodes=2000).value
