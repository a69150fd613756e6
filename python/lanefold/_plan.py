"""What `explain` returns."""

from __future__ import annotations

from typing import Any

from lanefold._native import Compiled


class Plan:
    """The kernels that one signature of a function compiles to. `str()` gives each choice and its reason."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled

    @property
    def kernels(self) -> list[dict[str, Any]]:
        """One entry for each kernel, as in `to_json`."""
        import json

        kernels: list[dict[str, Any]] = json.loads(self.to_json())["kernels"]
        return kernels

    def to_json(self) -> str:
        """The plan as JSON text."""
        return self._compiled.to_json()

    def code(self) -> str:
        """The kernels' assembly, or their PTX."""
        return self._compiled.code()

    def __repr__(self) -> str:
        return self._compiled.explain()
