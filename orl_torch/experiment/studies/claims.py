"""A run takes a folder that is free, or that an unfinished attempt at the same run has left."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from orl_torch.checks import InputError
from orl_torch.experiment.reporting import results
from orl_torch.files import atomic

ADVICE = "choose another hydra.run.dir"


def check_folder(folder: Path, config: dict[str, Any], written: Iterable[str] = ()) -> None:
    """Refuse a `folder` in which files of those names would replace someone else's."""
    if (folder / results.FILE_NAME).exists():
        raise InputError(f"{folder} holds a finished run: {ADVICE}")
    if (folder / results.JOB_FILE).exists() and not results.is_job(folder / results.JOB_FILE):
        raise InputError(f"{folder} already holds a {results.JOB_FILE}: {ADVICE}")
    if not (folder / results.CONFIG_FILE).exists():
        designs = config.get("log") is not None and config.get("design", {}).get("episodes")
        names = [*written, *results.OTHER_FILES]
        if designs:
            names.append(results.DESIGN_FILE)
        if config.get("loss", {}).get("_target_"):
            names.append(results.REWARDS_FILE)
        for name in names:
            if (folder / name).exists():
                raise InputError(f"{folder} already holds a {name}: {ADVICE}")
    elif not _agrees(_settings(folder / results.CONFIG_FILE), config):
        raise InputError(f"{folder} holds a run with other settings: {ADVICE}")


def claim(folder: Path, config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with atomic(folder / results.CONFIG_FILE) as scratch:
        scratch.write_text(yaml.safe_dump(config, sort_keys=False))


def _settings(path: Path) -> dict[str, Any] | None:
    """None if the file is not a run's."""
    try:
        stored = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        return None
    return stored if isinstance(stored, dict) else None


def _agrees(stored: Any, current: Any) -> bool:
    """Whether the settings are the same. One that the stored run lacks must not have been set."""
    if isinstance(stored, str) and isinstance(current, dict):
        return True  # release 0.1.0 stored a learner by name; its fits did not depend on it
    if stored is None and current == "auto":
        return True  # how an earlier release wrote the default horizon
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return bool(stored == current)
    added = (current[key] for key in current.keys() - stored.keys())
    kept = (key in current and _agrees(value, current[key]) for key, value in stored.items())
    return all(kept) and all(map(_is_default, added))


def _is_default(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_default, value.values()))
    return isinstance(value, bool) or value in (None, "auto")
