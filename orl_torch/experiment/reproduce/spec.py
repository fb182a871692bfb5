"""The type of an experiment's config."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Panel:
    """One setting, varied over `points`.

    Attributes:
        suffix: tells this panel's series from those of another.
        log_of: fits against the logarithm of the setting, and not the setting itself.
        fit: whether the series have slopes at all.
        marks: named places on the x axis.
    """

    label: str
    points: list[Any]
    suffix: str = ""
    log_of: bool = False
    fit: bool = True
    marks: dict[str, float] = field(default_factory=dict)


@dataclass
class Spec:
    """`measure` is a `_target_` with its settings, and `vary` has a panel for some of them.

    Attributes:
        rms: the series that are averaged as a root mean square.
        printed: for some series, the figure that a paper prints for the last point.
        quick: what `--quick` overrides.
    """

    title: str
    quantity: str
    measure: dict[str, Any]
    vary: dict[str, Panel]
    repeats: int
    seed: int
    rms: list[str] = field(default_factory=list)
    printed: dict[str, float] = field(default_factory=dict)
    quick: dict[str, Any] = field(default_factory=dict)
