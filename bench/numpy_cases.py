"""Whole NumPy programs, each with its arguments at any size: the examples, and the kernels beside this file."""

from collections.abc import Callable
from dataclasses import dataclass

import cnn
import correlation
import floyd_warshall
import gpt
import k_means
import n_body
import numpy as np
import numpy_kernels as kernels
import option_pricing
import softmax
import stencils


@dataclass(frozen=True)
class Case:
    function: Callable
    size: int
    """The size at which it is timed."""
    arguments: Callable
    """Takes a source of uniform random arrays and a size, and gives the arguments."""
    is_matmul: bool = False
    """Whether large matrix products take most of its time."""

    @property
    def plain(self):
        return getattr(self.function, "__wrapped__", self.function)

    def draw(self, size, seed):
        rng = np.random.default_rng(seed)
        return self.arguments(lambda *shape, dtype=np.float64: rng.random(shape, dtype), size)


def dominant(matrix):
    return matrix + matrix.T + 2 * len(matrix) * np.eye(len(matrix))


def generator(draw):
    return np.random.default_rng(int(draw(1)[0] * 1e9))


def integers(array, limit, dtype=np.int64):
    return (array * limit).astype(dtype)


F32 = np.float32
CASES = [
    Case(softmax.softmax, 512, lambda r, n: (r(16, n, n, dtype=F32),)),
    Case(stencils.heat_3d, 70, lambda r, n: (r(n, n, n), n // 2, 0.1)),
    Case(stencils.wave_2d, 500, lambda r, n: (r(n, n), r(n, n), 21, 0.5)),
    Case(n_body.step, 1000, lambda r, n: (r(n, 3), r(n, 3), r(n), 0.01)),
    Case(correlation.correlation, 500, lambda r, n: (r(4 * n, n),), is_matmul=True),
    Case(floyd_warshall.shortest_paths, 400, lambda r, n: (integers(r(n, n), 999, np.int32),)),
    Case(cnn.classify, 64, lambda r, n: (r(n, 28, 28, 1, dtype=F32), *cnn.random_network(generator(r)))),
    Case(option_pricing.prices, 1000, lambda r, n: (50 + 99 * r(n * n), 50 + 99 * r(n * n), 0.1 + r(n * n), 0.03, 0.2)),
    Case(k_means.improve, 200, lambda r, n: (r(100 * n, 16), r(20, 16))),
    Case(gpt.forward, 128, lambda r, n: (integers(r(n), 500), gpt.random_weights(generator(r), 4 * n)), is_matmul=True),
    Case(kernels.jacobi_1d, 800, lambda r, n: (n, r(4 * n), r(4 * n))),
    Case(kernels.jacobi_2d, 350, lambda r, n: (n // 5, r(n, n), r(n, n))),
    Case(kernels.gauss_seidel, 40, lambda r, n: (3, r(n, n))),
    Case(kernels.maxwell_2d, 400, lambda r, n: (r(n // 6), r(n, n + 9), r(n, n + 9), r(n, n + 9))),
    Case(kernels.limited_diffusion, 128, lambda r, n: (r(n + 4, n + 4, 60), r(n, n, 60), r(n, n, 60))),
    Case(kernels.vertical_solve, 100, lambda r, n: (r(n, n, n // 2), r(n, n, n // 2), 3.0)),
    Case(kernels.lid_driven_cavity, 120, lambda r, n: (n // 5, r(n, n), r(n, n), r(n, n), 1e-4, 2 / n, 0.1)),
    Case(kernels.recursive_blur, 800, lambda r, n: (np.float64(0.25), r(n, n))),
    Case(kernels.great_circle, 1000, lambda r, n: tuple(r(n * n) for _ in range(4))),
    Case(kernels.clipped_blend, 2000, lambda r, n: (integers(r(n, n), 99), integers(r(n, n), 99), *integers(r(3), 9))),
    Case(kernels.add_diagonal_sum, 2000, lambda r, n: (r(n, n),)),
    Case(kernels.ring_means, 100, lambda r, n: (r(2000 * n), r(2000 * n), n)),
    Case(kernels.escape_times, 300, lambda r, n: (3 * r(n, n) - 2, 2 * r(n, n) - 1, 30)),
    Case(kernels.potential_energy, 1000, lambda r, n: (r(n, 3), r(n, 1))),
    Case(kernels.window_convolution, 32, lambda r, n: (r(8, n, n, 3, dtype=F32), r(5, 5, 3, 16, dtype=F32))),
    Case(kernels.standardised_correlation, 500, lambda r, n: (r(n + 100, n),)),
    Case(kernels.rank_two_update, 2000, lambda r, n: (1.5, r(n, n), *(r(n) for _ in range(6)))),
    Case(kernels.normal_product, 3000, lambda r, n: (r(n, n), r(n)), is_matmul=True),
    Case(kernels.two_products, 2000, lambda r, n: (1.5, 1.2, r(n, n), r(n, n), r(n))),
    Case(kernels.scaled_product, 700, lambda r, n: (1.5, 1.2, r(n, n), r(n, n), r(n, n)), is_matmul=True),
    Case(kernels.transform_last_axis, 128, lambda r, n: (r(60, 60, n), r(n, n)), is_matmul=True),
    Case(
        kernels.perceptron,
        2000,
        lambda r, n: tuple((r(*shape, dtype=F32) - 0.5) / 4 for shape in [(8, n), (n, n), (n,), (n, n), (n,)]),
        is_matmul=True,
    ),
    Case(kernels.symmetric_update, 70, lambda r, n: (1.5, 1.2, r(n, n), r(n, n - 2))),
    Case(kernels.triangular_product, 65, lambda r, n: (r(n, n), r(n, n + 3))),
    Case(kernels.forward_substitution, 2000, lambda r, n: (dominant(r(n, n)), r(n), r(n))),
    Case(kernels.cholesky, 100, lambda r, n: (dominant(r(n, n)),)),
    Case(kernels.gram_schmidt, 60, lambda r, n: (r(n + 10, n),)),
    Case(kernels.levinson, 1000, lambda r, n: (r(n) / n,)),
]
