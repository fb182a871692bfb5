"""The installed commands. They stand outside `orl_torch`, whose imports take seconds to run."""

import os
import signal
import sys
import threading
from functools import partial
from importlib import import_module
from traceback import walk_stack
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT


def _run(module: str) -> None:
    """Call the module's `main`. Ctrl-C ends it with the usual status and no traceback."""
    listens = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # or it is ignored
    if listens:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))  # nothing is open yet
    main = import_module(f"orl_torch.experiment.cli.{module}").main
    if listens:
        signal.signal(signal.SIGINT, _interrupt)
    threading.excepthook = _unless_of_a_file
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Waits for any library that is loading, which might swallow the exception."""
    if not any(own.f_code.co_name == "_find_and_load" for own, _ in walk_stack(frame)):
        raise KeyboardInterrupt
    threading.Timer(0.02, os.kill, [os.getpid(), number]).start()


def _unless_of_a_file(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer raises a full disk's error again in the main thread."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


orl = partial(_run, "command")
predict = partial(_run, "predict")
summary = partial(_run, "summary")
reproduce = partial(_run, "reproduce")
