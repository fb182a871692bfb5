"""A second device that computes on the CPU, and refuses what CUDA refuses.

It shows tensors or generators of two devices in one operation, and NumPy reading device memory.
`watch` lists the launches, the synchronisations and the sums that CUDA would take in any order.
It cannot show CUDA's missing operators, or its speed.
"""

import copy
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from orl_torch.experiment.cli import job
from orl_torch.experiment.training import trainer as training
from orl_torch.planning.backends import triton as backend

_setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
DEVICE = torch.device("simulated", 0)
aten = torch.ops.aten

most_numbers = float("inf")
"""A larger result runs out of memory."""

MARK = 2**62 + 12345
"""Added to the seed of a generator on the device, since operators see only a copy of it."""

COPIES = (aten.copy_, aten._to_copy, aten._copy_from)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)

FREE = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view)
FILL_AND_COPY = (aten.select_backward, aten.slice_backward, aten.constant_pad_nd)
SIZED_BY_DATA = (aten.nonzero, aten.masked_select, aten.bincount, aten.repeat_interleave)
READ_BACK = (aten._local_scalar_dense, aten.equal, aten._unique2, aten.unique_consecutive)
ATOMIC = (aten.scatter_add, aten.scatter_add_, aten.index_add, aten.index_add_, aten.cumsum)

_watchers = []


@contextmanager
def watch():
    """Gives the names of the operators that a block's work on the device has used, by kind."""
    _watchers.append(SimpleNamespace(launches=[], synchronisations=[], unordered=[]))
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def note(kind, name):
    for watcher in _watchers:
        getattr(watcher, kind).append(str(name))


def account(operator, args, kwargs):
    packet, tensors = operator.overloadpacket, []
    each(lambda x: torch.is_tensor(x) and tensors.append(x), args)
    places = {x.device.type for x in tensors if x.ndim or packet in COPIES}
    places |= {kwargs["device"].type} if packet in COPIES and kwargs.get("device") else set()
    by_mask = packet is aten.index and any(x.dtype == torch.bool for x in tensors[1:])
    if packet in SIZED_BY_DATA + READ_BACK or by_mask or len(places) > 1:
        note("synchronisations", operator)
    if not (operator.is_view or packet in (*FREE, aten._local_scalar_dense)):
        for _ in range(2 if packet in FILL_AND_COPY else 1):
            note("launches", operator)
    if any(x.is_floating_point() for x in tensors):
        # torch has no ordered form of a weighted bincount, and no say over cuSPARSE's products.
        sparse = packet in (aten.mv, aten.mm) and tensors[0].layout != torch.strided
        atomic = packet in ATOMIC and not torch.are_deterministic_algorithms_enabled()
        if atomic or sparse or packet is aten.bincount:
            note("unordered", operator)


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        dense = host.layout == torch.strided
        form = {"strides": host.stride(), "storage_offset": host.storage_offset()} if dense else {}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, dispatch_layout=not dense, **form
        )
        tensor.host = host
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, *args, **kwargs or {})

    def tolist(self):
        note("synchronisations", "tolist")
        return self.host.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a device tensor to numpy: use Tensor.cpu() first")
        return self.host.numpy().copy()

    def __deepcopy__(self, memo):
        twin = OnDevice(copy.deepcopy(self.host, memo)).requires_grad_(self.requires_grad)
        return torch.nn.Parameter(twin, self.requires_grad) if hasattr(self, "_is_param") else twin

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)  # as a checkpoint is mapped to the CPU

    def __repr__(self):
        return f"OnDevice({self.host})"


