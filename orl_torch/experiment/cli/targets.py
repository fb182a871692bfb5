"""Building the object that a `_target_` names, with its signature as the schema."""

import inspect
from dataclasses import make_dataclass
from pydoc import ErrorDuringImport, locate
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import ValidationError

from orl_torch.checks import InputError

_CHECKED = [form for kind in (int, float, bool, str) for form in (kind, kind | None)]


def build(name: str, node: dict[str, Any], context: dict[str, Any] | None = None) -> Any:
    """Call `node["_target_"]` with the node's other keys, and what it names of `context`."""
    options = dict(node)
    target = _locate(name, options.pop("_target_", None))
    signature = inspect.signature(target)
    for key, value in options.items():
        if isinstance(value, dict) and "_target_" in value:
            options[key] = build(f"{name}.{key}", value, context)
        elif key in signature.parameters and signature.parameters[key].annotation in _CHECKED:
            options[key] = _typed(f"{name}.{key}", signature.parameters[key].annotation, value)
    options = {k: v for k, v in (context or {}).items() if k in signature.parameters} | options
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(f"{name}: {node['_target_']} {error}") from error
    return target(**options)


def _locate(name: str, path: Any) -> Any:
    try:
        target = locate(str(path))
    except ErrorDuringImport as error:
        raise InputError(f"{name}._target_: {error}") from error
    if not callable(target):
        raise InputError(f"{name}._target_: cannot import {path}")
    return target


def _typed(key: str, annotation: Any, value: Any) -> Any:
    schema = OmegaConf.structured(make_dataclass("Option", [("value", annotation)]))
    try:
        schema.value = value
    except ValidationError as error:
        raise InputError(f"{key}: {str(error).splitlines()[0]}") from error
    return value if isinstance(value, str) and annotation in (str, str | None) else schema.value
