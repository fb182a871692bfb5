"""Each of Lightning's parts, by its effect on a fit."""

import csv
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.optim import lr_scheduler

import orl_torch as orl
from orl_torch.experiment import train
from orl_torch.experiment.training.recipe import Recipe
from orl_torch.experiment.training.trainer import prepare

ENV = orl.envs.anchor_mdp(horizon=6, states=15, actions=2, anchors=3)
LOG = orl.sample(ENV.mdp, orl.envs.logging_policy(ENV), 80)
NEURAL = "env=anchor", "env.states=15", "horizon=4", "episodes=40", "model=neural", "brackets=false"


class Net(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), *layers, nn.Linear(8, 3), nn.Softmax(-1))

    def forward(self, state, action):
        return self.net(torch.cat([state, action], -1))


def neural(*layers):
    torch.manual_seed(0)
    return orl.AnchorModel(Net(*layers).double(), 15, 2, state_features=ENV.features)


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def history(model=None, loss=None, callbacks=(), **options):
    """The tags and the first learning rate after each epoch."""
    epochs = []

    def note(trainer, _):
        tags = {tag: float(x) for tag, x in trainer.callback_metrics.items()}
        epochs.append(tags | {"rate": trainer.optimizers[0].param_groups[0]["lr"]})

    noting = LambdaCallback(on_train_epoch_end=note)
    train(model or neural(), LOG, loss, callbacks=[noting, *callbacks], **options)
    return epochs


def toward_state_0(model, batch):
    """Pulls against the likelihood, which therefore only gets worse."""
    return model(batch._replace(outcome=0 * batch.outcome))


def test_the_loss_that_is_optimised_decides_when_to_stop():
    epochs = history(model := neural(), toward_state_0, max_epochs=25, logit_learning_rate=0.3)
    assert len(epochs) == 25
    assert epochs[-1]["training/held_out_nll"] > epochs[0]["training/held_out_nll"]
    assert epochs[-1]["training/held_out_loss"] < 0.1 * epochs[0]["training/held_out_loss"]
    assert model.rows[:, 0].max() > 0.9


def test_the_logged_losses_are_means_over_transitions():
    def double(model, batch):
        return 2 * model(batch)

    still = {"learning_rate": 0, "logit_learning_rate": 0, "max_epochs": 1, "batch_size": 50}
    (held,) = history(model := neural(), double, accumulate_grad_batches=2, **still)
    mean = 0.9 * held["training/loss"] + 0.1 * held["training/held_out_loss"]
    assert mean == pytest.approx(2 * model.nll().item())
    (whole,) = history(model, double, held_out=0, **still)
    assert whole["training/loss"] == pytest.approx(2 * whole["training/nll"])


def test_each_way_to_stop():
    def stop(trainer, _):
        trainer.should_stop = trainer.current_epoch == 2

    assert len(history(callbacks=[LambdaCallback(on_train_epoch_start=stop)])) == 3
    assert len(history(max_time={"milliseconds": 200}, patience=None, max_epochs=5000)) < 5000
    assert len(history(max_steps=3, batch_size=10**6)) == 3
    assert len(history(callbacks=[EarlyStopping("training/loss", 100, patience=2)])) == 3
    frozen = {"learning_rate": 0, "logit_learning_rate": 0, "max_epochs": 30}
    assert len(history(**frozen)) == 11
    assert len(history(patience=None, **frozen)) == 30
    assert (
        len(history(callbacks=[EarlyStopping("training/held_out_loss", patience=20)], **frozen))
        == 21
    )


def test_a_checkpoint_holds_the_best_epoch_and_resumes(tmp_path):
    saver = ModelCheckpoint(tmp_path, monitor="training/held_out_loss", save_last=True)
    epochs = history(model := neural(), callbacks=[saver], max_epochs=4)
    assert float(saver.best_model_score) == min(x["training/held_out_loss"] for x in epochs)
    stored = torch.load(saver.best_model_path, "cpu", weights_only=True)["state_dict"]
    for name, trained in model.encoder.named_parameters():
        assert stored[f"model.encoder.{name}"].equal(trained)
    resumed = train(neural(), LOG, ckpt_path=saver.last_model_path, max_epochs=7)
    assert weights(resumed).equal(weights(train(neural(), LOG, max_epochs=7)))


def test_a_logger_gets_every_epoch(tmp_path):
    epochs = history(logger=CSVLogger(tmp_path, "", ""), max_epochs=3)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [float(x["training/loss"]) for x in rows] == [x["training/loss"] for x in epochs]


def likelihood(model, batch):
    """As a loss of one's own, under which the optimizer moves the rows too."""
    return model(batch)


ONE_STEP = {"max_epochs": 1, "batch_size": 10**6, "held_out": 0}


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": partial(torch.optim.SGD, lr=0.5)},
        {"optimizer": lambda parameters: torch.optim.SGD(parameters, lr=0.5)},
        {"optimizer": torch.optim.SGD, "learning_rate": 0.5, "logit_learning_rate": 0.5},
    ],
)
def test_an_optimizer_takes_its_own_step_and_clipping_shortens_it(options):
    start = prepare(neural(), LOG, Recipe(held_out=0), likelihood, seed=0).model
    slope = torch.cat(
        [x.flatten() for x in torch.autograd.grad(start.nll(), [*start.parameters()])]
    )
    moved = weights(train(neural(), LOG, likelihood, **options, **ONE_STEP)) - weights(start)
    torch.testing.assert_close(moved, -0.5 * slope)
    clipped = train(neural(), LOG, likelihood, gradient_clip_val=1e-3, **options, **ONE_STEP)
    assert (weights(clipped) - weights(start)).norm().item() == pytest.approx(5e-4, rel=1e-3)


