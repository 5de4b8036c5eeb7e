"""SIMD vectors for numba: values that live in registers and take Python's operators.

numba's own vectoriser keeps accumulators in memory and gives up on bit masks. These map straight
to LLVM's vector types, which compile for any processor. Offsets count elements from the start of
a contiguous array and are not checked. A scalar operand is converted to the vector's type.

Each `@intrinsic` gets the types of its arguments, after a `typer` that callers do not pass. It
returns its signature, and a function that emits its LLVM instructions.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import njit
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any  # of `Lanes`, which exist only in compiled code

# What numba compiles for: this processor's instructions, unless NUMBA_CPU_FEATURES says otherwise.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512bw" in _FEATURES.split(",")
_HAS_AVX2 = "+avx2" in _FEATURES.split(",")
_REGISTER_BITS = 512 if HAS_AVX512 else 256
# Two instructions that LLVM does not always find by itself.
_X86_MULTIPLY_PAIRS = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
_X86_MULTIPLY_HIGH = "llvm.x86.avx512.pmulhu.w.512" if HAS_AVX512 else "llvm.x86.avx2.pmulhu.w"

_PACKAGE = Path(__file__).parents[1]
_SOURCES = sorted([*_PACKAGE.glob("fused/*.py"), *_PACKAGE.glob("graph/*.py")])
_SOURCES_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCES)))

# The kernels allocate nothing, so they need no reference counting. Wrappers for callers that a
# function never has would take as long to compile as the function itself.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
inlined = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Callable) -> Any:
    """Compiled at its first call, cached on disk, and run without Python's lock."""
    # numba's cache watches only the kernel's own file, and is named after the function.
    function.__qualname__ += f"_{_SOURCES_CHECKSUM:08x}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # numba finds no writable folder, so each start compiles
        compiled.enable_caching()
    return compiled


class Lanes(types.Type):
    """The numba type of a vector of so many integers or booleans."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype = dtype
        self.count = count
        self.bits = 1 if dtype == types.boolean else dtype.bitwidth
        self.signed = getattr(dtype, "signed", False)
        self.llvm = ir.VectorType(ir.IntType(self.bits), count)
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def _spread(context: Any, builder: Any, value: Any, given: types.Type, lanes: Lanes) -> Any:
    """A scalar in every lane. A vector stays as it is."""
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


def _call(builder: Any, name: str, result: ir.Type, arguments: Sequence[Any]) -> Any:
    """One of LLVM's own intrinsics."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _define(function: Callable, emit: Callable, compares: bool = False) -> None:
    """Teach numba a function of a vector and either another or a scalar."""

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
    """The number of lanes."""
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


@intrinsic(prefer_literal=True)
def load_bits(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    """Booleans from a byte array, the first lane from the lowest bit."""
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
        if other.bits <= lanes.bits:
            return builder.trunc(args[0], other.llvm)
        widen = builder.sext if lanes.signed else builder.zext
        return widen(args[0], other.llvm)

    return other(lanes, dtype), emit


@intrinsic
def as_integer(typer: Any, mask: Any) -> Any:
    """A few booleans as bits, the first lane lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), cgutils.intp_t)

    return types.intp(mask), emit


@intrinsic
def join(typer: Any, first: Any, second: Any) -> Any:
    """The lanes of one vector, and then those of the other."""
    joined = Lanes(first.dtype, 2 * first.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pick(builder, args[0], args[1], range(joined.count))

    return joined(first, second), emit


@intrinsic
def high_halves(typer: Any, words: Any) -> Any:
    """The upper 16 bits of each 32-bit word, as uint16."""
    halves = Lanes(types.uint16, words.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = builder.bitcast(args[0], ir.VectorType(ir.IntType(16), 2 * words.count))
        return _pick(builder, both, both, range(1, 2 * words.count, 2))

    return halves(words), emit


@intrinsic
def multiply_pairs(typer: Any, words: Any, word: Any) -> Any:
    """Of 32-bit words that each hold two int16: the lows' product plus the highs'."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = args[0], _spread(context, builder, args[1], signature.args[1], words)
        halves = ir.VectorType(ir.IntType(16), 2 * words.count)
        left, right = (builder.bitcast(operand, halves) for operand in operands)
        if _HAS_AVX2:
            return _in_registers(builder, _X86_MULTIPLY_PAIRS, 32, left, right)
        wide = ir.VectorType(ir.IntType(32), halves.count)
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        lows = _pick(builder, products, products, range(0, halves.count, 2))
        highs = _pick(builder, products, products, range(1, halves.count, 2))
        return builder.add(lows, highs)

    return words(words, word), emit


@intrinsic
def multiply_high(typer: Any, lanes: Any, factor: Any) -> Any:
    """The upper 16 bits of each product of two uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = _spread(context, builder, args[1], signature.args[1], lanes)
        if _HAS_AVX2:
            return _in_registers(builder, _X86_MULTIPLY_HIGH, 16, args[0], factors)
        wide = ir.VectorType(ir.IntType(32), lanes.count)
        products = builder.mul(builder.zext(args[0], wide), builder.zext(factors, wide))
        upper = builder.lshr(products, ir.Constant(wide, [16] * lanes.count))
        return builder.trunc(upper, lanes.llvm)

    return lanes(lanes, factor), emit


def _in_registers(builder: Any, instruction: str, result_bits: int, left: Any, right: Any) -> Any:
    """An x86 instruction on two vectors of 16-bit lanes, one register after another."""
    register = _REGISTER_BITS // 16
    result = ir.VectorType(ir.IntType(result_bits), _REGISTER_BITS // result_bits)
    parts = []
    for start in range(0, left.type.count, register):
        places = range(start, start + register)
        operands = _pick(builder, left, left, places), _pick(builder, right, right, places)
        parts.append(_call(builder, instruction, result, operands))
    while len(parts) > 1:
        places = range(2 * parts[0].type.count)
        neighbours = zip(parts[::2], parts[1::2], strict=True)
        parts = [_pick(builder, first, second, places) for first, second in neighbours]
    return parts[0]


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
        return _call(builder, name, lanes.llvm.element, args)

    return lanes.dtype(lanes), emit


@intrinsic
def count_bits(typer: Any, value: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def rolled(typer: Any) -> Any:
    """Keeps LLVM from unrolling the short loop around it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        nothing = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        nothing.attributes.add("convergent")

    return types.none(), emit
