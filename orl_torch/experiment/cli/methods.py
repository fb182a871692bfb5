"""Building what a config names: the learner, the estimator, the metrics and the target."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.experiment.choices import shipped
from orl_torch.experiment.cli.observed import feature_maker
from orl_torch.experiment.cli.targets import build, function_of_two, locate_target
from orl_torch.experiment.reporting.results import POLICY_FILE
from orl_torch.experiment.studies.parts import Methods, Target, TargetColumn
from orl_torch.experiment.studies.settings import Settings
from orl_torch.offline import Estimator, Learner
from orl_torch.policies import load_policy, storage

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".parquet", ".json", ".jsonl")
_NEEDS: dict[Any, str] = {
    Learner: ": it needs a method policy",
    Estimator: ": it needs a method estimate",
}


def is_chosen(name: str, node: Any) -> bool:
    """Whether a group names a target. Without one, its other keys would do nothing."""
    if not isinstance(node, dict):
        raise InputError(f"{name} must be a choice of its group, or hold a _target_, not {node!r}")
    advice = f"`- override {name}: NAME` under defaults"
    if node.get("_target_") is None and (keys := sorted(node.keys() - {"_target_"})):
        raise InputError(f"{name}.{keys[0]} has no effect without {name}=, or {advice} in a file")
    return node.get("_target_") is not None


def instance_of(name: str, node: Any, kind: Any, context: dict[str, Any] | None = None) -> Any:
    if not is_chosen(name, node):
        return None
    if not isinstance(made := build(name, node, context), kind):
        raise InputError(f"{name}: {node['_target_']} is no {kind.__name__}{_NEEDS.get(kind, '')}")
    return made


def chosen_methods(settings: Settings) -> Methods:
    named = {
        name: node for name, node in settings.metrics.items() if is_chosen(f"metrics.{name}", node)
    }
    return Methods(
        instance_of("learner", _with_feature_maker(settings.learner), Learner),
        instance_of("estimator", settings.estimator, Estimator),
        {name: function_of_two(f"metrics.{name}", node) for name, node in named.items()},
        _targets(settings),
    )


def _with_feature_maker(learner: Any) -> Any:
    """Any other nested target is built at once."""
    anchors = shipped("learner")["anchors"]["_target_"]
    if isinstance(learner, dict) and learner.get("_target_") == anchors and learner.get("features"):
        return learner | {"features": feature_maker("learner.features", learner["features"])}
    return learner


def _targets(settings: Settings) -> dict[str, Target]:
    """By their files' names where those tell them apart, and else as given."""
    listed = settings.target if isinstance(settings.target, list) else [settings.target]
    names = [str(name) for name in listed if name is not None]
    short = [Path(x).stem if Path(x).suffix.lower() in _TABLE_SUFFIXES else x for x in names]
    if len(set(names)) < len(names):
        raise InputError("target= lists one policy twice")
    if len(names) > 1 and settings.interval != "asymptotic":
        raise InputError("several targets are compared by asymptotic intervals only")
    labels = short if len(set(short)) == len(names) else names
    return {x: Target(name, _policy(name, settings)) for x, name in zip(labels, names, strict=True)}


def _policy(name: str, settings: Settings) -> Any:
    """A stored policy, a function or a column. A table is for the study, which has the labels."""
    path = Path(name).expanduser()
    if any((path / x).exists() for x in (storage.FILE_NAME, POLICY_FILE)):
        return load_policy(path)
    if path.exists() or path.name != name or path.suffix.lower() in _TABLE_SUFFIXES:
        return None
    module, dot, _ = name.partition(".")
    if dot and module.isidentifier() and find_spec(module):
        return locate_target("target", name)
    return None if settings.log is None else TargetColumn(name)
