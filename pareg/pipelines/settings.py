"""The base of every method's settings. Flags, bundle keys and logged parameters derive from its fields."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from pareg.core.errors import InputError


class Settings(BaseModel):
    """Frozen and validated; an unknown name or a bad value raises `InputError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )

    _parts: dict[str, Any] = PrivateAttr(default_factory=dict)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                known = ", ".join(type(self).model_fields) or "none"
                raise InputError(f"{self.name} has no setting {where!r}; it has {known}") from None
            raise InputError(f"setting {where} of {self.name}: {problem['msg']}, not {problem['input']!r}") from None

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2].replace("_", "-")

    def with_parts(self, **parts: Any) -> Self:
        """A copy that uses these objects, such as a `network` or a `loss`, in place of those its settings make."""
        copy = type(self)(**self.model_dump())
        copy._parts = self._parts | parts
        return copy

    def part(self, name: str, make: Callable[[], Any]) -> Any:
        return self._parts[name] if name in self._parts else make()

    def described(self) -> dict[str, Any]:
        """The name and the settings as plain values."""
        parts = {f"{name}_part": type(part).__name__ for name, part in self._parts.items()}
        return {"method": self.name, **self.model_dump(mode="json"), **parts}
