"""The base of every method's settings. Flags, bundle keys and logged parameters derive from its fields."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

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

    def described(self) -> dict[str, Any]:
        """The name and the settings as plain values."""
        return {"method": self.name, **self.model_dump(mode="json")}