def test_an_optimizer_with_a_closure():
    model = train(orl.TabularModel(15, 2), LOG, optimizer=torch.optim.LBFGS, max_epochs=10)
    assert model.count_error() < 1e-3


@pytest.mark.parametrize(
    ("scheduler", "last"),
    [
        (partial(lr_scheduler.ExponentialLR, gamma=0.5), 0.003 / 16),
        (partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.9), 0.003 / 100),
        (partial(lr_scheduler.CyclicLR, base_lr=0, max_lr=1, step_size_up=100), 0.08),
    ],
)
def test_a_scheduler_sets_the_rate(scheduler, last):
    size = len(neural().observe(LOG).seen.times) // 2 + 1
    epochs = history(scheduler=scheduler, max_epochs=4, held_out=0, batch_size=size)
    assert epochs[-1]["rate"] == pytest.approx(last)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [
        (None, torch.float64),
        ("32-true", torch.float32),
        ("bf16-mixed", torch.bfloat16),
        ("bf16-true", torch.bfloat16),
    ],
)
@pytest.mark.parametrize("loss", [None, orl.ValueAware(6)])
def test_precision_holds_for_the_fit_alone(precision, dtype, loss):
    model, seen = neural(), set()
    model.encoder.features.net[0].register_forward_hook(
        lambda layer, _, out: seen.add(out.dtype) if layer.training else None
    )
    train(model, LOG, loss, precision=precision, max_epochs=2)
    assert (seen, model.dtype, model.rows.dtype) == ({dtype}, torch.float64, torch.float64)
    assert model.mean_rewards().equal(neural().observe(LOG).mean_rewards())
    assert model.encoder.state_features.equal(ENV.features)


def test_batch_norm_takes_a_last_batch_of_one_row():
    rows = len(neural().observe(LOG).seen.times)
    model = train(neural(nn.BatchNorm1d(8)), LOG, batch_size=rows - 1, held_out=0, max_epochs=3)
    assert model.encoder.features.net[1].num_batches_tracked == 3


def test_dropout_is_off_whenever_the_model_is_planned_in():
    model = train(neural(nn.Dropout(0.5)), LOG, max_epochs=1, held_out=0)
    expected = orl.plan(model.mdp(6)).v
    model.train()
    assert orl.plan(model.mdp(6)).v.equal(expected)
    assert model.kernel().to_dense().equal(model.kernel().to_dense())
    assert model(model.seen) != model(model.seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"loss": lambda model, batch: model.probability(batch)},
            r"loss <lambda> must .* not \[\d+\]",
        ),
        ({"loss": lambda model, batch: model(batch).detach()}, "has no gradient"),
        ({"gradient_clip_val": 1.0}, "needs a gradient optimizer"),
        ({"max_tim": 5}, "max_tim is no argument"),
        ({"max_time": "soon"}, "DD:HH:MM:SS"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(orl.InputError, match=message):
        train(orl.TabularModel(15, 2), LOG, **options)


@pytest.mark.parametrize(
    "override",
    [
        "optimizer=sgd",
        "optimizer=torch.optim.RMSprop",
        "scheduler=exponential",
        "trainer.gradient_clip_val=1e-9",
        "trainer.precision=bf16-mixed",
        "trainer.max_time=00:00:00:00",
        "+trainer.max_steps=1",
        "callbacks=early_stopping callbacks.early_stopping.min_delta=9",
    ],
)
def test_each_config_group_changes_the_fit(results, override):
    shared = *NEURAL, "trainer.max_epochs=14", "fit.held_out=0"
    assert (
        results(*shared, *override.split())["fit/nll"]
        != results(*shared, folder="plain")["fit/nll"]
    )


def test_callbacks_and_loggers_write_into_the_run(results):
    groups = "callbacks=[checkpoint,learning_rate]", "logger=csv"
    found = results(*NEURAL, *groups, "trainer.max_epochs=3", "points=2", "learner=plugin")
    assert sorted(path.parent.name for path in Path("out").rglob("epoch=*.ckpt")) == ["20", "40"]
    rows = list(csv.DictReader(Path("out/csv/metrics.csv").read_text().splitlines()))
    assert sum(bool(row["training/held_out_loss"]) for row in rows) == 3
    assert float(rows[-1]["fit/nll"]) == found["fit/nll"]
    assert any(tag.startswith("lr-") for tag in rows[0])


def test_a_table_takes_a_rate_monitor_and_refuses_an_idle_rate(results):
    with pytest.raises(SystemExit, match="rows take logit_learning_rate"):
        results("horizon=2", "brackets=false", "fit.learning_rate=1")
    found = results("horizon=2", "brackets=false", "callbacks=learning_rate")
    assert found["fit/count_error"] < 1e-12
