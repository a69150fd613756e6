"""Assignments, views that see them, overlapping arguments, and `out=`."""

import os
import random

import numpy as np
import pytest
from support import CPU_TARGETS, assert_like_plain, assert_same, integers, normal

import lanefold as lf


def program(body, parameters="x, y"):
    """The function whose statements are the lines, or the parts between semicolons, of `body`."""
    names = {"np": np}
    exec(f"def program({parameters}):\n " + body.replace("\n", "\n "), names)
    return names["program"]


# x has shape (6, 8), and y shape (8,).
WRITES = [
    "x += 1; x *= y; x[1:] = y; x[0, 0] = 5; x[::2, ::-3] -= 2",
    "x[1:] += x[:-1]; y[:] = y[::-1]; x[:, :6] = x[:, :6].T",
    "x += x[::-1]; y /= y.max(); x -= x.mean(0); x[...] = x @ np.outer(y, y)",
    "v = x[2:4]; w = v.T[1]; before = v + 0; w[:] = 7; x[3] *= 2; return v, w, before",
    "s = x[0, 0]; x[0, 0] = 1; s += 1; a = x[1, 1, ...]; a += 1; return s, a",
    "x[0], x[1] = x[1], x[0]; y[0], y[1] = y[1], y[0]",
    "flat = x.reshape(-1); flat[::9] = 0; flat[5:21] += 1; x.reshape(3, 2, 8)[:, 1] = y; return flat[3:9] * 1",
    "c = x.T.reshape(-1); c[0] = 9; r = x[:, ::2].ravel(); r[0] = 9; f = x.flatten(); f[0] = 9; return c, r, f",
    "a, b = np.split(x, 2, 1); a += b; np.swapaxes(b, 0, 1)[0] = 3; np.flip(y)[:2] = 0",
    "for row in x: row -= row.max()",
    "z = np.zeros((6, 8)); z[1:-1] = x[2:]; z[:, 0] += 1; e = np.empty_like(y); e[:4] = 1; e[4:] = y[:4]; return z, e",
    "z = np.ndarray((2, 8), dtype=np.float32); z[0] = y; z[1] = range(8); i = np.eye(3); i[0] = [1, 2, 3]; return z, i",
    "c = x.copy(); c[0] = 0; a = np.asarray(x); a[1] = 1; b = np.array(x); b[2] = 2; return b, c",
    "z = np.zeros(8, int); z[:] = y * 10; z[0] = 2.9; z += 1; z //= 2; z.fill(z.sum()); return z",
    "x[x < 0] = 0; y[y > 0] *= 2; x[x[:, 0] > 0.5] = y; x[x > 1] = np.sqrt(x[x > 1]) + 1",
    "m = x > 0; z = np.zeros_like(x); z[m] = np.where(x[m] > 1, x[m], 0) / (x + 2)[m]; z[~m] -= x[~m]; return z",
    "k = (y * 3).astype(int); k[k >= 0] = 2 ** k[k >= 0]; return k, k[k < 5].max(), x[x[:, 0] > 0].min(0)",
    "s = y[np.arange(8) % 2 == 0]; s += 1; s[1:][0] = 9; s *= 2; np.exp(s, out=s); y[np.arange(8) > 3] = s",
    "x[:, y > 0] = 0; x[x[:, 0] > 0, :] = 1; x[0][y < 0] = 2; x[1, y < 0] = 3",
    "x[[0, 2]] = y; y[np.array([1, 5])] = [3, 4]; y[[6, 7]] += 1; x[:, [1, 2]] = 0; x[[3, 4], [0, 1]] = y[:2]",
    "np.add(x, y, out=x); np.exp(y[:4], out=y[4:]); np.clip(x, 0, 1, out=x); np.copyto(x[0], y, where=y > 0)",
    "np.fill_diagonal(x, 0); np.dot(x.T @ x, y, out=y); x.sum(1, out=x[:, 0])",
    "w = np.zeros(8); np.add.at(w, [0, 0, 3], 1); v = np.arange(8.0)[::-1]; v.sort(); np.put(w, [1], 5); y += w * v",
    "w = np.zeros(8); same = np.cumsum(np.ones(8), out=w); same[0] = 7; y *= w",
    "h = np.empty(8, 'f2'); h[4:] = y[:4] / 3; h[:4] = y[4:].astype('f2') / 3; return h * 1024 % 1",
    "k = np.ones(8, 'i8'); e = (y * 3).astype('i8'); np.power(2, e, out=k, where=e > 0); return k",
    "for i in np.arange(1, 6): x[i] += x[i - 1] * y[i]",
    "for _ in range(3): x, y = x + 1, y * 2; x[0] = y\nreturn x",
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("body", WRITES)
def test_writes_have_numpys_effect(body, order):
    assert_like_plain(program(body), np.asarray(normal(6, 8), order=order), normal(8))


def test_results_share_memory_as_in_numpy():
    def function(x):
        y = x + 1
        return x, x[1:], y, y.T, y, x * 1

    x = normal(3, 4)
    same, part, y, transposed, again, fresh = lf.jit(function, strict=True)(x)
    assert same is x and again is y
    assert np.shares_memory(part, x) and np.shares_memory(transposed, y) and not np.shares_memory(fresh, x)


def test_a_captured_array_is_written():
    total = np.zeros(3)
    add = lf.jit(lambda x: np.add(total, x, out=total), strict=True)
    assert add(np.ones(3)) is total and add(np.ones(3)) is total
    assert total.tolist() == [2, 2, 2]


OVERLAPS = {
    "apart": lambda a: (a[:4], a[4:]),
    "the same": lambda a: (a[:4], a[:4]),
    "shifted": lambda a: (a[:4], a[1:5]),
    "shifted back": lambda a: (a[3:7], a[1:5]),
    "reversed": lambda a: (a[:4], a[3::-1, ::-1]),
    "transposed": lambda a: (a[:4], a[2:6].T),
    "interleaved": lambda a: (a[::2], a[1::2]),
    "apart again": lambda a: (a[4:], a[:4]),
}


def test_overlapping_arguments_see_each_others_writes():
    function = program("x += y; y[1:] *= 2; x[0] = y[-1]; return x.sum(0) + y, x[1]")
    jitted = lf.jit(function, strict=True)
    for name, cut in OVERLAPS.items():
        ours, theirs = normal(8, 4), normal(8, 4)
        np.testing.assert_array_equal(jitted(*cut(ours))[1], function(*cut(theirs))[1], name)
        np.testing.assert_array_equal(ours, theirs, name)


@pytest.mark.parametrize("function", [lambda x: x - 0.001 * x, lambda x: x + x[::-1].T, lambda x: x / x.sum(0)])
def test_out_may_overlap_an_input(function):
    jitted = lf.jit(function, strict=True)
    unaligned = lambda a: (a[:4], a.reshape(-1).view(np.uint8)[4:132].view(np.float64).reshape(4, 4))
    for cut in [*OVERLAPS.values(), unaligned, lambda a: (a[:4], a[:2].view(np.float32).reshape(4, 4))]:
        x, out = cut(normal(8, 4))
        expected = function(x).astype(out.dtype)
        assert jitted(x, out=out) is out
        np.testing.assert_allclose(out, expected, rtol=1e-14)


def test_out_takes_several_results_and_stays_a_functions_own_parameter():
    x, first, second = normal(3), np.empty(3), np.empty(())
    lf.jit(lambda x: (x + 1, x.max()), strict=True)(x, out=(first, second))
    assert_same((first, second[()]), (x + 1, x.max()))
    lf.jit(lambda x: {"a": [x * 2], "b": x.min()}, strict=True)(x, out={"b": second, "a": [first]})
    assert_same((first, second[()]), (x * 2, x.min()))
    assert_same(lf.jit(lambda x, out: x + out, strict=True)(x, out=first), x + first)
    assert_same(lf.jit(lambda x, y: lf.exp(x, out=y), strict=True)(x, first), lf.exp(x))


@pytest.mark.parametrize("strict", [True, False])
def test_a_refused_out_is_untouched(strict):
    jitted = lf.jit(lambda x, positions: x[positions], strict=strict)
    read_only = np.full(3, 7.0)
    read_only.flags.writeable = False
    jitted(normal(3), np.arange(3), out=np.empty(3))
    for error, out, last in [
        (ValueError, np.full(4, 7.0), 2),
        (ValueError, read_only, 2),
        (TypeError, np.full(3, 7), 2),
        (TypeError, bytearray([7, 7, 7]), 2),
        (IndexError, np.full(3, 7.0), 3),
    ]:
        with pytest.raises(error):
            jitted(normal(3), np.array([0, 1, last]), out=out)
        assert set(out) == {7}


def test_a_read_only_argument_is_refused_after_a_writable_one():
    jitted, x = lf.jit(program("x += 1", "x"), strict=True), np.zeros(3)
    jitted(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(x)


class RandomProgram:
    """Random statements with views and writes. Each is tried on real arrays, and kept if NumPy accepts it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = tuple(self.random.choice([2, 3, 4, 6, 9, 20]) for _ in range(self.random.randint(1, 3)))
        cuts = [
            "a, b",
            "a, b.T",
            "a[::-1], b[1:]",
            "a, a",
            "a[1:], a[:-1]",
            "a, a.T",
            "a[::2], a[1::2]",
            "a, a[0, ...]",
        ]
        self.cut = eval("lambda a, b: (" + self.random.choice(cuts) + ")")
        self.dtype = self.random.choice([np.int32, np.int64, np.int16])
        self.arrays = dict(zip("xy", self.cut(*self.data(0)), strict=True))
        self.lines = []
        while len(self.lines) < 12:
            self.attempt(self.statement())
        self.text = "\n".join([*self.lines, "return " + ", ".join(self.random.choices(list(self.arrays), k=3))])

    def data(self, seed):
        return [integers(*self.shape, dtype=self.dtype, seed=2 * seed + which) for which in range(2)]

    def attempt(self, line):
        try:
            exec(line, {"np": np}, self.arrays)
        except (ValueError, IndexError, TypeError):
            return
        self.lines.append(line)

    def subscript(self):
        items = [":", ":", "1:", ":-1", "::2", "::-1", "1:3", "-2::-2", "0", "-1", "None"]
        return "[" + ", ".join([*self.random.choices(items, k=self.random.randint(1, 2)), "..."]) + "]"

    def view(self):
        others = [
            "",
            "",
            "",
            ".T",
            ".reshape(-1)",
            ".reshape(2, -1)",
            ".ravel()",
            ".swapaxes(0, -1)",
            ".reshape(-1, 3)",
        ]
        steps = [
            self.random.choice([self.subscript(), self.random.choice(others)]) for _ in range(self.random.randint(0, 2))
        ]
        return self.random.choice(list(self.arrays)) + "".join(steps)

    def value(self):
        a, b = self.view(), self.view()
        values = [a, a, "3", f"{a} + {b}", f"{a} * 2 - 1", f"np.maximum({a}, {b})", f"np.roll({a}, 1)"]
        return self.random.choice([*values, f"{a}.max(0)", f"{a}.sum(-1, keepdims=True)", f"{a} @ {b}"])

    def statement(self):
        name, target = f"v{len(self.lines)}", self.view()
        return self.random.choice(
            [
                f"{name} = {self.view()}",
                f"{name} = np.array({self.value()}, order='C')",
                f"{name} = np.ones_like({target})",
                f"{target}{self.subscript()} = {self.value()}",
                f"{target}[...] = {self.value()}",
                f"{target}{self.subscript()} {self.random.choice('+-*^')}= {self.value()}",
                f"{target}[{target} > 2] -= 5",
            ]
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANEFOLD_RANDOM_PROGRAMS", "150"))))
def test_random_programs_with_views_and_writes(seed):
    case = RandomProgram(seed)
    print(case.text)
    jitted = lf.jit(program(case.text), target=CPU_TARGETS[seed % len(CPU_TARGETS)])
    for call in range(2):
        ours, theirs = case.data(call), case.data(call)
        actual, expected = jitted(*case.cut(*ours)), jitted.__wrapped__(*case.cut(*theirs))
        assert_same((actual, ours), (expected, theirs))
