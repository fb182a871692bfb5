"""The entry point, which turns every input error into one line and a non-zero exit."""

import atexit
import gc
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from orl_torch.checks import InputError, not_ours
from orl_torch.experiment.cli import folders, groups
from orl_torch.experiment.cli.overrides import quote_text
from orl_torch.experiment.cli.targets import from_own_code
from orl_torch.experiment.reporting import results
from orl_torch.files import NO_ROOM

USER_ERRORS = (InputError, HydraException, OmegaConfBaseException, yaml.YAMLError, OSError)


class FailedJobError(Exception):
    """A job of a sweep was refused."""


class Sweep(Callback):
    """Notes a sweep's folder as it starts: Hydra calls no callback at the end if a job failed."""

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        Sweep.folder = Path(config.hydra.sweep.dir)
        try:
            _check_own_files(Sweep.folder)
        except USER_ERRORS as error:
            sys.exit(f"orl: {explain(error)}")  # Hydra would turn an error into a warning


def _check_own_files(folder: Path) -> None:
    """Before any job runs: a sweep writes Hydra's settings and our tables there."""
    if folder.exists():
        from orl_torch.experiment.reporting.summary import check_own_tables

        check_own_tables(folder)
        path = folder / "multirun.yaml"
        if path.exists() and not path.read_bytes().startswith(b"hydra:"):
            raise not_ours(path)


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # let errors reach us instead of Hydra's printer
    sys.argv[1:], Sweep.folder = quote_text(sys.argv[1:]), None
    groups.offer_own_choices(sys.argv[1:])
    folders.name_after_job()
    try:
        try:
            _job()
        except FailedJobError as failure:
            _summarise()
            sys.exit(f"orl: the sweep ran to its end, but a job failed. {failure}")
        _summarise()
    except USER_ERRORS as error:
        sys.exit(f"orl: {explain(error)}")


def _summarise() -> None:
    if Sweep.folder is not None:
        from orl_torch.experiment.reporting.summary import summarise  # matplotlib is slow to import

        print(summarise(Sweep.folder))


@hydra.main(config_path="pkg://orl_torch.conf", config_name="config", version_base="1.3")
def _job(config: DictConfig) -> None:
    # Lightning takes seconds to import, which --help and a typo should not wait for.
    with _uncollected():
        from orl_torch.experiment.cli.job import run_job

    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for a `_target_` in the user's own file
    runtime, job = HydraConfig.get(), results.Job({}, {})
    folder, overrides = Path(runtime.runtime.output_dir), list(runtime.overrides.task)
    overrides = [override for override in overrides if not override.startswith("launcher=")]
    try:
        job = groups.resolve(config, runtime.runtime.choices, overrides)
        if runtime.mode == RunMode.RUN and runtime.runtime.choices.get("launcher"):
            raise InputError("launcher has no effect without --multirun")
        if folders.is_requeued() and (folder / results.FILE_NAME).exists():
            return print(f"{folder} was finished before the job was requeued")
        arguments = sys.argv[1:] if runtime.mode == RunMode.RUN else overrides
        with _resumable(folder, arguments), folders.claimed(folder):
            experiment = runtime.runtime.choices.get("experiment")
            run_job(config, job, folder, _command(overrides), overrides, experiment)
    except Exception as error:
        cause = explain(error)
        if isinstance(error, OSError) and error.errno in NO_ROOM and error.filename is None:
            cause = f"{cause}: {folder}"
        if from_own_code(error) or not isinstance(error, USER_ERRORS):
            traceback.print_exception(error)
            cause = f"{type(error).__name__}: {cause}"
        if runtime.mode == RunMode.RUN:
            with suppress(OSError):
                folder.rmdir()  # only if it is empty
            sys.exit(f"orl: {cause}")
        with suppress(OSError, ValueError):
            results.record_failure(folder, job, cause)
        print(message := f"{_command(overrides)}: {cause}", file=sys.stderr)
        raise FailedJobError(message) from None  # an exit would end the whole sweep


@contextmanager
def _uncollected() -> Iterator[None]:
    """Searching the libraries' objects for garbage costs seconds, on loading and at exit."""
    if "orl_torch.experiment.cli.job" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextmanager
def _resumable(folder: Path, arguments: list[str]) -> Iterator[None]:
    """On SIGTERM or Ctrl-C, say how to resume, and exit with the usual status."""

    def stop(number: int, _: object) -> None:
        others = [word for word in arguments if not word.startswith("hydra.run.dir=")]
        again = _command([*others, f"hydra.run.dir={folder}"])
        print(f"\norl: stopped. To resume: {again}", file=sys.stderr)
        received.append(number)
        sys.exit(128 + number)

    received: list[int] = []
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if received:  # a library that was busy turns our exit into an error of its own
            raise SystemExit(128 + received[0]) from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _command(overrides: list[str]) -> str:
    """A shell command that gives these overrides."""
    plain = (re.sub(r"(?<=[=[,])'([\w./-]+)'(?=$|[],])", r"\1", override) for override in overrides)
    return shlex.join(["orl", *plain])


def explain(error: BaseException) -> str:
    """The message on one line, without Hydra's search paths and its advice to append a typo."""
    text = str(error)
    for trailer in ("Config search path", "To append to your config", "full_key:", "See https://"):
        text = text.split(trailer)[0]
    message = " ".join(text.split())
    if missing := re.search(r"hydra/launcher/(joblib|submitit)", message):
        return f"this launcher needs a plugin: pip install hydra-{missing[1]}-launcher"
    key = getattr(error, "full_key", None)
    if isinstance(error, HydraException) and isinstance(error.__cause__, OmegaConfBaseException):
        return f"{message.rstrip('.')}: {explain(error.__cause__)}"
    return f"{key}: {message}" if key and key not in message else message
