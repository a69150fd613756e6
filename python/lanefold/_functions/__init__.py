"""The package's public functions on arrays. Each is traced inside `jit`, and compiled on its own outside it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A NumPy array, a torch tensor, or what stands for one while a function is traced."""
DType: TypeAlias = Any
"""One of the package's dtypes, or NumPy's or PyTorch's name for it."""
Ints: TypeAlias = int | Sequence[int]
