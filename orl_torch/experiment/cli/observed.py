"""What `model=` means in a run on observations: a learner and its feature map."""

from dataclasses import replace
from typing import Any

from orl_torch.checks import InputError
from orl_torch.experiment.choices import shipped
from orl_torch.experiment.cli.targets import build, locate_target
from orl_torch.experiment.cli.unused import anchor_learners
from orl_torch.experiment.studies.parts import Methods
from orl_torch.experiment.studies.settings import Settings
from orl_torch.offline.learners import Anchors


def observed_methods(settings: Settings, methods: Methods) -> Methods:
    """As with a table, a user who chooses a model expects to plan in it."""
    model = settings.model
    if model == shipped("model")["tabular"]:
        return methods
    learner = methods.learner or Anchors()
    anchors = anchor_learners(learner)
    if not anchors or not ("features" in model or model == shipped("model")["anchor"]):
        raise InputError("with observations, model= is neural, for learner=anchors or blend")
    if "features" in model and model != shipped("model")["neural"]:
        for member in anchors:
            if member.features is not None:
                raise InputError("give model.features or learner.features, not both")
            member.features = feature_maker("model.features", model["features"])
    return replace(methods, learner=learner)


def feature_maker(name: str, node: dict[str, Any]) -> Any:
    """The sizes that a feature map may ask for are known only once the log is encoded."""
    locate_target(name, node.get("_target_"))
    return lambda state_dim, action_dim: build(
        name, node, {"state_dim": state_dim, "action_dim": action_dim}
    )
