"""Covariance and correlation of the columns of a table."""

import numpy as np

import lanefold as lf


@lf.jit(strict=True)
def covariance(table):
    centred = table - table.mean(axis=0)
    return centred.T @ centred / (len(table) - 1)


@lf.jit(strict=True)
def correlation(table):
    """A column that never varies counts as uncorrelated with the others."""
    matrix = covariance(table)
    deviations = np.sqrt(np.diag(matrix))
    deviations[deviations < 1e-12] = 1
    matrix /= np.outer(deviations, deviations)
    np.fill_diagonal(matrix, 1)
    return matrix


if __name__ == "__main__":
    noise = np.random.default_rng(0).standard_normal((10_000, 2))
    print(correlation(np.column_stack([noise, noise.sum(axis=1), np.ones(10_000)])).round(2))
