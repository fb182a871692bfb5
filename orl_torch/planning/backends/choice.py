"""The one place that decides which back end runs a sweep."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from orl_torch.checks import check_choice
from orl_torch.kernels import DenseKernel, SparseKernel
from orl_torch.planning.backends.base import Backend, Request
from orl_torch.planning.backends.numba import Numba, NumbaTails, can_read
from orl_torch.planning.backends.replay import Replay
from orl_torch.planning.backends.sizes import step_work
from orl_torch.planning.backends.torch import Reference, Torch
from orl_torch.planning.backends.triton import Triton
from orl_torch.planning.backups import EXPECTATION, Backup
from orl_torch.planning.choices import Greedy
from orl_torch.tracing import readable, traced

REFERENCE = Reference()
TORCH = Torch()
NUMBA = Numba(), NumbaTails()

ORDERS: dict[str, tuple[Backend, ...]] = {
    "auto": (Triton(), *NUMBA, TORCH, Replay()),
    "compiled": (Triton(), *NUMBA, TORCH, Replay()),
    "triton": (Triton(anywhere=True), *NUMBA, TORCH, Replay()),
    "reference": (),
}
"""The back ends that each name tries in turn, before the reference."""

STEP_OVERHEAD = 2e5
"""What torch's calls cost a step, in multiply-adds: about 70 microseconds."""

FREE_SWEEPS, FREE_WORK = 2, 1e8
"""Until a process has run this many sweeps and this much work, it does not load the compiler."""

LONG_SWEEP = 1e10
"""A sweep that would take torch seconds may wait for the compiler, even as the first."""

RISK_WORK = 8
"""What a step under a risk costs torch, in plain steps."""

FIXED_POINT_STEPS = 250
"""What a fixed point is taken to cost torch, in steps of a sweep."""

_wanted = ContextVar("backend", default="auto")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, sweeps use the back ends that `name` says.

    - "auto", the default, is "compiled", but loads Numba only once the process has work for it.
    - "compiled" uses Triton on CUDA and Numba on a CPU wherever they suit, from the first sweep on,
      so that results do not depend, even by rounding, on what ran before.
    - "triton" also gives CPU tensors to Triton, which takes them under TRITON_INTERPRET=1.
    - "reference" is the plain torch loop.

    A gradient is taken on the back ends of the block in which its values were computed.
    """
    check_choice("backend", name, list(ORDERS))
    token = _wanted.set(name)
    try:
        yield
    finally:
        _wanted.reset(token)


def wanted() -> str:
    """The name that `backend` has set for this thread."""
    return _wanted.get()


@contextmanager
def repeatable() -> Iterator[None]:
    """For a search, which a change of rounding could send elsewhere: no "auto"."""
    with backend("compiled" if wanted() == "auto" else wanted()):
        yield


class _Patience:
    """Loading Numba takes half a second, and compiling seconds: more than a few small plans."""

    def __init__(self) -> None:
        self.sweeps, self.work, self.over = 0, 0.0, False

    def note(self, work: float) -> None:
        self.over |= work >= LONG_SWEEP or (self.sweeps >= FREE_SWEEPS and self.work >= FREE_WORK)
        self.sweeps, self.work = self.sweeps + 1, self.work + work


_patience = _Patience()


def compiles_fixed_point(backup: Backup) -> bool:
    """Whether the compiled loops are to find it: for hard plans in a dense or sparse kernel."""
    name, mdp = _wanted.get(), backup.mdp
    plain = backup.is_standard and type(backup.choice) is Greedy
    if name == "reference" or traced() or not plain:
        return False
    kernel, request = mdp.kernel, Request("values", mdp, backup.lead[:-1], backup)
    is_sparse = type(kernel) is SparseKernel and kernel.shape[:-3].numel() == 1
    if not ((is_sparse or type(kernel) is DenseKernel) and can_read(request)):
        return False
    if not _patience.over:
        _patience.note(FIXED_POINT_STEPS * (STEP_OVERHEAD + request.members * step_work(kernel)))
    return name != "auto" or _patience.over


def choose(request: Request, counts: bool = False) -> Backend:
    """The first back end that supports `request`.

    `counts` says that a user asked for it, and that it is not the gradient or the policy of an
    earlier sweep.
    """
    name, mdp = _wanted.get(), request.mdp
    if name == "reference" or traced():
        return REFERENCE
    if counts and not _patience.over and all(map(readable, request.tensors)):
        work = mdp.finite_horizon * (STEP_OVERHEAD + request.members * step_work(mdp.kernel))
        has_risk = request.backup is not None and request.backup.risk is not EXPECTATION
        _patience.note(RISK_WORK * work if has_risk else work)
    waits = name == "auto" and not _patience.over
    for candidate in ORDERS[name]:
        if not (waits and candidate in NUMBA) and candidate.supports(request):
            return candidate
    return REFERENCE
