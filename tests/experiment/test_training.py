import numpy as np
import pytest
from numpy.testing import assert_allclose

import orl_torch as orl
from orl_torch.experiment import train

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
    model = train(orl.TabularModel(6, 2), LOG, optimizer="adam", max_epochs=150)
    assert 1e-12 < model.count_error() < 1e-2
