"""`functools.cached_property` as it is from Python 3.12 on.

In 3.11 all objects of a class share one lock, so two threads cannot each prepare a scan.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

Value = TypeVar("Value")


class lazy(cached_property[Value]):
    if not TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
