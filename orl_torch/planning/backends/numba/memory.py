"""Two views of an array whose items are `Lanes`. Adding n to a view skips n items.

A width is passed as a tuple of that length, which Numba knows as it compiles. No index is checked,
and a view does not keep its array alive.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from orl_torch.planning.backends.numba.lanes import (
    DOUBLE,
    INT,
    Lanes,
    Wide,
    call,
    intrinsic,
    lower_builtin,
    spread,
    stored_as,
    type_callable,
)


@stored_as(lambda width: DOUBLE.as_pointer())
class Packed(Wide):
    """The lanes of an item lie next to each other."""


@stored_as(lambda width: ir.ArrayType(DOUBLE.as_pointer(), width))
class Apart(Wide):
    """Each lane runs along its own stretch of the array, as the members of a batch do."""


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    if isinstance(kind, types.Integer):
        return builder.inttoptr(array, DOUBLE.as_pointer())
    return (
        array
        if isinstance(kind, Packed)
        else context.make_array(kind)(context, builder, array).data
    )


@intrinsic
def packed(context: Any, array: Any, lanes: Any) -> Any:
    """A view of a contiguous array, an address or another `Packed`, at the width of `lanes`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _data(context, builder, array, args[0])

    return Packed(len(lanes))(array, lanes), lower


@intrinsic
def indices(context: Any, address: Any) -> Any:
    """The 32-bit integers at an `address`, or where a `Packed` begins."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_data(context, builder, address, args[0]), INT.as_pointer())

    return types.CPointer(types.int32)(address), lower


@intrinsic
def aligned(context: Any, array: Any, lanes: Any) -> Any:
    """`packed` from the first start of a cache line, which is at most seven numbers in."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _data(context, builder, array, args[0])
        address = builder.ptrtoint(data, ir.IntType(64))
        gap = builder.and_(builder.neg(address), address.type(63))
        return builder.gep(data, [builder.lshr(gap, gap.type(3))])

    return Packed(len(lanes))(array, lanes), lower


@intrinsic
def apart(context: Any, array: Any, starts: Any, group: Any, lanes: Any) -> Any:
    """A view of `array` in which lane i begins at `starts[group, i]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, table = (
            _data(context, builder, *pair) for pair in ((array, args[0]), (starts, args[1]))
        )
        row = builder.gep(table, [builder.mul(args[2], args[2].type(len(lanes)))])
        offsets = (builder.load(builder.gep(row, [INT(i)])) for i in range(len(lanes)))
        return _together(builder, [builder.gep(data, [offset]) for offset in offsets])

    return Apart(len(lanes))(array, starts, types.int64, lanes), lower


@intrinsic
def partial(context: Any, view: Any, index: Any, count: Any) -> Any:
    """`view[index]` with zeros after its first `count` lanes, which alone are read."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width, vector = view.width, ir.VectorType(DOUBLE, view.width)
        numbers = ir.VectorType(args[2].type, width)(list(range(width)))
        read = builder.icmp_signed("<", numbers, spread(builder, args[2], width))
        place = _item(builder, args[0], args[1], width)
        return call(
            builder, f"masked.load.v{width}f64.p0", vector, place, INT(8), read, vector(None)
        )

    return Lanes(view.width)(view, types.int64, types.int64), lower


@intrinsic
def gathered(context: Any, view: Any, picks: Any, index: Any) -> Any:
    """Eight numbers of `view` as `Lanes`: those that the `index`th eight of `picks` name."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = builder.gep(args[1], [builder.mul(args[2], args[2].type(8))])
        named = (builder.load(builder.gep(own, [INT(i)])) for i in range(8))
        return _read(builder, [builder.gep(args[0], [pick]) for pick in named])

    return Lanes(8)(view, picks, types.int64), lower


@intrinsic
def filled(context: Any, view: Any, value: Any) -> Any:
    """`Lanes` as wide as those of `view`, all at `value`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return spread(builder, args[1], view.width)

    return Lanes(view.width)(view, types.float64), lower


def _item(builder: Any, start: Any, index: Any, width: int) -> Any:
    place = builder.gep(start, [builder.mul(index, index.type(width))])
    return builder.bitcast(place, ir.VectorType(DOUBLE, width).as_pointer())


def _places(builder: Any, starts: Any, index: Any) -> list[Any]:
    return [builder.gep(builder.extract_value(starts, i), [index]) for i in range(len(starts.type))]


def _read(builder: Any, places: list[Any]) -> Any:
    lanes = ir.VectorType(DOUBLE, len(places))(None)
    for i, place in enumerate(places):
        lanes = builder.insert_element(lanes, builder.load(place), INT(i))
    return lanes


def _together(builder: Any, places: list[Any]) -> Any:
    view = ir.ArrayType(DOUBLE.as_pointer(), len(places))(None)
    for i, place in enumerate(places):
        view = builder.insert_value(view, place, i)
    return view


def _is_view(kind: Any) -> bool:
    return isinstance(kind, Packed | Apart)


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    return lambda x, i: Lanes(x.width)(x, types.int64) if _is_view(x) else None


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda x, i, value: types.none(x, types.int64, value) if _is_view(x) else None


@type_callable(operator.add)
def _type_skip(context: Any) -> Any:
    return lambda x, count: x(x, types.int64) if _is_view(x) else None


@lower_builtin(operator.getitem, Packed, types.int64)
def _read_packed(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_item(builder, args[0], args[1], signature.args[0].width), align=8)


@lower_builtin(operator.setitem, Packed, types.int64, types.Any)
def _write_packed(context: Any, builder: Any, signature: Any, args: Any) -> None:
    (start, index, value), width = args, signature.args[0].width
    builder.store(spread(builder, value, width), _item(builder, start, index, width), align=8)


@lower_builtin(operator.add, Packed, types.int64)
def _skip_packed(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(_item(builder, args[0], args[1], signature.args[0].width), args[0].type)


@lower_builtin(operator.getitem, Apart, types.int64)
def _read_apart(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _read(builder, _places(builder, *args))


@lower_builtin(operator.setitem, Apart, types.int64, types.Any)
def _write_apart(context: Any, builder: Any, signature: Any, args: Any) -> None:
    lanes = spread(builder, args[2], signature.args[0].width)
    for i, place in enumerate(_places(builder, args[0], args[1])):
        builder.store(builder.extract_element(lanes, INT(i)), place)


@lower_builtin(operator.add, Apart, types.int64)
def _skip_apart(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _together(builder, _places(builder, *args))
