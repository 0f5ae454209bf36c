"""The one description of how an estimate is made: it runs, and it is logged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from pareg.core.errors import InputError
from pareg.pipelines.description import describe


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """A subclass has one field for each part, such as the preparation, the start, the network or the loss.

    A method's settings build one, and so can a YAML or a program. Running it changes none of its parts.
    """

    name: str
    places: Mapping[str, str] = field(default_factory=dict)
    """For each setting of the method, the part that holds it in an attribute of the same name."""

    @property
    def parts(self) -> dict[str, Any]:
        labels = {label.name for label in fields(Recipe)}
        return {part.name: getattr(self, part.name) for part in fields(self) if part.name not in labels}

    @property
    def settings(self) -> dict[str, Any]:
        """The method's settings, as the parts hold them. One whose part is of another kind now has no value."""
        held = {setting: getattr(self, part) for setting, part in self.places.items()}
        return {setting: describe(getattr(part, setting)) for setting, part in held.items() if hasattr(part, setting)}

    def with_parts(self, **parts: Any) -> Self:
        """A copy with these objects in place of its own."""
        if unknown := [name for name in parts if name not in self.parts]:
            raise InputError(f"{self.name} has no part {unknown[0]!r}; it has {', '.join(self.parts)}")
        return replace(self, **parts)

    def recipe(self, shape: Sequence[int], seed: int = 0) -> Self:
        """Itself: a finished recipe goes wherever a method's settings do."""
        return self

    def described(self) -> dict[str, Any]:
        """Every part as plain values."""
        return describe(self.parts)
