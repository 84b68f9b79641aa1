"""Sort keys for samples that are arbitrary Python objects."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np

from .._typing import Array

#: The encoded content of an object, and the identities of its opaque parts.
type Key = tuple[bytes, bytes]


def compute_object_keys(X: Array) -> Array:
    """Return one byte string per sample; equal strings imply equal samples.

    Keys sort by content, so their order does not depend on the sample order. An
    opaque part that exposes no content, such as a lambda or a lock, equals only
    itself, and breaks ties by its first occurrence in ``X``.
    """
    encoder = _KeyEncoder()
    keys = np.empty(len(X), dtype=object)
    for index, sample in enumerate(X.reshape(len(X), -1).tolist()):
        contents, identities = zip(*map(encoder.encode_object, sample), strict=True)
        keys[index] = b"".join(contents + identities)
    return keys


class _KeyEncoder:
    """Encodes objects recursively, visiting each container once."""

    def __init__(self) -> None:
        # Each entry holds its object, which prevents the reuse of its id.
        self._visited: dict[int, tuple[object, Key]] = {}

    def encode_object(self, value: Any) -> Key:
        """Return the key of ``value``, ignoring the order of dicts and sets."""
        if type(value) is float:
            # Normalizes the sign of 0 and the bits of NaN.
            return pickle.dumps(value + 0.0 if value == value else np.nan), b""
        if type(value) in (str, int):
            return pickle.dumps(value), b""
        if id(value) not in self._visited:
            # The identity key terminates reference cycles, and is kept on failure.
            serial_number = len(self._visited).to_bytes(8)
            self._visited[id(value)] = value, (pickle.dumps(...), serial_number)
            with suppress(Exception):  # a user's __reduce__ can raise any type
                self._visited[id(value)] = value, self._encode_content(value)
        return self._visited[id(value)][1]

    def _encode_content(self, value: Any) -> Key:
        value_type = type(value)
        if value_type in (dict, defaultdict, Counter):
            keys = sorted(map(self.encode_object, value.items()))
        elif value_type in (set, frozenset):
            keys = sorted(map(self.encode_object, value))
        elif value_type in (list, tuple):
            keys = list(map(self.encode_object, value))
        else:
            with suppress(Exception):
                return pickle.dumps(value), b""
            keys = list(map(self.encode_object, _decompose_object(value)))
            value_type = object
        return _hash_keys(value_type.__name__, keys)


def _decompose_object(value: Any) -> list[Any]:
    """Return the constructor, arguments and state that would copy ``value``."""
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        raise TypeError(f"The global name {reduced!r} does not identify an object.")
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _hash_keys(type_name: str, keys: Iterable[Key]) -> Key:
    content_hash, identity_hash = blake2b(type_name.encode()), blake2b()
    for content, identity in keys:
        content_hash.update(content)
        identity_hash.update(identity)
    return content_hash.digest(), identity_hash.digest()
