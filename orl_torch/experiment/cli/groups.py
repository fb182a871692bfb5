"""Config groups: a class of one's own as a choice, a name in place of keys, and what was chosen."""

import re
from collections.abc import Mapping
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf, open_dict

from orl_torch.checks import check_choice
from orl_torch.experiment.choices import GROUPS, shipped
from orl_torch.experiment.reporting.results import Job
from orl_torch.experiment.studies.settings import ENV_ONLY, LOG_ONLY

_CHOICE = re.compile(rf"({'|'.join(GROUPS)})=(.+)")


def offer_own_choices(arguments: list[str]) -> None:
    """Let `learner=my.Learner` stand beside the built-in names, so that one sweep can hold both."""
    for match in filter(None, map(_CHOICE.fullmatch, arguments)):
        for name in match[2].split(","):
            if re.fullmatch(r"\w+(\.\w+)+", name) and not name.endswith(".yaml"):
                ConfigStore.instance().store(name, {"_target_": name}, match[1])


def resolve(config: DictConfig, chosen: Mapping[str, Any], overrides: list[str]) -> Job:
    """The record of a job: the settings that apply to it, and each group's choice."""
    choices = {group: _settle(config, group, chosen.get(group), overrides) for group in GROUPS}
    settings: Any = OmegaConf.to_container(config, resolve=True)
    unused = LOG_ONLY if settings.get("log") is None else ENV_ONLY
    return Job({key: x for key, x in settings.items() if key not in unused}, choices)


def _settle(config: DictConfig, group: str, name: str | None, overrides: list[str]) -> str:
    """Give `group` the keys of what was chosen, and name that.

    A user's file may hold a name, as in `learner: plugin`, or a target of its own. Hydra lets
    either hide a choice on the command line, which must win.
    """
    typed = [override.lstrip("+").partition("=")[0] for override in overrides]
    keys = [key.removeprefix(f"{group}.") for key in typed if key.startswith(f"{group}.")]
    if isinstance(node := config.get(group), str):
        name = name if group in typed else node
        if "." not in str(name):
            check_choice(group, name, sorted(shipped(group)))
    own = {"_target_": name} if "." in str(name) else shipped(group).get(str(name))
    if own is None or node is None:  # a file that only Hydra can compose
        return str(
            name if node is None or (name and "_target_" not in keys) else node.get("_target_")
        )
    if isinstance(node, str) or (
        group in typed and "_target_" not in keys and node.get("_target_") != own["_target_"]
    ):
        kept = {key: OmegaConf.select(config, f"{group}.{key}") for key in keys}
        with open_dict(config):
            config[group] = own
            for key, value in kept.items():
                OmegaConf.update(config, f"{group}.{key}", value, force_add=True)
    target = config[group].get("_target_")
    return str(name if target == own["_target_"] else target)
