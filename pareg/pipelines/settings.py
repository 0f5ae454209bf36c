"""The base of every method's settings, which build its recipe. Flags and bundle keys derive from its fields."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from pareg.core.errors import InputError
from pareg.pipelines.description import describe
from pareg.pipelines.recipe import Recipe


def default_of(part: Callable[..., Any], argument: str) -> Any:
    """The default of a part's argument, for the setting that stands for it."""
    return inspect.signature(part).parameters[argument].default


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

    places: ClassVar[Mapping[str, str]] = {}
    """The part of the recipe to which each setting goes; by default `solver`, which is the method itself."""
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
        copy = type(self)(**self.model_dump(exclude_unset=True))
        copy._parts = self._parts | parts
        return copy

    def build(self, shape: Sequence[int], seed: int) -> Recipe:
        """The recipe of these settings alone, for images of `shape`."""
        raise NotImplementedError

    def recipe(self, shape: Sequence[int], seed: int = 0) -> Any:
        """The recipe that runs on images of `shape`. A setting that was given and would not take effect is refused."""
        places = {setting: self.places.get(setting, "solver") for setting in type(self).model_fields}
        recipe = replace(self.build(shape, seed), places=places).with_parts(**self._parts)
        for setting in sorted(self.model_fields_set):
            given = describe(getattr(self, setting))
            if given is not None and recipe.settings.get(setting) != given:
                raise InputError(
                    f"the setting {setting}={given} of {self.name} would have no effect: "
                    f"the {places[setting]} in use does not take it from there"
                )
        return recipe
