"""The shortest paths between all pairs of a graph's nodes."""

import numpy as np

import lanefold as lf


@lf.jit(strict=True)
def shortest_paths(distances):
    """Turns a matrix of edge lengths into one of path lengths, in place."""
    for via in range(len(distances)):
        np.minimum(distances, np.add.outer(distances[:, via], distances[via]), out=distances)


if __name__ == "__main__":
    distances = np.random.default_rng(0).integers(1, 1000, (300, 300), dtype=np.int32)
    np.fill_diagonal(distances, 0)
    print("mean edge:", distances.mean().round(1))
    shortest_paths(distances)
    print("mean path:", distances.mean().round(1))
