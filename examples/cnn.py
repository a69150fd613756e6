"""A small convolutional network made of slices, on images whose channels come last."""

import numpy as np

import lanefold as lf


def convolve(images, filters):
    size = len(filters)
    count, height, width, _ = images.shape
    height, width = height - size + 1, width - size + 1
    result = np.zeros((count, height, width, filters.shape[-1]), images.dtype)
    for row in range(size):
        for column in range(size):
            result += images[:, row : row + height, column : column + width] @ filters[row, column]
    return result


def max_pool(images):
    count, height, width, channels = images.shape
    even = images[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


@lf.jit(strict=True)
def classify(images, layers, dense):
    for filters, bias in layers:
        images = max_pool(np.maximum(convolve(images, filters) + bias, 0))
    return images.reshape(len(images), -1) @ dense


def random_network(rng):
    """The layers and the last matrix for images of 28 by 28 with one channel."""
    draw = lambda *shape: rng.standard_normal(shape, dtype=np.float32) / 4
    return [(draw(3, 3, 1, 8), draw(8)), (draw(3, 3, 8, 16), draw(16))], draw(5 * 5 * 16, 10)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print(classify(rng.random((8, 28, 28, 1), dtype=np.float32), *random_network(rng)).argmax(axis=1))
