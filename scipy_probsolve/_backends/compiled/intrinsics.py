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
