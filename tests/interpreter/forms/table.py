"""Every form of instruction that computes a value."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from values import width_of


class Form(NamedTuple):
    """Its code has the inputs in a, b, c and d, and leaves the result in r."""

    code: str
    result: str
    inputs: tuple[str, ...]
    # What the manual allows an approximate form.
    relative_error: float = 0
    absolute_error: float = 0


Forms = Iterator[Form]
SIGNED = "s16|s32|s64"
INTEGERS = "u16|u32|u64|" + SIGNED
WORDS = "u32|s32|u64|s64"
BITS = "b16|b32|b64"
HALVES = "f16|f16x2"
BFLOATS = "bf16|bf16x2"
ROUNDINGS = "rn|rz|rm|rp"
WHOLE = "rni|rzi|rmi|rpi"
ORDERED = "eq|ne|lt|le|gt|ge"
COMPARISONS = ORDERED + "|equ|neu|ltu|leu|gtu|geu|num|nan"


def spelled(pattern: str) -> Iterator[str]:
    """ "add |sat s32" gives add.s32 and add.sat.s32."""
    for words in itertools.product(*(choices.split("|") for choices in pattern.split())):
        yield ".".join(word for word in words if word)


def forms(pattern: str, inputs: str, result: str = "T", tail: str = "",
          error: tuple[float, float] = (0, 0)) -> Forms:
    """T stands for the last type in the opcode, W for twice that, and U for the one before."""
    for opcode in spelled(pattern):
        *_, before, last = opcode.split(".")

        def kind(word: str) -> str:
            if word == "W":
                return f"{last[0]}{2 * width_of(last)}"
            return {"T": last, "U": before}.get(word, word)

        kinds = tuple(map(kind, inputs.split()))
        operands = ", ".join("abcd"[:len(kinds)])
        yield Form(f"{opcode} r, {operands}{tail}", kind(result), kinds, *error)


def integers() -> Forms:
    yield from forms(f"add|sub|div|rem|min|max {INTEGERS}", "T T")
    yield from forms("add|sub sat s32", "T T")
    yield from forms("add|min|max u16x2|s16x2", "T T")
    yield from forms("min|max relu s32|s16x2", "T T")
    yield from forms(f"mul lo|hi {INTEGERS}", "T T")
    yield from forms(f"mad lo|hi {INTEGERS}", "T T T")
    yield from forms("mul wide u16|s16|u32|s32", "T T", "W")
    yield from forms("mad wide u16|s16|u32|s32", "T T W", "W")
    yield from forms("mul24 lo|hi u32|s32", "T T")
    yield from forms("mad24 lo|hi u32|s32", "T T T")
    yield from forms("mad|mad24 hi.sat s32", "T T T")
    yield from forms(f"sad {INTEGERS}", "T T T")
    yield from forms(f"abs|neg {SIGNED}", "T")
    yield from forms("dp4a|dp2a.lo|dp2a.hi u32|s32 u32|s32", "T T T")
    for opcode in spelled("vabsdiff4.u32.u32.u32 |add"):
        yield Form(f"{opcode} r, a, b, c", "u32", ("u32",) * 3)
    for kind in WORDS.split("|"):
        for name, half in (("add", ""), ("sub", ""), ("mad", ".lo"), ("mad", ".hi")):
            terms = "a, b, c" if half else "a, b"
            chain = "sub" if name == "sub" else "add"
            first = f"{name}{half}.cc.{kind} r, {terms}"
            second = f"{chain}.cc.{kind} r, c, b; {name}c{half}.cc.{kind} r, {terms}"
            for code in (first, second):
                yield Form(code, kind, (kind,) * 3)
                yield Form(f"{code}; {chain}c.{kind} r, 0, 0", kind, (kind,) * 3)


def bits() -> Forms:
    yield from forms(f"and|or|xor pred|{BITS}", "T T")
    yield from forms(f"not pred|{BITS}", "T")
    yield from forms(f"cnot {BITS}", "T")
    for table in (0x1A, 0x96, 0xE8):
        yield from forms("lop3 b32", "T T T", tail=f", {table}")
    yield from forms(f"shl {BITS}", "T count")
    yield from forms(f"shr {BITS}|{INTEGERS}", "T count")
    yield from forms("shf l|r clamp|wrap b32", "T T count")
    yield from forms("popc|clz b32|b64", "T", "u32")
    yield from forms("brev b32|b64", "T")
    yield from forms(f"bfind |shiftamt {WORDS}", "T", "u32")
    for nth in (-3, -1, 0, 1, 2):
        yield from forms("fns b32", "T lane", tail=f", {nth}")
    yield from forms(f"bfe {WORDS}", "T count count")
    yield from forms("bfi b32|b64", "T T count count")
    yield from forms("bmsk clamp|wrap b32", "count count")
    yield from forms("szext clamp|wrap u32|s32", "T count")
    for opcode in spelled("prmt.b32 |f4e|b4e|rc8|ecl|ecr|rc16"):
        yield Form(f"{opcode} r, a, b, c", "b32", ("b32",) * 3)
    yield Form("mov.b64 r, {a, b}", "b64", ("b32", "b32"))
    yield Form("mov.b64 r, {a, b, b, a}", "b64", ("b16", "b16"))
    yield Form("mov.b64 {_, r}, a", "b32", ("b64",))
    yield Form("mov.b32 {r, _}, a", "b16", ("b32",))


def reals() -> Forms:
    for names, inputs in (("add|sub|mul", "T T"), ("fma", "T T T")):
        yield from forms(f"{names} {ROUNDINGS} |ftz |sat f32", inputs)
        yield from forms(f"{names} {ROUNDINGS} f64", inputs)
        yield from forms(f"{names} rn |ftz |sat {HALVES}", inputs)
        yield from forms(f"{names} rn {BFLOATS}", inputs)
    yield from forms("mad rn f32|f64", "T T T")
    yield from forms(f"fma rn.relu {HALVES}|{BFLOATS}", "T T T")
    for names, inputs in (("div", "T T"), ("rcp|sqrt", "T")):
        yield from forms(f"{names} {ROUNDINGS} f32|ftz.f32|f64", inputs)
    yield from forms(f"abs|neg |ftz f32|{HALVES}", "T")
    yield from forms(f"abs|neg f64|{BFLOATS}", "T")
    yield from forms(f"min|max |ftz |NaN |xorsign.abs f32|{HALVES}", "T T")
    yield from forms(f"min|max |NaN |xorsign.abs {BFLOATS}", "T T")
    yield from forms("min|max|copysign f64", "T T")
    yield from forms("copysign f32", "T T")
    classes = "finite|infinite|number|notanumber|normal|subnormal"
    yield from forms(f"testp {classes} f32|f64", "T", "pred")


def approximations() -> Forms:
    # The simulator's own rounding adds half a unit in the last place.
    two_units = (2.5 * 2**-23, 2**-148)
    yield from forms("div approx|full |ftz f32", "T T", error=two_units)
    yield from forms("rcp|sqrt|rsqrt|ex2 approx |ftz f32", "T", error=two_units)
    yield from forms("sin|cos approx |ftz f32", "angle", error=(0, 2**-20.5))
    yield from forms("lg2 approx |ftz f32", "T", error=(2**-22, 2**-22))
    yield from forms("tanh approx f32", "T", error=(2**-11, 0))
    yield from forms(f"tanh approx {HALVES}", "T", error=(2**-11, 2**-10.987))
    yield from forms(f"tanh approx {BFLOATS}", "T", error=(2**-8, 2**-8))
    yield from forms(f"ex2 approx {HALVES}", "T", error=(2**-9.9 + 2**-11, 2**-24))
    yield from forms(f"ex2 approx.ftz {BFLOATS}", "T", error=(2**-7 + 2**-8, 0))
    # The manual gives no bound for these, which keep 20 bits of the fraction.
    yield from forms("rcp|rsqrt approx.ftz f64", "T", error=(2**-19, 0))
    yield from forms("rsqrt approx f64", "T", error=(2**-19, 0))


def comparisons() -> Forms:
    yield from forms(f"setp eq|ne {BITS}", "T T", "pred")
    yield from forms(f"setp {ORDERED} {INTEGERS}", "T T", "pred")
    yield from forms("setp lo|ls|hi|hs u32", "T T", "pred")
    yield from forms(f"setp {COMPARISONS} f32|ftz.f32|f64|f16|ftz.f16|bf16", "T T", "pred")
    yield from forms("setp lt and|or|xor s32|f32", "T T pred", "pred")
    for opcode in spelled("setp lt|geu |and f32|f16x2|bf16x2"):
        third = ", !c" if ".and" in opcode else ""
        kind = opcode.split(".")[-1]
        yield Form(f"{opcode} p|r, a, b{third}", "pred", (kind, kind, "pred"))
    yield from forms("set lt|eq u32|s32|f32 s32|u64|f32|f64", "T T", "U")
    yield from forms(f"set lt|neu u32 {HALVES}|{BFLOATS}", "T T", "U")
    yield from forms("set lt|neu f16.f16|f16x2.f16x2|bf16x2.bf16x2", "T T", "U")
    yield from forms(f"selp {BITS}|f32|f64", "T T pred")
    yield from forms("slct b32|f64 s32|f32", "U U T", "U")
    yield from forms("slct ftz b32 f32", "U U T", "U")


def conversions() -> Forms:
    whole = "u8|s8|" + INTEGERS
    yield from forms(f"cvt {whole} {whole}", "T", "U")
    for to, source in itertools.product(whole.split("|"), repeat=2):
        loses_sign = to[0] == "u" and source[0] == "s"
        if loses_sign or width_of(to) - (to[0] == "s") < width_of(source) - (source[0] == "s"):
            yield from forms(f"cvt sat {to} {source}", "T", "U")
    yield from forms(f"cvt {ROUNDINGS} f16|f32|f64 {whole}", "T", "U")
    yield from forms(f"cvt {ROUNDINGS} bf16 {INTEGERS}", "T", "U")
    yield from forms(f"cvt {WHOLE} {whole} f16|f32|f64", "T", "U")
    yield from forms(f"cvt {WHOLE} {INTEGERS} bf16", "T", "U")
    yield from forms(f"cvt {WHOLE} ftz s32|u64 f32", "T", "U")
    yield from forms(f"cvt {WHOLE} f16.f16|bf16.bf16|f32.f32|ftz.f32.f32|f64.f64", "T", "U")
    yield from forms(f"cvt {ROUNDINGS} |ftz |sat f16.f32|f32.f64", "T", "U")
    yield from forms(f"cvt {ROUNDINGS} f16.f64|bf16.f32|bf16.f64|bf16.f16|f16.bf16", "T", "U")
    yield from forms("cvt |ftz |sat f32.f16|f32.f32|f64.f32", "T", "U")
    yield from forms("cvt f32.bf16|f64.bf16|f64.f16|sat.f64.f64|rn.sat.f32.s32", "T", "U")
    yield from forms("cvt rn|rz relu|satfinite f16|bf16 f32", "T", "U")
    yield from forms("cvt rn|rz |relu f16x2|bf16x2 f32", "T T", "U")
    yield from forms("cvt rna|rn|rz|rn.relu|rna.satfinite tf32 f32", "T", "b32")
    yield from forms("cvt rn.satfinite |relu e4m3x2|e5m2x2 f32", "T T", "U")
    yield from forms("cvt rn.satfinite |relu e4m3x2|e5m2x2 f16x2", "T", "U")
    yield from forms("cvt rn |relu f16x2 e4m3x2|e5m2x2", "T", "U")
    yield from forms("cvt.pack.sat u16|s16 s32", "T T", "b32")
    yield from forms("cvt.pack.sat u8|s8 s32.b32", "U U T", "b32")


def in_memory(pattern: str, operands: str = "b") -> Forms:
    """Each thread has 8 bytes of its own in each space, at `global` and at `shared`."""
    for opcode, space in itertools.product(spelled(pattern), ("global", "shared")):
        kind = opcode.split(".")[-1]
        access = f"{space}.b{width_of(kind)}"
        kinds = (kind,) * (2 + operands.count(","))
        start = f"st.{access} [{space}], a"
        update = f"atom.{space}.{opcode} r, [{space}], {operands}"
        yield Form(f"{start}; {update}; ld.{access} r, [{space}]", kind, kinds)


def memory() -> Forms:
    yield from in_memory("add u32|s32|u64|f32|f64")
    yield from in_memory(f"add noftz {HALVES}|{BFLOATS}")
    yield from in_memory(f"min|max {WORDS}")
    yield from in_memory("inc|dec u32")
    yield from in_memory("and|or|xor|exch b32|b64")
    yield from in_memory(f"cas {BITS}", "b, c")
    for space in ("global", "shared"):
        start = f"st.{space}.b64 [{space}], a"
        yield Form(f"{start}; atom.{space}.add.u64 r, [{space}], b", "u64", ("u64", "u64"))
        yield Form(f"{start}; red.{space}.max.s32 [{space}+4], b; ld.{space}.b64 r, [{space}]",
                   "u64", ("u64", "s32"))
        for kind in "u8 s8 u16 s16 u32 s32".split():
            yield Form(f"{start}; ld.{space}.{kind} r, [{space}+4]", "b64", ("b64",))


def warps() -> Forms:
    for opcode, bounds in itertools.product(spelled("shfl.sync up|down|bfly|idx b32"),
                                            (0, 0x1F, 0x1800, 0x181F, 0x0F)):
        yield Form(f"{opcode} r, a, b, {bounds}, -1", "b32", ("b32", "count"))
        yield Form(f"{opcode} a|r, a, b, {bounds}, -1", "pred", ("b32", "count"))
    inputs = ("u32", "u32", "pred")
    for opcode in spelled("vote.sync all.pred|any.pred|uni.pred|ballot.b32"):
        yield Form(f"setp.lt.u32 p, a, b; {opcode} r, !p, -1", opcode.split(".")[-1], inputs)
    yield from forms("match any|all sync b32|b64", "T", "b32", ", -1")
    yield Form("match.any.sync.b32 r, a, -1", "b32", ("b32", "b32"))
    yield Form("shr.u32 a, a, 31; match.all.sync.b32 b|r, a, -1", "pred", ("b32", "b32"))
    yield from forms("redux.sync add|min|max u32|s32", "T", tail=", -1")
    yield from forms("redux.sync and|or|xor b32", "T", tail=", -1")
    yield Form("activemask.b32 r", "b32", ("pred",))
    for name in "laneid lanemask_eq lanemask_lt lanemask_le lanemask_gt lanemask_ge".split():
        yield Form(f"mov.u32 r, %{name}", "b32", ("pred",))


def all_forms() -> list[Form]:
    families = (integers, bits, reals, approximations, comparisons, conversions, memory, warps)
    return [form for family in families for form in family()]
