"""The stored format: fitted state as plain data, under public class names."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar

from ._runtime import backend
from ._runtime.devices import Device, get_array_device, is_device_array

#: Raise this whenever a `Record` changes its fields, and add a migration.
FORMAT_VERSION = 3

#: A dict of arrays, numbers, strings, kernels, and further such dicts or lists.
type State = dict[str, Any]
#: A pure function from the state of one format version to that of the next.
type Migration = Callable[[State], State]

_RECORD_TYPES: dict[str, type[Record]] = {}


def set_module[Class: type](module_name: str) -> Callable[[Class], Class]:
    """Return a class decorator that makes pickles name a public package."""

    def decorator(cls: Class) -> Class:
        cls.__module__ = module_name
        return cls

    return decorator


class Record:
    """Base class of the frozen dataclasses that make up a fitted model.

    A subclass passes a unique ``kind`` in its class statement. Pickles hold that
    tag and the fields, so the class itself can be moved or renamed.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    #: The array fields that live on the model's device. Others are NumPy arrays.
    device_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, kind: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if kind is not None:
            cls.kind = kind
            _RECORD_TYPES[kind] = cls

    def to_state(self) -> State:
        """Return the ``kind`` tag and the constructor's fields as plain data."""
        state: State = {"kind": self.kind}
        for field in fields(self):
            if field.init:
                state[field.name] = _encode_value(getattr(self, field.name))
        return state


def restore_record(state: State, device: Device | None = None) -> Any:
    """Invert `Record.to_state`, and move the device fields to ``device``."""
    record_type = _RECORD_TYPES[state["kind"]]
    arguments = {}
    for name, value in state.items():
        if name in record_type.device_fields:
            arguments[name] = backend.move_like(value, device)
        elif name != "kind":
            arguments[name] = _decode_value(value, device)
    return record_type(**arguments)


def find_state_device(state: Any) -> Device | None:
    """Return the device of the first non-NumPy array in ``state``, if any."""
    if is_device_array(state):
        return get_array_device(state)
    for value in state.values() if isinstance(state, dict) else ():
        if (device := find_state_device(value)) is not None:
            return device
    return None


def migrate_state(
    state: State, version: int, migrations: Mapping[int, Migration]
) -> State:
    """Bring ``state`` from format ``version`` to `FORMAT_VERSION`.

    ``migrations[v]`` converts format v to v + 1. A missing entry means that the two
    formats are the same for this class.
    """
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This object was stored in format {version} by a later skrkhs, and this "
            f"release reads formats up to {FORMAT_VERSION}. Upgrade to open it."
        )
    for source_version in range(version, FORMAT_VERSION):
        if source_version in migrations:
            state = migrations[source_version](state)
    return state


def _encode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_encode_value(element) for element in value]
    return value.to_state() if isinstance(value, Record) else value


def _decode_value(value: Any, device: Device | None) -> Any:
    if isinstance(value, list):
        return [_decode_value(element, device) for element in value]
    if isinstance(value, dict) and "kind" in value:
        return restore_record(value, device)
    return backend.to_numpy(value)
