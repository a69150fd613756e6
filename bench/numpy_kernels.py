"""Scientific kernels of the kinds that NumPy users write, with no thought for any compiler."""

import numpy as np


def jacobi_1d(steps, a, b):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3


def jacobi_2d(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def gauss_seidel(steps, grid):
    size = len(grid)
    for _ in range(steps):
        for i in range(1, size - 1):
            grid[i, 1:-1] += grid[i - 1, 1:-1] + grid[i + 1, 1:-1] + grid[i, 2:]
            for j in range(1, size - 1):
                grid[i, j] += grid[i, j - 1]
                grid[i, j] /= 5.0


def maxwell_2d(source, ex, ey, hz):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def limited_diffusion(field, out, coefficient):
    laplacian = 4.0 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    along = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    along = np.where(along * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, along)
    across = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    across = np.where(across * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, across)
    out[:] = field[2:-2, 2:-2] - coefficient * (along[1:] - along[:-1] + across[:, 1:] - across[:, :-1])


def vertical_solve(wind, tendency, inverse_dt):
    """A tridiagonal system in each column of the last axis."""
    levels = wind.shape[2]
    upper, right = np.empty_like(wind), np.empty_like(wind)
    upper[:, :, 0] = 0.25 * wind[:, :, 0] / inverse_dt
    right[:, :, 0] = tendency[:, :, 0] / inverse_dt
    for k in range(1, levels):
        below, above = -0.25 * wind[:, :, k - 1], 0.25 * wind[:, :, k]
        scale = 1.0 / (inverse_dt - below - above - upper[:, :, k - 1] * below)
        upper[:, :, k] = above * scale
        right[:, :, k] = (tendency[:, :, k] - right[:, :, k - 1] * below) * scale
    for k in range(levels - 2, -1, -1):
        right[:, :, k] -= upper[:, :, k] * right[:, :, k + 1]
    tendency[:] = inverse_dt * right


def lid_driven_cavity(steps, u, v, p, dt, dx, viscosity):
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        divergence = (un[1:-1, 2:] - un[1:-1, :-2] + vn[2:, 1:-1] - vn[:-2, 1:-1]) / (2 * dx * dt)
        for _ in range(10):
            pn = p.copy()
            p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * divergence) / 4
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0
        for new, old, push in ((u, un, p[1:-1, 2:] - p[1:-1, :-2]), (v, vn, p[2:, 1:-1] - p[:-2, 1:-1])):
            centre = old[1:-1, 1:-1]
            carried = un[1:-1, 1:-1] * (centre - old[1:-1, :-2]) + vn[1:-1, 1:-1] * (centre - old[:-2, 1:-1])
            spread = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - 4 * centre
            new[1:-1, 1:-1] = centre - dt / dx * (carried + push / 2) + viscosity * dt / dx**2 * spread
        u[-1, :] = 1


def recursive_blur(alpha, image):
    decay = np.exp(-alpha)
    forward, backward = np.empty_like(image), np.empty_like(image)
    forward[:, 0] = (1 - decay) * image[:, 0]
    for j in range(1, image.shape[1]):
        forward[:, j] = (1 - decay) * image[:, j] + decay * forward[:, j - 1]
    backward[-1] = forward[-1]
    for i in range(len(image) - 2, -1, -1):
        backward[i] = (1 - decay) * forward[i] + decay * backward[i + 1]
    return backward


def great_circle(latitude_1, longitude_1, latitude_2, longitude_2):
    chord = np.sin((latitude_2 - latitude_1) / 2) ** 2
    chord += np.cos(latitude_1) * np.cos(latitude_2) * np.sin((longitude_2 - longitude_1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(chord), np.sqrt(1 - chord))


def clipped_blend(first, second, a, b, c):
    return np.clip(first, 2, 10) * a + second * b + c


def add_diagonal_sum(matrix):
    total = 0.0
    for i in range(len(matrix)):
        total += np.tanh(matrix[i, i])
    return matrix + total


def ring_means(data, radius, rings):
    largest = radius.max()
    means = np.zeros(rings)
    for i in range(rings):
        inside = np.logical_and(largest * i / rings <= radius, radius < largest * (i + 1) / rings)
        means[i] = data[inside].mean()
    return means


def escape_times(real, imaginary, rounds):
    x, y, counts = np.zeros_like(real), np.zeros_like(real), np.zeros(real.shape, np.int64)
    for _ in range(rounds):
        bounded = x * x + y * y < 4
        counts += bounded
        x, y = np.where(bounded, x * x - y * y + real, x), np.where(bounded, 2 * x * y + imaginary, y)
    return counts


def potential_energy(positions, masses):
    x, y, z = positions[:, 0:1], positions[:, 1:2], positions[:, 2:3]
    inverse = np.sqrt((x.T - x) ** 2 + (y.T - y) ** 2 + (z.T - z) ** 2)
    inverse[inverse > 0] = 1.0 / inverse[inverse > 0]
    return np.sum(np.sum(np.triu(-(masses * masses.T) * inverse, 1)))


def window_convolution(images, filters):
    size = len(filters)
    height, width = images.shape[1] - size + 1, images.shape[2] - size + 1
    result = np.empty((len(images), height, width, filters.shape[3]), np.float32)
    for i in range(height):
        for j in range(width):
            window = images[:, i : i + size, j : j + size, :, np.newaxis]
            result[:, i, j, :] = np.sum(window * filters[np.newaxis], axis=(1, 2, 3))
    return result


def standardised_correlation(table):
    columns = table.shape[1]
    deviation = np.std(table, axis=0)
    deviation[deviation <= 0.1] = 1.0
    table -= np.mean(table, axis=0)
    table /= np.sqrt(len(table)) * deviation
    result = np.eye(columns, dtype=table.dtype)
    for i in range(columns - 1):
        result[i + 1 :, i] = result[i, i + 1 :] = table[:, i] @ table[:, i + 1 :]
    return result


def rank_two_update(alpha, matrix, u1, v1, u2, v2, x, y):
    matrix += np.outer(u1, v1) + np.outer(u2, v2)
    x += alpha * y @ matrix
    return alpha * matrix @ x


def normal_product(matrix, x):
    return (matrix @ x) @ matrix


def two_products(alpha, beta, a, b, x):
    return alpha * a @ x + beta * b @ x


def scaled_product(alpha, beta, c, a, b):
    c[:] = alpha * a @ b + beta * c


def transform_last_axis(block, matrix):
    rows, columns, depth = block.shape
    block[:] = np.reshape(np.reshape(block, (rows, columns, 1, depth)) @ matrix, block.shape)


def perceptron(x, w1, b1, w2, b2):
    logits = np.maximum(x @ w1 + b1, 0) @ w2 + b2
    e = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def symmetric_update(alpha, beta, c, a):
    for i in range(len(a)):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


def triangular_product(a, b):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


def forward_substitution(lower, x, b):
    for i in range(len(x)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def levinson(r):
    y = np.empty_like(r)
    reflection, error = -r[0], 1.0
    y[0] = reflection
    for k in range(1, len(r)):
        error *= 1.0 - reflection * reflection
        reflection = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / error
        y[:k] += reflection * np.flip(y[:k])
        y[k] = reflection
    return y