class Generator(torch.Generator):
    """As on CUDA, a seed draws other numbers than on the CPU."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_device = torch.device(device).type == DEVICE.type

    def manual_seed(self, seed):
        return super().manual_seed(seed + MARK * self.on_device)


def each(function, nested):
    """torch's own tree functions would take most of the tests' time."""
    if type(nested) in (list, tuple):
        return type(nested)([each(function, x) for x in nested])
    return function(nested)


def check_devices(operator, args, kwargs):
    """CUDA takes CPU scalars, CPU indices into its own tensors, and copies."""
    written = args[0] if operator._schema.is_mutable and "out" not in kwargs else None

    def check(x):
        on_cpu = isinstance(x, torch.Tensor) and not isinstance(x, OnDevice)
        if on_cpu and (x.ndim > 0 or x is written):
            raise RuntimeError(f"{operator} was given tensors on both the CPU and the device")
        if isinstance(x, torch._C.Generator) and x.initial_seed() < MARK:
            raise RuntimeError(f"{operator} on the device was given a CPU generator")

    if operator.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        args = args[2:]
    if operator.overloadpacket not in COPIES:
        each(check, (args, [*kwargs.values()]))


def run(operator, *args, **kwargs):
    if operator is torch.ops.prim.layout.default:
        return args[0].host.layout
    check_devices(operator, args, kwargs)
    if _watchers:
        account(operator, args, kwargs)
    given = {}

    def unwrap(x):
        if not isinstance(x, OnDevice):
            return x
        given[id(x.host)] = x
        return x.host

    def wrap(x):
        if operator._schema.is_mutable and isinstance(x, torch.Tensor):
            return reshaped(given[id(x)]) if id(x) in given else x
        if not isinstance(x, torch.Tensor):
            return x
        if x.numel() > most_numbers and not operator.is_view:
            raise torch.OutOfMemoryError("the simulated device is out of memory")
        return OnDevice(x)

    hosts, options = each(unwrap, args), {name: each(unwrap, x) for name, x in kwargs.items()}
    if operator is aten._copy_from.default:
        hosts[1].copy_(hosts[0])
        return args[1]
    if operator is aten.div.Tensor and type(hosts[1]) is float and 0 < hosts[1] < 1e-308:
        return wrap(hosts[0] * (1 / hosts[1]))  # as CUDA does, though the inverse overflows
    if (target := options.get("device")) is None:
        return each(wrap, operator(*hosts, **options))
    if target.type != DEVICE.type:
        return operator(*hosts, **options)
    return wrap(operator(*hosts, **options | {"device": torch.device("cpu")}))


def reshaped(tensor):
    """After an operation in place, which may have changed the host's shape."""
    host = tensor.host
    if host.layout == torch.strided and (tensor.shape, tensor.stride()) != (
        host.shape,
        host.stride(),
    ):
        tensor.data = OnDevice(host)
    return tensor


# Operations that make a tensor have no argument to dispatch on.
_factories = torch.library.Library("aten", "IMPL")
for _name in (
    *("empty.memory_format", "empty_strided", "_copy_from", "_efficientzerotensor"),
    *("arange", "arange.start", "arange.start_step", "eye", "eye.m", "linspace"),
):
    _packet, _, _overload = _name.partition(".")
    _operator = getattr(getattr(aten, _packet), _overload or "default")
    _factories.impl(_name, lambda *a, _op=_operator, **k: run(_op, *a, **k), "PrivateUse1")
torch.Generator = Generator


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(**options):
    if options["accelerator"] == DEVICE.type:
        options |= {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
    return Trainer(**options)


def pick_device(accelerator, devices=1, original=training.pick_device):
    return DEVICE if accelerator == DEVICE.type else original(accelerator, devices)


training.Trainer, training.pick_device, job.pick_device = trainer, pick_device, pick_device


def use_triton(monkeypatch):
    """Lets Triton's interpreter read this device's tensors."""
    from triton.runtime.interpreter import InterpretedFunction

    def on_host(x):
        if isinstance(x, tuple):
            return getattr(x, "_make", tuple)(map(on_host, x))
        return x.host if isinstance(x, OnDevice) else x

    def launch(program, *operands, run=InterpretedFunction.run, **options):
        note("launches", program.fn.__name__)
        run(program, *on_host(operands), **options)

    monkeypatch.setattr(InterpretedFunction, "run", launch)
    monkeypatch.setattr(backend, "plain", lambda tensor: isinstance(tensor, OnDevice))
