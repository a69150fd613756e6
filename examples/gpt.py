"""A GPT with its weights in a dict: a whole forward pass, and decoding with a key-value cache on `self`."""

import numpy as np

import lanefold as lf

HEADS = 4


def layer_norm(x, gain, bias):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def heads(x):
    return x.reshape(len(x), HEADS, -1).swapaxes(0, 1)


def block(x, weights, remember):
    """`remember` gives the keys and values of every position so far, from those of the new ones."""
    queries, keys, values = np.split(layer_norm(x, **weights["norm_1"]) @ weights["attend"], 3, axis=-1)
    keys, values = remember(keys, values)
    scores = heads(queries) @ heads(keys).mT / (x.shape[1] / HEADS) ** 0.5
    is_visible = np.tri(len(x), len(keys), len(keys) - len(x), dtype=bool)
    x = x + np.hstack(softmax(np.where(is_visible, scores, -np.inf)) @ heads(values)) @ weights["project"]
    return x + gelu(layer_norm(x, **weights["norm_2"]) @ weights["widen"]) @ weights["narrow"]


@lf.jit(strict=True)
def forward(tokens, weights):
    x = weights["tokens"][tokens] + weights["positions"][: len(tokens)]
    for layer in weights["blocks"]:
        x = block(x, layer, lambda keys, values: (keys, values))
    return layer_norm(x, **weights["norm"]) @ weights["tokens"].T


class Decoder:
    def __init__(self, weights):
        self.weights = weights
        self.cache = np.zeros((len(weights["blocks"]), 2, *weights["positions"].shape), np.float32)
        self.length = 0

    def remember(self, layer, keys, values):
        end = self.length + len(keys)
        self.cache[layer, :, self.length : end] = keys, values
        return self.cache[layer, :, :end]

    @lf.jit(strict=True)
    def feed(self, tokens):
        """Takes more tokens, and returns the logits of the next one. Each new length is a new trace."""
        x = self.weights["tokens"][tokens] + self.weights["positions"][self.length : self.length + len(tokens)]
        for number, layer in enumerate(self.weights["blocks"]):
            x = block(x, layer, lambda keys, values, number=number: self.remember(number, keys, values))
        self.length += len(tokens)
        return layer_norm(x[-1], **self.weights["norm"]) @ self.weights["tokens"].T


def random_weights(rng, width=64, depth=2, vocabulary=500, context=128):
    draw = lambda *shape: rng.standard_normal(shape, dtype=np.float32) / shape[0] ** 0.5
    norm = lambda: {"gain": 1 + draw(width), "bias": draw(width)}
    matrices = {"attend": (1, 3), "project": (1, 1), "widen": (1, 4), "narrow": (4, 1)}
    layer = lambda: {name: draw(rows * width, columns * width) for name, (rows, columns) in matrices.items()}
    blocks = [layer() | {"norm_1": norm(), "norm_2": norm()} for _ in range(depth)]
    return {"tokens": draw(vocabulary, width), "positions": draw(context, width), "blocks": blocks, "norm": norm()}


if __name__ == "__main__":
    weights, tokens = random_weights(np.random.default_rng(0)), [5, 17, 3]
    decoder = Decoder(weights)
    for _ in range(5):
        tokens.append(int(decoder.feed(np.array(tokens[decoder.length :])).argmax()))
    print("with the cache:", tokens[3:])
    print("in one pass:   ", forward(np.array(tokens), weights).argmax(axis=1)[2:-1].tolist())
