"""Turns one call of a Python function into a graph, and into the checks under which that graph stays right.

The function never touches an argument or any outside state. It runs as a copy whose names resolve to stand-ins:

| Outside value | Stand-in | Checked on each call |
|---|---|---|
| array | a tracer, which adds to the graph | type, shape, strides and overlap; the address is an input |
| float argument, NumPy scalar | a `Number` | its type; the value is an input |
| any other immutable value | itself | its value |
| object, container, function, class, module | a `Proxy` | whatever was read through it |

Assignments to outside state are held back and repeated after each run, so a trace that is abandoned has changed
nothing.
"""
