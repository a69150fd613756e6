"""Stencils with time loops, which write to slices of their arguments. The loops unroll, and share their kernels."""

import numpy as np

import lanefold as lf


@lf.jit(strict=True)
def heat_3d(u, steps, rate):
    """Diffuses heat through a block whose faces keep their temperature."""
    for _ in range(steps):
        inner = u[1:-1, 1:-1, 1:-1]
        neighbours = (
            u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        )  # fmt: skip
        inner += rate * (neighbours - 6 * inner)


@lf.jit(strict=True)
def wave_2d(previous, current, steps, courant):
    """Advances a membrane with fixed edges, and returns its last two states."""
    for _ in range(steps):
        centre = current[1:-1, 1:-1]
        curvature = current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2] - 4 * centre
        previous[1:-1, 1:-1] = 2 * centre - previous[1:-1, 1:-1] + courant**2 * curvature
        previous, current = current, previous
    return previous, current


if __name__ == "__main__":
    block = np.zeros((64, 64, 64))
    block[0] = 100
    heat_3d(block, 200, 0.15)
    print("temperature below the hot face:", block[:6, 32, 32].round(2))

    membrane = np.zeros((300, 300))
    membrane[150, 150] = 1
    print("highest ripple:", wave_2d(membrane.copy(), membrane, 100, 0.5)[1].max().round(4))
