"""The mass that two kernels have in common."""

from orl_torch.kernels import DenseKernel, Kernel, SparseKernel

MAX_CELLS = 2**23
"""The largest table that is built for two kernels that hold none."""


def overlap(first: Kernel, second: Kernel) -> Kernel | None:
    """min(first, second) for one step [S, A, S]; None if it would dwarf both kernels."""
    shape = first.shape[-3:]
    sparse = [kernel for kernel in (first, second) if isinstance(kernel, SparseKernel)]
    if sparse:
        base = min(sparse, key=lambda kernel: len(kernel.keys))
        other = second if base is first else first
        index = (base.keys.new_zeros(()), *base.index[-3:])
        return SparseKernel(base.keys, base.values.minimum(other.entries(*index)), shape)
    stored = sum(tensor.numel() for tensor in (*first.tensors, *second.tensors))
    if shape.numel() > max(stored, MAX_CELLS):
        return None
    return DenseKernel(first.to_dense().minimum(second.to_dense()).reshape(shape))
