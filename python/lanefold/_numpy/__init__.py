"""NumPy's and SciPy's functions on traced arrays, with those libraries' own parameters.

A keyword that is missing from a signature here ends the trace; none is ever ignored.
"""

from lanefold._numpy import creation, linear_algebra, manipulation, reductions, ufuncs

__all__ = ["creation", "linear_algebra", "manipulation", "reductions", "ufuncs"]
