"""The inner loops of the sparse products, in vector instructions. Numba would load each value by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import LONG, WORD, Emitter, NumbaType, intrinsic
from .tasks import WINDOW

LANES = 4  # rows of a slice: one AVX2 register of float64
RUN = 8  # rows of a run; 4 are slower, and 16 fit few meshes
MIRROR_WORDS = 3  # its first column, the tile that it mirrors, and for a run the one before that on its diagonal
CACHE_LINE = 8  # entries of float64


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

    Unless `ahead` is zero, the entries that far on are prefetched.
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


class _Group:
    """Emits the sums of one group of rows of a real `Tiles`. Lanes beyond the group's height hold rubbish."""

    def __init__(self, builder: Emitter, tiles: Any, x: ir.Value, group: ir.Value, height: int, real: ir.Type) -> None:
        self.builder, self.tiles, self.x, self.group, self.height = builder, tiles, x, group, height
        self.width = 1 << (height - 1).bit_length()
        self.vector = ir.VectorType(real, self.width)

    def word(self, words: ir.Value, at: ir.Value, offset: int = 0) -> ir.Value:
        builder = self.builder
        return builder.sext(builder.load(builder.gep(words, [builder.add(at, LONG(offset))])), LONG)

    def load(self, array: ir.Value, at: ir.Value, offset: int = 0) -> ir.Value:
        builder = self.builder
        address = builder.gep(array, [builder.add(at, LONG(offset))])
        return builder.load(builder.bitcast(address, ir.PointerType(self.vector)), align=4)

    def joined(self, values: list[ir.Value]) -> ir.Value:
        vector = ir.VectorType(values[0].type, self.width)(None)
        for lane, value in enumerate(values):
            vector = self.builder.insert_element(vector, value, WORD(lane))
        return vector

    def parted(self, total: ir.Value) -> list[ir.Value]:
        return [self.builder.extract_element(self.builder.load(total), WORD(lane)) for lane in range(self.height)]

    def entries_of_x(self, column: ir.Value) -> ir.Value:
        """A tile may reach past either end of x. Its values there are zero, so any entry will do."""
        builder, size, result = self.builder, self.tiles.size, cgutils.alloca_once(self.builder, self.vector)
        is_inside = builder.icmp_unsigned("<=", column, builder.sub(size, LONG(self.width)))
        with builder.if_else(is_inside, likely=True) as (inside, outside):
            with inside:
                builder.store(self.load(self.x, column), result)
            with outside:
                columns = [builder.add(column, LONG(lane)) for lane in range(self.width)]
                columns = [builder.select(builder.icmp_unsigned("<", at, size), at, LONG(0)) for at in columns]
                builder.store(self.joined([builder.load(builder.gep(self.x, [at])) for at in columns]), result)
        return builder.load(result)

    def zero(self) -> ir.Value:
        return cgutils.alloca_once_value(self.builder, self.vector(None))

    def add(self, total: ir.Value, weights: ir.Value, entries: ir.Value) -> None:
        builder, flags = self.builder, ["contract", "reassoc", "nsz"]
        builder.store(
            builder.fadd(builder.load(total), builder.fmul(weights, entries, flags=flags), flags=flags), total
        )

    @contextmanager
    def own(self, area: int) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Loop over the stored tiles, and yield the first column and the first value of each."""
        builder, tiles = self.builder, self.tiles
        first, last = (self.word(tiles.pointers, self.group, offset) for offset in (0, 1))
        with cgutils.for_range_slice(builder, first, last, LONG(1)) as (k, _):
            at = builder.mul(k, LONG(area))
            for line in range(0, area, CACHE_LINE):
                _prefetch(builder, builder.gep(tiles.values, [builder.add(at, builder.add(tiles.ahead, LONG(line)))]))
            yield self.word(tiles.columns, k), at

    @contextmanager
    def mirrored(self, area: int) -> Iterator[list[ir.Value]]:
        """Loop over the mirrors, and yield the first column of each, and the first values of its two tiles."""
        builder, tiles = self.builder, self.tiles
        first, last = (self.word(tiles.mirror_pointers, self.group, offset) for offset in (0, 1))
        with cgutils.for_range_slice(builder, first, last, LONG(1)) as (k, _):
            at = builder.mul(k, LONG(MIRROR_WORDS))
            column, *sources = (self.word(tiles.mirrors, at, offset) for offset in range(MIRROR_WORDS))
            yield [column, *(builder.mul(tile, LONG(area)) for tile in sources)]

    def of_runs(self) -> ir.Value:
        builder, values, total = self.builder, self.tiles.values, self.zero()
        with self.own(RUN) as (column, at):
            self.add(total, self.load(values, at), self.entries_of_x(column))
        with self.mirrored(RUN) as (column, at, before):
            # The mirror's first `lead` lanes are the last of the tile before.
            lead = builder.and_(builder.neg(column), LONG(RUN - 1))
            is_before = builder.icmp_signed("<", self.joined([LONG(i) for i in range(RUN)]), self.joined([lead] * RUN))
            parts = self.load(values, builder.sub(before, lead), RUN), self.load(values, builder.sub(at, lead))
            self.add(total, builder.select(is_before, *parts), self.entries_of_x(column))
        return builder.load(total)

    def of_blocks(self) -> ir.Value:
        builder, values, height = self.builder, self.tiles.values, self.height
        by_column, by_row = [self.zero() for _ in range(height)], [self.zero() for _ in range(height)]
        with self.own(height**2) as (column, at):
            for j, total in enumerate(by_column):
                entry = builder.load(builder.gep(self.x, [builder.add(column, LONG(j))]))
                self.add(total, self.load(values, at, j * height), self.joined([entry] * self.width))
        with self.mirrored(height**2) as (column, at, _):
            entries = self.entries_of_x(column)
            for i, total in enumerate(by_row):
                self.add(total, self.load(values, at, i * height), entries)
        mirrored = self.joined([reduce(builder.fadd, self.parted(total)) for total in by_row])
        return reduce(builder.fadd, map(builder.load, by_column), mirrored)


@intrinsic
def window_of_sums(typing_context: Emitter, like: NumbaType) -> Any:
    """Return room on the stack for WINDOW entries like those that `like` points to, and for a last vector's rubbish."""

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        return cgutils.alloca_once(builder, context.get_value_type(like.dtype), WINDOW + RUN)

    return like(like), generate


@intrinsic
def tile_sums(
    typing_context: Emitter, tiles: NumbaType, x: NumbaType, group: NumbaType, sums: NumbaType, at: NumbaType
) -> Any:
    """Put the products of x with the rows in one group of a `Tiles` in `sums`, from `at` on."""
    height = len(tiles[tiles.fields.index("lanes")])

    def generate(context: Emitter, builder: Emitter, signature: NumbaType, arguments: list[ir.Value]) -> ir.Value:
        parts = tiles.instance_class(*cgutils.unpack_tuple(builder, arguments[0], len(tiles)))
        rows = _Group(builder, parts, arguments[1], arguments[2], height, context.get_value_type(x.dtype))
        address = builder.bitcast(builder.gep(arguments[3], [arguments[4]]), ir.PointerType(rows.vector))
        builder.store(rows.of_runs() if height == RUN else rows.of_blocks(), address, align=4)
        return context.get_dummy_value()

    return types.void(tiles, x, types.int64, sums, types.int64), generate
