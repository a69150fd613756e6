"""Gravity among all pairs of bodies."""

import numpy as np

import lanefold as lf

GRAVITY = 1.0
SOFTENING = 0.1


def accelerations(positions, masses):
    x, y, z = positions[:, 0:1], positions[:, 1:2], positions[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    pull = GRAVITY * masses * (dx**2 + dy**2 + dz**2 + SOFTENING**2) ** -1.5
    return np.stack([(pull * d).sum(axis=1) for d in (dx, dy, dz)], axis=1)


@lf.jit(strict=True)
def step(positions, velocities, masses, dt):
    """Moves the bodies on by one leapfrog step, and returns their kinetic energy."""
    positions += velocities * dt / 2
    velocities += accelerations(positions, masses) * dt
    positions += velocities * dt / 2
    return 0.5 * np.sum(masses[:, None] * velocities**2)


if __name__ == "__main__":
    positions, velocities = np.random.default_rng(0).standard_normal((2, 1000, 3))
    masses = np.full(1000, 0.02)
    for tick in range(50):
        energy = step(positions, velocities, masses, 0.01)
        if tick % 10 == 0:
            print(f"step {tick}: kinetic energy {energy:.3f}")
