"""A back end or an adjoint must not put its own equations in place of a subclass's."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Greedy

import cases

S, A, H = 3, 2, 4
pytestmark = pytest.mark.usefixtures("compiled")


def scaled_by(factor, kernel):
    """`kernel` as a subclass that replaces nothing but `expect`."""

    class Subclass(type(kernel)):
        def expect(self, values):
            return factor * super().expect(values)

    kernel.__class__ = Subclass
    return kernel


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("lead", [(), (H,), (2, 1)], ids=str)
@pytest.mark.parametrize("nested", [False, True])
def test_a_kernel_that_replaces_expect_gets_its_values_and_gradients(kind, lead, nested):
    rng = np.random.default_rng(0)
    plain = cases.kernel(kind, rng, lead)[0]
    rewards, policy = torch.from_numpy(rng.random((S, A))), cases.simplex(rng, S, A)
    inputs = [rewards, policy, torch.tensor(0.5).double(), *plain.tensors]
    rewards, policy, factor, *tensors = inputs = [x.clone().requires_grad_() for x in inputs]

    def kernel():
        parts = iter(tensors)
        return plain.map(lambda _: next(parts))

    def results(kernel):
        mdp = orl.MDP(orl.SumKernel(kernel) if nested else kernel, rewards, H, per_step=True)
        found = orl.plan(mdp).v, orl.plan(mdp, 0.5).policy, orl.evaluate(mdp, policy).q
        found += (orl.occupancy(mdp, policy),)
        with torch.no_grad():
            single = orl.occupancy(mdp.to(torch.float32), policy)
        total = sum(x.square().sum() for x in found)
        return *found, single, torch.autograd.grad(total, inputs)

    same = orl.ScaledKernel(factor.expand(S, A), kernel())
    assert_close(results(scaled_by(factor, kernel())), results(same))


def test_a_backup_that_is_not_ours_is_not_taken_for_a_maximum():
    class Worst(Greedy):
        def value(self, q):
            return q.table.amin(-1)

    rewards = torch.from_numpy(np.random.default_rng(0).random((20, 4))).requires_grad_()
    mdp = orl.envs.random_mdp().mdp.with_rewards(rewards)
    found, expected = (
        orl.Solution(Backup(mdp, Worst())).value,
        -orl.plan(mdp.with_rewards(-rewards)).value,
    )
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(value, rewards) for value in (found, expected)))
    with torch.no_grad():
        assert_close(orl.Solution(Backup(mdp, Worst())).value, expected)
