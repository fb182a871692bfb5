"""The settings of a run on observations: those that do not apply, and the feature map."""

from dataclasses import asdict, replace
from typing import Any

from orl_torch.checks import InputError
from orl_torch.experiment.choices import defaults, shipped
from orl_torch.experiment.cli.targets import build, locate_target
from orl_torch.experiment.studies.parts import Methods
from orl_torch.experiment.studies.settings import Settings
from orl_torch.offline.learners import Anchors, Blend

_BY_TABLE = (
    *("rewards", "features", "allowed", "interval", "fit", "behavior", "epsilon"),
    *("estimate_rewards", "tasks", "eps_opt", "budget", "metrics", "radius", "min_rows", "design"),
)
_GROUPS = ("loss", "optimizer", "scheduler")


def observed_methods(settings: Settings, methods: Methods) -> Methods:
    """As with a table, a user who chooses a model expects to plan in it."""
    given, model = asdict(settings), settings.model
    changed = [key for key in _BY_TABLE if _set(given[key]) != _set(defaults()[key])]
    changed += [group for group in _GROUPS if given[group].get("_target_")]
    if changed:
        raise InputError(
            f"{changed[0]} has no effect with observations: it needs a table of states"
        )
    if model == shipped("model")["tabular"]:
        return methods
    learner = methods.learner or Anchors()
    members = learner.members if isinstance(learner, Blend) else [learner]
    anchors = [member for member in members if isinstance(member, Anchors)]
    if not anchors or not ("features" in model or model == shipped("model")["anchor"]):
        raise InputError("with observations, model= is neural, for learner=anchors or blend")
    if "features" in model and model != shipped("model")["neural"]:
        anchors[0].features = feature_maker("model.features", model["features"])
    return replace(methods, learner=learner)


def feature_maker(name: str, node: dict[str, Any]) -> Any:
    """The sizes that a feature map may ask for are known only once the log is encoded."""
    locate_target(name, node.get("_target_"))
    return lambda state_dim, action_dim: build(
        name, node, {"state_dim": state_dim, "action_dim": action_dim}
    )


def _set(value: Any) -> Any:
    return {k: x for k, x in value.items() if x is not None} if isinstance(value, dict) else value
