"""The few machine operations that the kernels need and Numba has no function for."""

import sys
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the caller's arguments

yield_processor = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.intc())


def _slot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.atomic_rmw(operation, _slot(context, builder, signature, arguments), arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    return update


# Each changes array[index] and returns what it held before.
atomic_add, atomic_max = _atomic("add"), _atomic("max")


@intrinsic
def atomic_load(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_slot(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.int64), generate


@intrinsic
def pointer(typing_context: Any, address: Any, like: Any) -> Any:
    """Turn an address into a pointer to entries of the type that the array `like` holds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.PointerType(context.get_data_type(like.dtype)))

    return types.CPointer(like.dtype)(types.int64, like), generate


LANES = 4
WORD, LONG = ir.IntType(32), ir.IntType(64)


def _prefetch(builder: Any, address: Any) -> None:
    byte = ir.PointerType(ir.IntType(8))
    function = builder.module.declare_intrinsic(
        "llvm.prefetch.p0", fnty=ir.FunctionType(ir.VoidType(), [byte, WORD, WORD, WORD])
    )
    builder.call(function, [builder.bitcast(address, byte), WORD(0), WORD(3), WORD(1)])  # to read, as data


@intrinsic
def lane_sums(typing_context: Any, values: Any, columns: Any, p: Any, start: Any, end: Any, ahead: Any) -> Any:
    """Sum ``values[k] * p[columns[k]]`` over start ≤ k < end, apart for each k modulo LANES.

    Numba would load each value by itself, and loads are what limits a product in cache. Unless `ahead` is zero,
    the entries that far on are prefetched.
    """
    parts = 2 if isinstance(values.dtype, types.Complex) else 1

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, indices, source = (
            context.make_array(t)(context, builder, a).data for t, a in zip(signature.args[:3], arguments, strict=False)
        )
        first, last, distance = arguments[3:]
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

    return types.UniTuple(values.dtype, LANES)(values, columns, p, types.int64, types.int64, types.int64), generate
