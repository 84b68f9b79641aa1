"""The base class of the inputs that a kernel has preprocessed."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .._runtime import backend
from .._runtime.devices import Device
from .._typing import Array


class PreparedInputs:
    """The result of `Kernel.prepare_inputs`, which is indexed by sample.

    A subclass is a dataclass with slots. Each field has one entry per sample, unless
    it is None or listed in ``shared_fields``. The first field determines the length.
    """

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]
    #: The fields that apply to all samples, and that indexing leaves unchanged.
    shared_fields: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        first = getattr(self, self.__match_args__[0])
        return len(first) if isinstance(first, PreparedInputs) else first.shape[0]

    @property
    def device(self) -> Device | None:
        """The device of the first field, or None for the host."""
        first = getattr(self, self.__match_args__[0])
        if isinstance(first, PreparedInputs):
            return first.device
        return backend.get_device(first)

    def __getitem__(self, index: slice | Array) -> Self:
        if isinstance(index, slice) and index == slice(0, len(self)):
            return self  # slicing a sparse array would copy it
        values = []
        for name in self.__match_args__:
            value = getattr(self, name)
            if value is None or name in self.shared_fields:
                values.append(value)
            else:
                values.append(backend.take(value, index))
        return type(self)(*values)


@dataclass(slots=True, eq=False)
class ArrayInputs(PreparedInputs):
    """Prepared inputs that consist of one dense or sparse array."""

    values: Any


class Points:
    """The cached inputs in a format 2 pickle of an `RKHSFunction`.

    The class exists so that those pickles load. Their migration discards it.
    """

    __slots__ = ("parts", "shared")
