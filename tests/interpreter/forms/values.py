"""The inputs of the instruction forms: the edges of each type, as bits."""

import functools
import itertools
import math
import struct

# The bits of the exponent and of the fraction.
REALS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
MOST_ROWS = 640


def scrambled(seed: int) -> int:
    """SplitMix64, since the answers must not depend on Python's version."""
    bits = (seed + 1) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def width_of(kind: str) -> int:
    special = {"pred": 1, "e4m3x2": 16, "e5m2x2": 16, "count": 32, "lane": 32, "angle": 32}
    if kind in special:
        return special[kind]
    return int(kind.removesuffix("x2").lstrip("bfstu")) * (2 if kind.endswith("x2") else 1)


def to_real(bits: int, kind: str) -> float:
    if kind == "bf16":
        return to_real(bits << 16, "f32")
    code = {"f16": "<e", "f32": "<f", "f64": "<d"}[kind]
    return float(struct.unpack(code, bits.to_bytes(width_of(kind) // 8, "little"))[0])


def to_single(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def real_edges(kind: str) -> list[int]:
    exponent, fraction = REALS[kind]
    unit, sign = 1 << fraction, 1 << exponent + fraction
    one, infinity = (2**(exponent - 1) - 1) * unit, sign - unit
    either_sign = [0, 1, unit, one, one + 1, infinity - 1, infinity]
    return either_sign + [sign | each for each in either_sign] + [
        unit - 1, one - 1, one - unit, one + unit + unit // 4, one + unit + unit // 2,
        one - (fraction + 1) * unit, one + scrambled(1) % unit, sign | one - scrambled(2) % unit,
        infinity + unit // 2, infinity + 5, sign | infinity + unit // 2 + 3]


def boundaries(kind: str) -> list[int]:
    """Numbers round the limits and the ties of the types that this one converts to."""
    exponent, fraction = REALS[kind]
    bias = 2**(exponent - 1) - 1
    powers = (-150, -149, -134, -133, -127, -126, -25, -24, -15, -14, -10, -9, -1, 0, 7, 8, 15, 16,
              23, 31, 32, 63, 64, 127, 128)
    ties = [1 << fraction - 1 - kept for kept in (0, 2, 3, 7, 10, 23) if kept < fraction]
    starts = [power + bias << fraction for power in powers if abs(power) < bias]
    offsets = [0, -1, *ties, *(-tie // 2 for tie in ties)]
    positive = [start + offset for start in starts for offset in offsets]
    return positive + [each | 1 << exponent + fraction for each in positive[::2]]


def edges(kind: str, is_alone: bool) -> list[int]:
    """An instruction with one input can afford more of them."""
    width = width_of(kind)
    if kind in REALS:
        return real_edges(kind) + (boundaries(kind) if is_alone else [])
    if kind in ("e4m3x2", "e5m2x2"):
        return [each << 8 | 255 - each for each in range(256)]
    if kind.endswith("x2"):
        halves = edges(kind.removesuffix("x2"), is_alone)
        return [low | high << 16 for low, high in zip(halves, halves[7:] + halves[:7])]
    if kind == "angle":
        return [to_single(each * math.pi / 50) for each in range(-100, 101)] + [
            to_single(each) for each in (-0.0, 1e-40, math.inf, -math.inf, math.nan)]
    fixed = {"pred": [0, 1], "lane": [0, 1, 2, 7, 16, 30, 31],
             "count": [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255]}
    if kind in fixed:
        return fixed[kind]
    powers = [power for power in (7, 8, 15, 16, 23, 24, 31, 32, 53, 63) if power < width]
    near = [2**power + step for power in (powers if is_alone else powers[-4:])
            for step in ((-1, 0, 1, 3) if is_alone else (-1, 0))]
    values = [0, 1, 2, 3, -1, -2, 1 - 2**(width - 1), *near, *map(scrambled, range(5))]
    return sorted({each % 2**width for each in values + [-each for each in near if is_alone]})


@functools.cache
def rows_for(kinds: tuple[str, ...]) -> list[tuple[int, ...]]:
    """Every combination of the edges, or else a sample. They fill a whole number of warps."""
    columns = [edges(kind, len(kinds) == 1) for kind in kinds]
    rows = list(itertools.product(*columns))
    if len(rows) > MOST_ROWS:
        rows = [rows[scrambled(each) % len(rows)] for each in range(MOST_ROWS)]
    return [rows[each % len(rows)] for each in range(-(-len(rows) // 32) * 32)]
