"""The few machine operations that the kernels need and Numba has no function for."""

import sys
from typing import Any

from llvmlite import ir
from numba import extending, types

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


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] ahead of its use. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte, word = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch.p0", fnty=ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        )
        address = builder.bitcast(_slot(context, builder, signature, arguments), byte)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, into every cache level, as data

    return types.void(array, types.uintp), generate
