"""Config groups: a class of one's own as a choice, a name in place of keys, and what was chosen."""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from orl_torch.checks import check_choice
from orl_torch.experiment.reporting.results import GROUPS, Job

_BLANK = (None, "auto", "likelihood", "none")
_CHOICE = re.compile(rf"({'|'.join(GROUPS)})=(.+)")


def offer_own_choices(arguments: list[str]) -> None:
    """Let `learner=my.Learner` stand beside the built-in names, so that one sweep can hold both."""
    for match in filter(None, map(_CHOICE.fullmatch, arguments)):
        for name in match[2].split(","):
            if re.fullmatch(r"\w+(\.\w+)+", name) and not name.endswith(".yaml"):
                ConfigStore.instance().store(name, {"_target_": name}, match[1])


def resolve(config: DictConfig, chosen: Mapping[str, Any], overrides: list[str]) -> Job:
    """The record of a job. A group's choice is its `_target_`, where that was set by itself."""
    chosen = {**chosen, **_expand_names(config, overrides)}
    settings: Any = OmegaConf.to_container(config, resolve=True)
    replaced = {override.lstrip("+").partition("._target_=")[0] for override in overrides}
    choices = {}
    for group in GROUPS:
        node, name = settings.get(group), chosen.get(group)
        target = node.get("_target_") if isinstance(node, dict) else None
        choices[group] = str(target if target and (group in replaced or name in _BLANK) else name)
    return Job(settings, choices)


def _expand_names(config: DictConfig, overrides: list[str]) -> dict[str, str]:
    """Turn a file's `learner: plugin` into that choice's keys. Gives the names that it expanded.

    Such a line hides the group, but a choice on the command line must still win.
    """
    given = {match[1]: match[2] for match in map(_CHOICE.fullmatch, overrides) if match}
    names = {
        x: given.get(x, config[x])
        for x in ("learner", "estimator")
        if isinstance(config.get(x), str)
    }
    for group, name in names.items():
        known = {
            x.name.removesuffix(".yaml"): x for x in (files("orl_torch.conf") / group).iterdir()
        }
        if "." not in name:
            check_choice(group, name, sorted(known))
        config[group] = (
            yaml.safe_load(known[name].read_text()) if name in known else {"_target_": name}
        )
    return names
