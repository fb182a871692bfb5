"""Measure the papers' rates. With no name, all of the experiments run."""

import argparse
import sys
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from orl_torch.checks import check_choice
from orl_torch.experiment.cli.command import USER_ERRORS, explain
from orl_torch.experiment.cli.targets import build
from orl_torch.experiment.reproduce.runner import reproduce
from orl_torch.experiment.reproduce.spec import Spec

CONFIGS = "orl_torch.conf.reproduce"


def main() -> None:
    known = sorted(Path(f.name).stem for f in files(CONFIGS).iterdir() if f.name.endswith(".yaml"))
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(known)}.")
    parser.add_argument("words", nargs="*", metavar="NAME | key=value", help="such as repeats=5")
    parser.add_argument("--quick", action="store_true", help="fewer repeats")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"), metavar="DIR")
    arguments = parser.parse_intermixed_args()
    overrides = [word for word in arguments.words if "=" in word]
    try:
        names = [word for word in arguments.words if "=" not in word] or known
        for name in names:
            check_choice("an experiment", name, known)
        for name, spec in {name: _spec(name, overrides, arguments.quick) for name in names}.items():
            _show(name, reproduce(name, spec, partial(build, "measure"), arguments.out))
    except USER_ERRORS as error:
        sys.exit(f"reproduce: {explain(error)}")
    except KeyboardInterrupt:
        sys.exit("reproduce: stopped. The same command goes on from here.")
    print(f"Written to {arguments.out}")


def _spec(name: str, overrides: list[str], quick: bool) -> Spec:
    with initialize_config_module(CONFIGS, version_base="1.3"):
        fewer = [f"{key}={value}" for key, value in compose(name).quick.items()] if quick else []
        config = compose(name, [*fewer, *overrides])
    spec = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Spec), config))
    assert isinstance(spec, Spec)
    return spec


def _show(name: str, entry: dict[str, Any]) -> None:
    print(name)
    for series, found in entry.items():
        if "slope" in found:
            text = "slope {slope:+.2f} [{low:+.2f}, {high:+.2f}]".format(**found)
        elif "printed" in found:
            text = "{ours:.2g}, where the paper prints {printed:.2g}".format(**found)
        else:
            text = " ".join(f"{value:.3g}" for value in found.get("mean") or found["rms"])
        if "theory" in found:
            text += "   theory {theory:+.2f}, its first term {first_term:+.2f}".format(**found)
        print(f"  {series:<30} {text}", flush=True)
