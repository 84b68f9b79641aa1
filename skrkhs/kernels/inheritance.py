"""Invalidation of inherited attributes when a subclass changes a kernel's formula."""

from collections.abc import Collection, Mapping
from inspect import isabstract
from typing import Any


def reset_stale_attributes(
    cls: type, root: type, formula_methods: Collection[str], defaults: Mapping[str, Any]
) -> None:
    """Replace the attributes that ``cls`` inherits from a class with another formula.

    An attribute is stale if method resolution finds it in an instantiable parent,
    or in a base of that parent, and resolves one of ``formula_methods`` differently
    for that parent and for ``cls``. Mixins count as any other class, at any depth.

    Parameters
    ----------
    cls : type
        The new subclass, which is modified in place.
    root : type
        The base class whose subclasses have a formula.
    formula_methods : collection of str
        The names of the methods that define the formula.
    defaults : mapping of str to object
        For each attribute that depends on the formula, a value that is valid for
        any formula.
    """
    stale_classes: set[type] = set()
    for parent in cls.__mro__[1:]:
        if not issubclass(parent, root) or isabstract(parent):
            continue
        if any(
            getattr(cls, name, None) is not getattr(parent, name, None)
            for name in formula_methods
            if hasattr(parent, name)
        ):
            stale_classes.update(parent.__mro__)
    for name, default in defaults.items():
        if _find_defining_class(cls, name) in stale_classes:
            setattr(cls, name, default)


def _find_defining_class(cls: type, name: str) -> type | None:
    """Return the first class in the method resolution order that defines ``name``."""
    return next((base for base in cls.__mro__ if name in base.__dict__), None)
