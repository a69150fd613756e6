"""One round of k-means. The array of all differences between points and centres is never stored."""

import numpy as np

import lanefold as lf


@lf.jit(strict=True)
def improve(points, centres):
    """Moves each centre to the mean of the points nearest to it, and returns each point's centre."""
    distances = ((points[:, None] - centres) ** 2).sum(axis=-1)
    labels = distances.argmin(axis=1)
    members = (labels == np.arange(len(centres))[:, None]).astype(points.dtype)
    counts = members.sum(axis=1, keepdims=True)
    centres[:] = np.where(counts > 0, members @ points / np.maximum(counts, 1), centres)
    return labels


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    points = rng.standard_normal((30_000, 2)) + rng.choice([(0, 0), (6, 0), (0, 6)], 30_000)
    centres = points[:3].copy()
    for _ in range(20):
        improve(points, centres)
    print(centres.round(1))
