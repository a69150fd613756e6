"""The table that maps ATen's operations onto the graph. Importing a module here enters its rows."""

from lanefold._dynamo.lowerings import attention, creation, indexing, layers, pointwise, products, reductions, shapes  # noqa: F401
from lanefold._dynamo.lowerings.table import TABLE, Lowering, Result, Role

__all__ = ["TABLE", "Lowering", "Result", "Role"]
