"""The few machine operations that the kernels need and Numba has no function for."""

import sys
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Inside a kernel these are machine values, for which Python has no types.
Pointer: TypeAlias = Any
Scalar: TypeAlias = Any
# While a kernel is compiled: a value's type in Numba, and one of the objects through which Numba emits code.
NumbaType: TypeAlias = Any
Emitter: TypeAlias = Any

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the caller's arguments

yield_processor = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.intc())

LANES = 4  # rows that are summed at once: one AVX2 register of float64
WORD, LONG = ir.IntType(32), ir.IntType(64)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typing_context: Emitter, words: NumbaType, index: NumbaType, value: NumbaType) -> Any:
        def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
            return builder.atomic_rmw(operation, builder.gep(arguments[0], [arguments[1]]), arguments[2], "seq_cst")

        return types.int64(words, types.int64, types.int64), generate

    return update


# Each changes words[index] and returns what it held before.
atomic_add, atomic_max, atomic_swap = _atomic("add"), _atomic("max"), _atomic("xchg")


@intrinsic
def atomic_load(typing_context: Emitter, words: NumbaType, index: NumbaType) -> Any:
    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        return builder.load_atomic(builder.gep(arguments[0], [arguments[1]]), "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic
def pointer(typing_context: Emitter, address: NumbaType, like: NumbaType) -> Any:
    """Turn an address into a pointer to entries of the type of the number `like`."""
    result = types.CPointer(types.unliteral(like))

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, like), generate


@intrinsic
def narrowed(typing_context: Emitter, value: NumbaType, like: NumbaType) -> Any:
    """Give a complex number the type of the entries that `like` points to."""

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        if isinstance(like.dtype, types.Complex):
            return context.cast(builder, arguments[0], types.complex128, like.dtype)
        return context.cast(builder, builder.extract_value(arguments[0], 0), types.float64, like.dtype)

    return like.dtype(types.complex128, like), generate


@intrinsic
def call(typing_context: Emitter, address: NumbaType, words: NumbaType) -> Any:
    """Call the C function at `address`, which returns nothing, with a tuple of integers and addresses."""

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        function = builder.inttoptr(arguments[0], ir.PointerType(ir.FunctionType(ir.VoidType(), [LONG] * len(words))))
        builder.call(function, cgutils.unpack_tuple(builder, arguments[1]))
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, len(words))), generate


def _prefetch(builder: Emitter, address: ir.Value) -> None:
    byte = ir.PointerType(ir.IntType(8))
    function = builder.module.declare_intrinsic(
        "llvm.prefetch.p0", fnty=ir.FunctionType(ir.VoidType(), [byte, WORD, WORD, WORD])
    )
    builder.call(function, [builder.bitcast(address, byte), WORD(0), WORD(3), WORD(1)])  # to read, as data


@intrinsic
def lane_sums(
    typing_context: Emitter,
    values: NumbaType,
    columns: NumbaType,
    x: NumbaType,
    start: NumbaType,
    end: NumbaType,
    ahead: NumbaType,
) -> Any:
    """Sum ``values[k] * x[columns[k]]`` over start ≤ k < end, apart for each k modulo LANES.

    Numba would load each value by itself, and loads are what limits a product in cache. Unless `ahead` is zero,
    the entries that far on are prefetched.
    """
    assert values.dtype == x.dtype
    parts = 2 if isinstance(values.dtype, types.Complex) else 1

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        data, indices, source, first, last, distance = arguments
        real = context.get_value_type(getattr(values.dtype, "underlying_float", values.dtype))
        vector = ir.VectorType(real, LANES * parts)
        # A complex product needs a second sum, with the two parts of p swapped.
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(parts)]
        with cgutils.for_range_slice(builder, first, last, LONG(LANES)) as (k, _):
            with builder.if_then(builder.icmp_unsigned("!=", distance, LONG(0))):
                for array in (data, indices):
                    _prefetch(builder, builder.gep(array, [builder.add(k, distance)]))
            gathered = [vector(ir.Undefined)] * parts
            for lane in range(LANES):
                column = builder.zext(builder.load(builder.gep(indices, [builder.add(k, LONG(lane))])), LONG)
                entry = builder.bitcast(builder.gep(source, [column]), ir.PointerType(real))
                for part in range(parts):
                    number = builder.load(builder.gep(entry, [LONG(part)]))
                    for swap in range(parts):
                        gathered[swap] = builder.insert_element(
                            gathered[swap], number, WORD(lane * parts + (part ^ swap))
                        )
            weights = builder.load(builder.bitcast(builder.gep(data, [k]), ir.PointerType(vector)), align=4)
            for total, entries in zip(sums, gathered, strict=True):
                term = builder.fmul(weights, entries, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        straight, *swapped = (
            [builder.extract_element(builder.load(total), WORD(i)) for i in range(vector.count)] for total in sums
        )
        if swapped:
            straight = [
                cgutils.make_anonymous_struct(
                    builder, [builder.fsub(*straight[i : i + 2]), builder.fadd(*swapped[0][i : i + 2])]
                )
                for i in range(0, vector.count, 2)
            ]
        return context.make_tuple(builder, signature.return_type, straight)

    return types.UniTuple(values.dtype, LANES)(values, columns, x, types.int64, types.int64, types.int64), generate
