"""Building the object that a `_target_` names, with its signature as the schema."""

import inspect
from dataclasses import make_dataclass
from functools import partial
from pydoc import ErrorDuringImport, locate
from traceback import walk_tb
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import ValidationError

from orl_torch.checks import InputError

_CHECKED = [form for kind in (int, float, bool, str) for form in (kind, kind | None)]
_LIBRARIES = ("orl_torch", "torch", "lightning")
_own_packages: set[str] = set()


def build(name: str, node: dict[str, Any], context: dict[str, Any] | None = None) -> Any:
    """Call `node["_target_"]` with the node's other keys, and what it names of `context`."""
    return deferred(name, node, 0, context)()


def deferred(
    name: str, node: dict[str, Any], later: int, context: dict[str, Any] | None = None
) -> partial[Any]:
    """That call, still to be made with `later` leading arguments."""
    options = {key: value for key, value in node.items() if key != "_partial_"}
    target = locate_target(name, options.pop("_target_", None))
    signature = inspect.signature(target)
    for key, value in options.items():
        if isinstance(value, dict) and "_target_" in value:
            options[key] = build(f"{name}.{key}", value, context)
        elif key in signature.parameters and signature.parameters[key].annotation in _CHECKED:
            options[key] = _typed(f"{name}.{key}", signature.parameters[key].annotation, value)
    options = {k: v for k, v in (context or {}).items() if k in signature.parameters} | options
    try:
        signature.bind(*[None] * later, **options)
    except TypeError as error:
        raise InputError(f"{name}: {node['_target_']} {error}") from error
    return partial(target, **options)


def function_of_two(name: str, node: dict[str, Any], context: dict[str, Any] | None = None) -> Any:
    """A loss or a metric: the target itself, or what it makes if it needs no more arguments."""
    if not isinstance(locate_target(name, node.get("_target_")), type):
        try:
            maker = deferred(name, node, 0, context)
        except InputError:  # a loss that names `log` gets each fit's own when it is called
            return deferred(name, node, 2, context and context | {"log": None})
        return maker()
    return build(name, node, context)


def locate_target(name: str, path: Any) -> Any:
    """The class or the function at the dotted `path`."""
    if (package := str(path).partition(".")[0]) not in _LIBRARIES:
        _own_packages.add(package)
    try:
        target = locate(str(path))
    except ErrorDuringImport as error:
        raise InputError(f"{name}._target_: {error}") from error.value
    if not callable(target):
        raise InputError(f"{name}._target_: cannot import {path}")
    return target


def from_own_code(error: BaseException | None) -> bool:
    """Whether `error`, or what caused it, passed through a user's part."""
    if error is None:
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    own = any(module.partition(".")[0] in _own_packages for module in modules)
    return own or from_own_code(error.__cause__)


def _typed(key: str, annotation: Any, value: Any) -> Any:
    schema = OmegaConf.structured(make_dataclass("Option", [("value", annotation)]))
    try:
        schema.value = value
    except ValidationError as error:
        raise InputError(f"{key}: {str(error).splitlines()[0]}") from error
    return value if isinstance(value, str) and annotation in (str, str | None) else schema.value
