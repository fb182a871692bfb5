"""What an environment provides, and the policies that log data in it."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from torch import Tensor

from orl_torch.checks import InputError, check_choice, check_range
from orl_torch.mdp import MDP
from orl_torch.planning import plan

BEHAVIORS = ("auto", "uniform", "epsilon_greedy", "own")
EPSILON = 0.3


@dataclass(frozen=True)
class Environment:
    """A true MDP and, where it has them:

    Attributes:
        behavior: its own logging policy [S, A].
        features: what is observed of each state [S, ...], such as a vector or an image.
        weights, anchors: its true anchor weights [S, A, K] and anchor pairs [K, 2].
        state_labels, action_labels: their names.
    """

    mdp: MDP
    behavior: Tensor | None = None
    features: Tensor | None = None
    weights: Tensor | None = None
    anchors: Tensor | None = None
    state_labels: tuple[str, ...] | None = None
    action_labels: tuple[str, ...] | None = None


def logging_policy(env: Environment, kind: str = "auto", epsilon: float | None = None) -> Tensor:
    """Probabilities [S, A] or [T, S, A]. "auto" is the environment's own, or else uniform.

    "epsilon_greedy" takes the optimal action but for a share `epsilon` of uniform choices,
    by default 0.3.
    """
    check_choice("behavior", kind, BEHAVIORS)
    if epsilon is not None and kind != "epsilon_greedy":
        raise InputError("epsilon has no effect without behavior=epsilon_greedy")
    epsilon = check_range("epsilon", EPSILON if epsilon is None else epsilon, 0, 1)
    if kind in ("auto", "own") and env.behavior is not None:
        return env.mdp.as_policy(env.behavior)
    if kind == "own":
        raise InputError("behavior=own, but this environment has no logging policy of its own")
    allowed = env.mdp.allowed.to(env.mdp.dtype)
    uniform = allowed / allowed.sum(-1, keepdim=True)
    if kind == "epsilon_greedy":
        return plan(env.mdp).policy.lerp(uniform, epsilon)
    return uniform


def require(module: str, package: str) -> Path:
    """The folder of an optional package, found without importing it."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise InputError(f"this environment needs {package}: pip install {package}")
    return Path(spec.origin).parent
