"""A run's uniform radii: over all policies, and over the classes that its settings name."""

import warnings
from typing import Any

from torch import Tensor

from orl_torch.checks import InputError, check_count, check_range
from orl_torch.data import Log
from orl_torch.experiment.reporting.report import Radius
from orl_torch.experiment.studies.settings import Settings
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.offline import uniform_radius


def check_radius(settings: Settings, model: TransitionModel) -> None:
    if settings.radius and not isinstance(model, TabularModel):
        raise InputError("radius=true is about the counts: choose model=tabular or model=opema")
    if settings.min_rows is not None:
        check_count("min_rows", settings.min_rows)
    check_range("eps_opt", settings.eps_opt or 0, 0)
    for name in ("min_rows", "eps_opt")[: 1 if settings.log is None else 2]:
        if getattr(settings, name) is not None and not settings.radius:
            raise InputError(f"{name} has no effect without radius=true")


def radii(
    log: Log, model: TransitionModel, rewards: Tensor | None, settings: Settings, **options: Any
) -> list[Radius]:
    """For one task, `rewards` [T, S, A] or the log's; none unless the run asks for them."""
    if not (settings.radius and isinstance(model, TabularModel)):
        return []
    policy = "any policy" if settings.allowed is None else "any allowed policy"
    classes: dict[str, tuple[str, dict[str, Any]]] = {"radius": (policy, {})}
    if (eps := settings.eps_opt) is not None:
        classes["local_radius"] = f"those within {eps:g} of the table's best", {"eps_opt": eps}
    if (rows := settings.min_rows) is not None:
        kept = f"those that keep to pairs with {rows:,} rows"
        classes["supported_radius"] = kept, {"min_rows": rows}
    options |= {"per_step": model.per_step, "unvisited": model.unvisited, "seed": settings.seed}
    options |= {"rewards": None if rewards is None else rewards[None]}
    options |= {"reward_range": settings.reward_range}
    found = []
    for tag, (policies, own) in classes.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "no uniform radius")
            value = uniform_radius(log, **options, **own)
        reason = next((str(x.message) for x in caught if "uniform radius" in str(x.message)), None)
        found.append(Radius(tag, policies, value if rewards is None else value[0], reason))
    return found
