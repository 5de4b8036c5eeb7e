"""SIMD vectors for numba: values that live in registers and take Python's operators.

numba's own vectoriser keeps accumulators in memory and gives up on bit masks. These map straight
to LLVM's vector types, which compile for any processor. Offsets count elements from the start of
a contiguous array and are not checked. A scalar operand is converted to the vector's type.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import njit
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features()
HAS_AVX512 = bool(_FEATURES.get("avx512bw"))
_MULTIPLY_PAIRS = (  # x86's instruction and its lanes: LLVM does not always find it by itself
    ("llvm.x86.avx512.pmaddw.d.512", 16)
    if HAS_AVX512
    else _FEATURES.get("avx2") and ("llvm.x86.avx2.pmadd.wd", 8)
)

_PACKAGE = Path(__file__).parents[1]
_SOURCES = zlib.crc32(
    b"".join(
        map(Path.read_bytes, sorted([*_PACKAGE.glob("fused/*.py"), *_PACKAGE.glob("graph/*.py")]))
    )
)

# The kernels allocate nothing, so they need no reference counting.
inlined = njit(_nrt=False, error_model="numpy", forceinline=True)


def kernel(function: Callable) -> Any:
    # numba's cache watches only the kernel's own file, and is named after the function.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = njit(_nrt=False, error_model="numpy", nogil=True)(function)
    with suppress(RuntimeError):  # numba finds no writable folder, so each start compiles
        compiled.enable_caching()
    return compiled


class Lanes(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.bits = 1 if dtype == types.boolean else dtype.bitwidth
        self.signed = getattr(dtype, "signed", False)
        self.llvm = ir.VectorType(ir.IntType(self.bits), count)
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def _spread(context: Any, builder: Any, value: Any, given: types.Type, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    scalar = context.cast(builder, value, given, lanes.dtype)
    first = builder.insert_element(ir.Constant(lanes.llvm, None), scalar, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None)
    return builder.shuffle_vector(first, first, everywhere)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: ir.Type) -> Any:
    """To element `args[1]` of array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset], inbounds=True), to.as_pointer())


def _pick(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    """These lanes of two vectors, counted through the first and on through the second."""
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
    return builder.shuffle_vector(first, second, order)


def _define(function: Callable, emit: Callable, compares: bool = False) -> None:
    @type_callable(function)
    def _(context: Any) -> Callable:
        def typer(a: types.Type, b: types.Type) -> Lanes | None:
            if isinstance(a, Lanes) and (b == a or isinstance(b, types.Integer)):
                return Lanes(types.boolean, a.count) if compares else a
            return None

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, other = signature.args
        return emit(
            builder, lanes.signed, args[0], _spread(context, builder, args[1], other, lanes)
        )

    lower_builtin(function, Lanes, Lanes)(lower)
    lower_builtin(function, Lanes, types.Integer)(lower)


def _compare(relation: str) -> Callable:
    return lambda ir, signed, a, b: (ir.icmp_signed if signed else ir.icmp_unsigned)(relation, a, b)


def at_least(lanes: Any, floor: Any) -> Any: ...
def at_most(lanes: Any, ceiling: Any) -> Any: ...


for _name in ("add", "sub", "mul", "xor", "and_", "or_"):
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name.rstrip("_"))):
        _define(_function, lambda ir, _, a, b, name=_name: getattr(ir, name)(a, b))
_define(operator.lshift, lambda ir, _, a, b: ir.shl(a, b))
_define(operator.rshift, lambda ir, signed, a, b: (ir.ashr if signed else ir.lshr)(a, b))
_define(operator.gt, _compare(">"), compares=True)
_define(operator.lt, _compare("<"), compares=True)
_define(at_least, lambda ir, signed, a, b: ir.select(_compare(">")(ir, signed, a, b), a, b))
_define(at_most, lambda ir, signed, a, b: ir.select(_compare("<")(ir, signed, a, b), a, b))


@intrinsic
def width_of(typer: Any, lanes: Any) -> Any:
    return types.intp(lanes), lambda *_: cgutils.intp_t(lanes.count)


def _count(count: types.Type) -> int:
    """A number of lanes is given as a constant, or as a vector that has as many."""
    return count.count if isinstance(count, Lanes) else count.literal_value


@intrinsic(prefer_literal=True)
def zeros(typer: Any, dtype: Any, count: Any) -> Any:
    lanes = Lanes(dtype.dtype, _count(count))
    return lanes(dtype, count), lambda *_: ir.Constant(lanes.llvm, None)


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    lanes = Lanes(array.dtype, _count(count))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.llvm), align=1)

    return lanes(array, offset, count), emit


@intrinsic
def item(typer: Any, array: Any, offset: Any) -> Any:
    """One element, as an integer of pointer width."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(array.dtype)
        value = builder.load(_pointer(context, builder, signature, args, element))
        return context.cast(builder, value, array.dtype, types.intp)

    return types.intp(array, offset), emit


@intrinsic
def pair(typer: Any, array: Any, offset: Any) -> Any:
    """Two int16 elements as one 32-bit word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, ir.IntType(32)), align=2)

    return types.int32(array, offset), emit


