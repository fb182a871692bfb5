"""The back ends that take one torch backup a step."""

from torch import Tensor

from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.planning.backends.base import Request
from orl_torch.planning.backends.span_stopping import Stepwise
from orl_torch.planning.backups import Backup
from orl_torch.planning.sweeps import backward_sweep, forward_sweep
from orl_torch.tracing import readable


class Reference:
    """The sweeps of `planning.sweeps` themselves, for any kernel, backup and device."""

    def supports(self, request: Request) -> bool:
        return True

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        return backward_sweep(backup), None

    def policy(self, backup: Backup, v: Tensor) -> Tensor | None:
        return None

    def forward(
        self, mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        return forward_sweep(mdp, lambda step: at_step(policy, step), inflow, discount, steps)


class Torch(Reference):
    """The same backups on a CPU, where span-based stopping can finish a sweep early."""

    def supports(self, request: Request) -> bool:
        return request.built_in and all(map(readable, request.tensors))

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        return Stepwise(backup).run(), None
