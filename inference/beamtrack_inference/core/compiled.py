"""Inner loops compiled by numba, and the elementary functions that they need.

The C library's `log`, `exp` and `atan2` take one number at a time. The polynomials below are good
to about five digits, and let the compiler work on eight numbers at once.
"""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Single = Any
"""One float32. With a plain Python number it would become a float64, hence the constants below."""

single = np.float32
ZERO, HALF, ONE, TWO = single(0), single(0.5), single(1), single(2)
PI, TURN = single(np.pi), single(2 * np.pi)
_LN_2, _LOG2_E = single(np.log(2)), single(np.log2(np.e))
_ROOT_HALF_BITS = np.sqrt(HALF).view(np.int32)
_MANTISSA_BITS, _EXPONENT_BIAS, _LARGEST_EXPONENT = np.int32(23), np.int32(127), single(60)
# Every liberty with rounding, but none with NaN, which marks a missed sector.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "error_model": "numpy",
    "nogil": True,
}


def compiled(function: Function) -> Function:
    """Compiled at its first call, and kept on disk for later runs.

    numba notices a change only in the function's own file, so the name under which it is kept also
    holds a digest of the compiled code beside it. It may use nothing else but this module.
    """
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no folder that it may write to
        return cast(Function, numba.njit(**_OPTIONS)(function))


@cache
def _digest(folder: Path) -> str:
    sources = [path.read_bytes() for path in sorted(folder.glob("*.py"))]
    marked = [source for source in sources if b"@compiled" in source or b"@inlined" in source]
    return sha256(b"".join([Path(__file__).read_bytes(), *marked])).hexdigest()[:8]


def inlined(function: Function) -> Function:
    """A part of a compiled function.

    One that is called instead rounds differently in the process that compiled it and in those that
    load it from disk, so that `predict` and a service would disagree.
    """
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@inlined
def log(value: Single) -> Single:
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    square = ratio * ratio
    series = TWO + square * (single(0.6666) + square * single(0.4087))
    return single(np.int32(exponent)) * _LN_2 + ratio * series


@inlined
def exp(value: Single) -> Single:
    power = min(max(single(value), -_LARGEST_EXPONENT), _LARGEST_EXPONENT) * _LOG2_E
    whole = np.floor(power)
    rest = power - whole
    series = single(0.2412826) + rest * (single(0.0522404) + rest * single(0.0134265))
    scale = np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)
    return (ONE + rest * (single(0.693044) + rest * series)) * scale


@inlined
def atan2(y: Single, x: Single) -> Single:
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + single(1e-20))
    square = ratio * ratio
    series = single(0.180141) + square * (single(-0.085133) + square * single(0.0208351))
    angle = ratio * (single(0.999866) + square * (single(-0.3302995) + square * series))
    angle = HALF * PI - angle if abs(y) > abs(x) else angle
    angle = PI - angle if x < 0 else angle
    return -angle if y < 0 else angle


@inlined
def wrapped(angle: Single) -> Single:
    """`wrap_angle` for compiled code."""
    return angle - TURN * np.rint(angle / TURN)


@inlined
def cos_sin(angle: Single) -> tuple[Single, Single]:
    half = HALF * wrapped(angle)
    square = half * half
    sin = half * (
        ONE
        + square * (single(-0.1666568) + square * (single(0.0083124) - square * single(0.0001849)))
    )
    cos = ONE + square * (
        single(-0.4999356) + square * (single(0.041507) - square * single(0.0012757))
    )
    return cos * cos - sin * sin, TWO * sin * cos
