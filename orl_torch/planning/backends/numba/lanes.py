"""A Numba type for a few floats side by side, so that one scalar loop serves a whole batch.

Arithmetic and comparisons on `Lanes` work lane by lane, and spread a single number over all lanes.
They are LLVM's vector instructions, which it splits to fit any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.datamodel import models

# Numba's own annotations of these are missing, or leave in the argument that it supplies itself.
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
intrinsic: Decorator = extending.intrinsic
lower_builtin: Callable[..., Decorator] = extending.lower_builtin
type_callable: Callable[..., Decorator] = extending.type_callable
register_model: Callable[..., Decorator] = extending.register_model

DOUBLE, INT = ir.DoubleType(), ir.IntType(32)


class Wide(types.Type):
    """A type that comes in any `width`."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}({width})")


def stored_as(layout: Callable[[int], Any]) -> Callable[[type[Wide]], type[Wide]]:
    """Registers the LLVM type, by width, of a `Wide` one."""

    def register(kind: type[Wide]) -> type[Wide]:
        register_model(kind)(lambda dmm, x: models.PrimitiveModel(dmm, x, layout(x.width)))
        return kind

    return register


@stored_as(lambda width: ir.VectorType(DOUBLE, width))
class Lanes(Wide):
    """Floats."""


@stored_as(lambda width: ir.VectorType(ir.IntType(1), width))
class Flags(Wide):
    """Booleans."""


def spread(builder: Any, value: Any, width: int) -> Any:
    """The LLVM `value`, a scalar or a vector, as a vector of `width`."""
    if not isinstance(value.type, ir.VectorType):
        value = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT(0))
    if value.type.count == width:
        return value
    return builder.shuffle_vector(value, value, ir.VectorType(INT, width)(None))


def call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    """Emits a call of an LLVM intrinsic."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **options)


def _lanewise(function: Any, emit: Any, arity: int, gives: type[Wide] = Lanes) -> Any:
    """Teaches Numba `function` of `Lanes` or `Flags`, among which may be plain floats."""

    def result(*kinds: Any) -> Wide | None:
        widths = [kind.width for kind in kinds if isinstance(kind, Lanes | Flags)]
        return gives(max(widths)) if widths else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(spread(builder, x, signature.return_type.width) for x in args))

    forms: dict[int, tuple[Any, list[Any]]] = {
        1: (lambda a: result(a), [(Lanes,)]),
        2: (lambda a, b: result(a, b), [(Wide, Wide), (Lanes, types.Float), (types.Float, Lanes)]),
        3: (lambda a, b, c: result(a, b, c), [(Flags, types.Any, types.Any)]),
    }
    typer, operands = forms[arity]
    type_callable(function)(lambda context: typer)
    for kinds in operands:
        lower_builtin(function, *kinds)(lower)
    return function


def _arithmetic(name: str) -> Any:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Any:
    method = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # as Python treats NaN
    return lambda builder, a, b: getattr(builder, method)(symbol, a, b)


def _function(name: str) -> Any:
    def emit(builder: Any, *args: Any) -> Any:
        return call(builder, f"{name}.v{args[0].type.count}f64", args[0].type, *args)

    return _lanewise(lambda: None, emit, 1)


def _power_of_two(builder: Any, k: Any) -> Any:
    """For a whole k from -1022 to 1023. Adding 2^52 leaves the exponent's bits at the low end."""
    width = k.type.count
    bits = ir.VectorType(ir.IntType(64), width)
    biased = builder.bitcast(builder.fadd(k, k.type([2.0**52 + 1023] * width)), bits)
    return builder.bitcast(builder.shl(biased, bits([52] * width)), k.type)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _lanewise(getattr(operator, _name), _arithmetic(_instruction), 2)
    _lanewise(getattr(operator, f"i{_name}"), _arithmetic(_instruction), 2)
for _name, _symbol in {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "ne": "!="}.items():
    _lanewise(getattr(operator, _name), _comparison(_symbol), 2, Flags)
_lanewise(operator.and_, ir.IRBuilder.and_, 2, Flags)
_lanewise(operator.or_, ir.IRBuilder.or_, 2, Flags)

where = _lanewise(lambda: None, ir.IRBuilder.select, 3)
log, fabs, rint = map(_function, ("log", "fabs", "rint"))
power_of_two = _lanewise(lambda: None, _power_of_two, 1)


@intrinsic
def total(context: Any, lanes: Any) -> Any:
    """The sum over the lanes, as a float."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.fadd.v{lanes.width}f64"
        return call(builder, name, DOUBLE, DOUBLE(-0.0), args[0], fastmath=["reassoc"])

    return types.float64(lanes), lower


@intrinsic
def anywhere(context: Any, flags: Any) -> Any:
    """Whether any lane is true."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"vector.reduce.or.v{flags.width}i1", ir.IntType(1), args[0])

    return types.boolean(flags), lower