@intrinsic
def store(typer: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Booleans go into a byte array as bits, the first lane lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.bitcast(args[2], ir.IntType(lanes.count)) if lanes.bits == 1 else args[2]
        builder.store(value, _pointer(context, builder, signature, args, value.type), align=1)

    return types.none(array, offset, lanes), emit


@intrinsic
def store_transposed(
    typer: Any, target: Any, at: Any, pitch: Any, source: Any, start: Any, span: Any
) -> Any:
    """Turns 8 rows of 16 int16, which are `span` apart, into 16 rows of 8, `pitch` apart."""
    row_type = ir.VectorType(ir.IntType(16), 16)

    def interleaved(builder: Any, first: Any, second: Any, size: int, upper: bool) -> Any:
        """Runs of `size` in turn, within each half of the rows, as x86's unpack takes them."""
        order = [
            row + half + 4 * upper + run + lane
            for half in (0, 8)
            for run in range(0, 4, size)
            for row in (0, 16)
            for lane in range(size)
        ]
        return _pick(builder, first, second, order)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row_pointer(array: int, row: int, to: ir.Type) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            offset = builder.add(args[array + 1], builder.mul(args[array + 2], cgutils.intp_t(row)))
            return builder.bitcast(builder.gep(data, [offset], inbounds=True), to.as_pointer())

        rows = [builder.load(row_pointer(3, row, row_type), align=2) for row in range(8)]
        for size in (1, 2, 4):
            rows = [
                interleaved(builder, rows[block + row], rows[block + row + size], size, upper)
                for block in range(0, 8, 2 * size)
                for row in range(size)
                for upper in (False, True)
            ]
        for column in range(16):
            half, row = divmod(column, 8)
            piece = _pick(builder, rows[row], rows[row], range(8 * half, 8 * half + 8))
            builder.store(piece, row_pointer(0, column, piece.type), align=2)

    return types.none(target, types.intp, types.intp, source, types.intp, types.intp), emit


@intrinsic(prefer_literal=True)
def load_bits(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    lanes = Lanes(types.boolean, _count(count))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args, ir.IntType(lanes.count))
        return builder.bitcast(builder.load(pointer, align=1), lanes.llvm)

    return lanes(array, offset, count), emit


@intrinsic
def convert(typer: Any, lanes: Any, dtype: Any) -> Any:
    """To an integer type, or to that of an array's elements."""
    other = Lanes(dtype.dtype, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widen = builder.sext if lanes.signed else builder.zext
        return (widen if other.bits > lanes.bits else builder.trunc)(args[0], other.llvm)

    return other(lanes, dtype), emit


@intrinsic
def as_integer(typer: Any, mask: Any) -> Any:
    """A few booleans as bits, the first lane lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), cgutils.intp_t)

    return types.intp(mask), emit


@intrinsic
def join(typer: Any, first: Any, second: Any) -> Any:
    joined = Lanes(first.dtype, 2 * first.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = ir.Constant(ir.VectorType(ir.IntType(32), joined.count), list(range(joined.count)))
        return builder.shuffle_vector(*args, order)

    return joined(first, second), emit


@intrinsic
def multiply_pairs(typer: Any, words: Any, word: Any) -> Any:
    """Of 32-bit words that each hold two int16: the lows' product plus the highs'."""
    count, (instruction, size) = words.count, _MULTIPLY_PAIRS or ("", words.count)
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * size) for bits in (16, 32))

    def multiply(builder: Any, both: list) -> Any:
        if instruction:
            kind = ir.FunctionType(ir.VectorType(ir.IntType(32), size), [halves] * 2)
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, instruction), both
            )
        products = builder.mul(*(builder.sext(one, wide) for one in both))
        return builder.add(
            *(_pick(builder, products, products, range(n, 2 * size, 2)) for n in (0, 1))
        )

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = args[0], _spread(context, builder, args[1], signature.args[1], words)
        pieces = (range(start, start + size) for start in range(0, count, size))
        parts = [
            multiply(
                builder, [builder.bitcast(_pick(builder, one, one, piece), halves) for one in both]
            )
            for piece in pieces
        ]
        while len(parts) > 1:
            places = range(2 * parts[0].type.count)
            parts = [
                _pick(builder, parts[n], parts[n + 1], places) for n in range(0, len(parts), 2)
            ]
        return parts[0]

    return words(words, word), emit


@intrinsic
def where(typer: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _spread(context, builder, args[1], signature.args[1], otherwise)
        return builder.select(args[0], value, args[2])

    return otherwise(mask, chosen, otherwise), emit


@intrinsic
def sum_of_lanes(typer: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.add.v{lanes.count}i{lanes.bits}"
        kind = ir.FunctionType(lanes.llvm.element, [lanes.llvm])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return lanes.dtype(lanes), emit


@intrinsic
def count_bits(typer: Any, value: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def rolled(typer: Any) -> Any:
    """Keeps LLVM from unrolling the short loop around it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True).attributes.add(
            "convergent"
        )

    return types.none(), emit
