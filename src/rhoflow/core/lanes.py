"""Eight floats as one numba value, which LLVM maps to the processor's vector registers.

Loops over a neuron's neighbours are too short for the automatic vectoriser. Arrays of lanes have
shape (rows, WIDTH). A lane that holds NaN is padding: every comparison with it is false.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rhoflow.core.checks import Array

WIDTH = 8
Lanes = Any  # exists only inside compiled code

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


def empty_rows(count: int) -> Array:
    """An array of lanes whose rows do not straddle cache lines."""
    memory = np.empty((count + 1) * WIDTH)
    skipped = -memory.ctypes.data // memory.itemsize % WIDTH
    return memory[skipped : skipped + count * WIDTH].reshape(count, WIDTH)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, WIDTH), order))


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    value = context.cast(builder, value, kind, types.float64)
    return _shuffled(builder, builder.insert_element(_VECTOR(None), value, _INDEX(0)), [0] * WIDTH)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widened(context, builder, *pair) for pair in pairs))

    return lower


def _define_operator(operations: list[Any], instruction: str) -> None:
    lower = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operation in operations:
        type_callable(operation)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for pair in (_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES):
            lower_builtin(operation, *pair)(lower)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a: (result(a), _lowering(emit)))


def _binary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a, b: (result(a, b), _lowering(emit)))


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        kind, full_name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{WIDTH}f64"
        return builder.call(builder.module.declare_intrinsic(full_name, fnty=kind), [a])

    return _unary(emit)


def _emit_total(builder: Any, a: Any) -> Any:
    for distance in (4, 2, 1):
        a = builder.fadd(a, _shuffled(builder, a, [lane ^ distance for lane in range(WIDTH)]))
    return builder.extract_element(a, _INDEX(0))


def _emit_any_below(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


spread = _unary(lambda builder, a: a)  # a number, in every lane
root, floor, magnitude = map(_llvm_function, ("sqrt", "floor", "fabs"))
total = _unary(_emit_total, types.float64)
any_below = _binary(_emit_any_below, types.boolean)
# Where either argument is NaN, these two give the second.
least = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
most = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def if_below(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), _lowering(emit)


def _data(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


def _row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    rows = builder.bitcast(_data(context, builder, signature, values), _VECTOR.as_pointer())
    return builder.gep(rows, [values[1]])


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, values), align=8)

    return _LANES(rows, types.intp), lower


@intrinsic
def store(_: Any, rows: Any, row: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _row_pointer(context, builder, signature, values), align=8)

    return types.void(rows, types.intp, _LANES), lower


@intrinsic
def gather(_: Any, table: Any, places: Any) -> Any:
    """The entries of a contiguous array at `places`, which are whole numbers within its size."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, result = _data(context, builder, signature, values), _VECTOR(None)
        indices = builder.fptosi(values[1], ir.VectorType(_INDEX, WIDTH))
        for lane in map(_INDEX, range(WIDTH)):
            entry = builder.load(builder.gep(data, [builder.extract_element(indices, lane)]))
            result = builder.insert_element(result, entry, lane)
        return result

    return _LANES(table, _LANES), lower


def _places(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """For arguments (table, indices, row): a pointer into the table for each lane."""
    table = _data(context, builder, signature, values)
    indices = context.make_array(signature.args[1])(context, builder, values[1]).data
    first = builder.mul(values[2], values[2].type(WIDTH))
    entries = [builder.gep(indices, [builder.add(first, first.type(k))]) for k in range(WIDTH)]
    return [builder.gep(table, [builder.zext(builder.load(at), first.type)]) for at in entries]


def _taken(builder: Any, places: list[Any], is_run: bool) -> Any:
    if is_run:
        return builder.load(builder.bitcast(places[0], _VECTOR.as_pointer()), align=8)
    result = _VECTOR(None)
    for lane, place in enumerate(places):
        result = builder.insert_element(result, builder.load(place), _INDEX(lane))
    return result


def _indexed(is_run: bool) -> tuple[Any, Any]:
    def take(_: Any, table: Any, indices: Any, row: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _taken(builder, _places(context, builder, signature, values), is_run)

        return _LANES(table, indices, types.intp), lower

    def add(_: Any, table: Any, indices: Any, row: Any, lanes: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            places = _places(context, builder, signature, values)
            if is_run:
                total = builder.fadd(_taken(builder, places, True), values[3])
                builder.store(total, builder.bitcast(places[0], _VECTOR.as_pointer()), align=8)
            for lane, place in enumerate([] if is_run else places):
                part = builder.extract_element(values[3], _INDEX(lane))
                builder.store(builder.fadd(builder.load(place), part), place)

        return types.void(table, indices, types.intp, _LANES), lower

    return intrinsic(take), intrinsic(add)


# Read from, or add to, a table's entries at one row of (rows, WIDTH) unsigned 32-bit indices.
take, add_to = _indexed(is_run=False)
take_run, add_to_run = _indexed(is_run=True)  # for indices that count up by one
