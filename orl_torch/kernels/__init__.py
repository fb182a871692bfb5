"""Transition kernels: operators that are known by their products, never by a full table."""

from orl_torch.kernels.base import Kernel
from orl_torch.kernels.convert import as_kernel
from orl_torch.kernels.dense import DenseKernel
from orl_torch.kernels.function import FunctionKernel
from orl_torch.kernels.low_rank import LowRankKernel
from orl_torch.kernels.scaled import ScaledKernel
from orl_torch.kernels.sparse import SparseKernel
from orl_torch.kernels.sum import SumKernel

__all__ = [
    "DenseKernel",
    "FunctionKernel",
    "Kernel",
    "LowRankKernel",
    "ScaledKernel",
    "SparseKernel",
    "SumKernel",
    "as_kernel",
]
