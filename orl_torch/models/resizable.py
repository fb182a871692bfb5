"""Modules whose tensors take their size from the data."""

from typing import Any

from torch import nn


class Resizable(nn.Module):
    """Loads a state dict whatever the present sizes of its own parameters and buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_resize)  # type: ignore[no-untyped-call]


def _resize(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    for name, tensor in own:
        if prefix + name in state and state[prefix + name].shape != tensor.shape:
            tensor.data = tensor.new_empty(state[prefix + name].shape)
