"""Fits the maths functions' polynomials by the Remez exchange, and writes crates/scalar/src/coefficients.rs.

Needs mpmath and rustfmt. Each fit's error is printed in units of the type's rounding error, 2^-24 or 2^-53.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "crates/scalar/src/coefficients.rs"
PRECISIONS = (24, 53)
GRID_POINTS = 400
mp.mp.prec = 200

Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    """One polynomial. Pairs hold the figure for f32 and then for f64."""

    name: str
    doc: str
    function: Function
    start: float
    ends: tuple[float, float]
    degrees: tuple[int, int]
    # Leading coefficients that are given, not fitted.
    fixed: tuple[float, ...] = ()
    # What the error is measured against; the function's own value by default.
    scale: Function | None = None


def remez(xs: list[mp.mpf], ys: list[mp.mpf], weights: list[mp.mpf], count: int) -> list[mp.mpf]:
    """The `count` coefficients that minimise the largest weighted error on the grid `xs`."""
    reference = [(2 * i + 1) * len(xs) // (2 * count + 2) for i in range(count + 1)]
    for _ in range(50):
        rows = [[xs[i] ** k for k in range(count)] + [(-1) ** j / weights[i]] for j, i in enumerate(reference)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([ys[i] for i in reference]))
        errors = [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(xs, ys, weights, strict=True)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.02 * abs(level):
            return coefficients
        large = [i for i, size in enumerate(sizes) if size > 0.99 * abs(level)]
        runs = groupby(large, key=[error > 0 for error in errors].__getitem__)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > count + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)
    raise ArithmeticError("the exchange did not converge")


def solve(fit: Fit, which: int) -> list[float]:
    """The rounded coefficients for one type, lowest power first."""
    precision, start, end = PRECISIONS[which], mp.mpf(fit.start), mp.mpf(fit.ends[which])
    xs = [start + (end - start) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
    ys = [fit.function(x) for x in xs]
    # A weight's floor keeps the fit sane where the result hardly depends on it.
    weights = [max(1 / abs((fit.scale or fit.function)(x)), 2.0 ** (6 - precision)) for x in xs]

    known, count = list(fit.fixed), fit.degrees[which] + 1
    while len(known) < count:
        power = len(known)
        rest = [(y - mp.polyval(known[::-1], x)) / x**power for x, y in zip(xs, ys, strict=True)]
        fitted = remez(xs, rest, [w * abs(x) ** power for x, w in zip(xs, weights, strict=True)], count - power)
        # The largest terms are rounded one at a time, so that the later ones can make up for it.
        with mp.workprec(precision):
            known += [float(+c) for c in (fitted[:1] if start == 0 and power < 4 else fitted)]

    error = max(abs(mp.polyval(known[::-1], x) - y) * w for x, y, w in zip(xs, ys, weights, strict=True))
    print(f"{fit.name:12} {precision} bits, degree {count - 1:2}: {float(error * 2**precision):.2g}")
    return known


def odd(function: Function) -> Function:
    """`function(x) / x` in terms of `x^2`."""
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(v: mp.mpf) -> mp.mpf:
    t = (v + 1) / 2
    a = 3 * t / (1 - t)
    return ((1 + 2 * a) * mp.erfc(a) * mp.exp(a * a) - 1) / t


# Range reductions round, so the intervals are a little wider than in exact arithmetic.
HALF_LN2 = 0.3467
EIGHTH_TURN_SQUARED = (0.625, 0.617)
LOG_END = (0.02944, 0.02944)

FITS = [
    Fit("EXP_SHORT", "`e^r` for `|r| <= ln(2)/2`, with its error spread evenly in ULP.",
        mp.exp, -HALF_LN2, (HALF_LN2, HALF_LN2), (5, 11), (1,), lambda r: 1 if r < 0 else 2),
    Fit("EXP", "`e^r` for `|r| <= ln(2)/2`, accurate relative to `e^r - 1`.",
        mp.exp, -HALF_LN2, (HALF_LN2, HALF_LN2), (6, 11), (1, 1), mp.expm1),
    Fit("EXP2", "`2^f` for `|f| <= 1/2`.", lambda f: 2**f, -0.5, (0.5, 0.5), (6, 11), (1,)),
    Fit("LOG", "`2 atanh(s) / s` in `s^2`, for `|s| <= 3 - sqrt(8)`.",
        odd(lambda s: 2 * mp.atanh(s)), 0, LOG_END, (3, 7), (2,)),
    Fit("LOG_TAIL", "`(2 atanh(s) - 2s - 2s^3/3) / s^5` in `s^2`, for the same `s`.",
        lambda z: (2 * odd(mp.atanh)(z) - 2 - 2 * z / 3) / z**2, 0, LOG_END, (2, 6), (), lambda z: 2 / z**2),
    Fit("SIN", "`sin(r) / r` in `r^2`, for `|r| <= pi/4`.", odd(mp.sin), 0, EIGHTH_TURN_SQUARED, (3, 6), (1,)),
    Fit("COS", "`cos(r)` in `r^2`, for `|r| <= pi/4`.",
        lambda z: mp.cos(mp.sqrt(z)), 0, EIGHTH_TURN_SQUARED, (4, 7), (1, -0.5)),
    Fit("TAN", "`tan(r) / r` in `r^2`, for `|r| <= pi/4`.", odd(mp.tan), 0, EIGHTH_TURN_SQUARED, (6, 14), (1,)),
    Fit("ASIN", "`asin(s) / s` in `s^2`, for `|s| <= 1/2`.", odd(mp.asin), 0, (0.25, 0.25), (5, 12), (1,)),
    Fit("ATAN", "`atan(t) / t` in `t^2`, for `|t| <= 1/2`.", odd(mp.atan), 0, (0.25, 0.25), (5, 12), (1,)),
    Fit("SINH", "`sinh(a) / a` in `a^2`, for `|a| <= 1`.", odd(mp.sinh), 0, (1, 1), (4, 7), (1,)),
    Fit("ERF", "`-ln(erfc(a)) / a - 1` for `a` from 0 to 4 (f32) or 6 (f64), weighted by its effect on `erf`.",
        lambda a: -mp.log(mp.erfc(a)) / a - 1, 0, (4, 6), (8, 23), (), lambda a: mp.erf(a) / (a * mp.erfc(a))),
    Fit("ERFC", "`((1 + 2a) erfc(a) e^(a^2) - 1) / t` in `2t - 1`, where `t = a / (a + 3)`, until `erfc` underflows.",
        scaled_erfc, -1, (0.55, 0.81), (9, 23), (), lambda v: 2 / (v + 1)),
    Fit("GELU", "`log2(2 Phi(-a)) / a` for `a` up to 5.7 (f32) or 8.5 (f64), weighted by its effect on `gelu`.",
        lambda a: mp.log(2 * mp.ncdf(-a), 2) / a, 0, (5.7, 8.5), (7, 23), (),
        lambda a: (1 if a < 0.5 else 0.45 / (a * mp.ncdf(-a))) / (a * mp.ln2)),
]  # fmt: skip


def main() -> None:
    text = "//! Minimax polynomials, lowest power first. Written by `scripts/fit_polynomials.py`: do not edit.\n\n"
    text += "#![allow(clippy::approx_constant)]\n\nuse crate::polynomial::Polynomial;\n"
    for fit in FITS:
        single, double = ([float(c) for c in solve(fit, which)] for which in range(2))
        text += f"\n/// {fit.doc}\n"
        text += f"pub const {fit.name}: Polynomial = Polynomial {{ single: &{single}, double: &{double} }};\n"
    OUTPUT.write_text(text)
    subprocess.run(["rustfmt", OUTPUT], check=True)


if __name__ == "__main__":
    main()
