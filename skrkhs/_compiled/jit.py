"""Specialize a loop template with Numba, and cache it in memory and on disk."""

import dis
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np
lazy import numba

from . import pointers, scalar

type Loop = Callable[..., None]

_loops: dict[Any, Any] = {}
_lock = threading.RLock()
# A child that was forked during a compilation would inherit Numba's lock held.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock.release,
    )


def compile_loop(
    template: Loop,
    dtype: type,
    make_signature: Callable[[Any], tuple[Any, ...]],
    **placeholders: Any,
) -> Loop:
    """Return the compiled ``template``, which releases the GIL.

    Parameters
    ----------
    template : function
        A function of `loops`.
    dtype : numpy.float32 or numpy.float64
        The precision of all constants and float literals in the code that it reaches.
    make_signature : callable
        Returns Numba's argument types, given its scalar type for ``dtype``.
    **placeholders : dict
        Values for the template's global names: numbers, or plain functions.
    """
    return _compile_once(
        _make_loop_decorator, template, dtype, make_signature, placeholders
    )


def compile_function(
    template: Loop,
    dtype: type,
    make_signature: Callable[[Any], tuple[Any, ...]],
    **placeholders: Any,
) -> int:
    """Compile as `compile_loop` does, and return an address for `call_function`."""
    arguments = template, dtype, make_signature, placeholders
    return _compile_once(_make_function_decorator, *arguments).address


def _make_loop_decorator(signature: tuple[Any, ...], **options: Any) -> Any:
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    return numba.njit(signature, **options)


def _make_function_decorator(signature: tuple[Any, ...], **options: Any) -> Any:
    return numba.cfunc(numba.void(*signature), **options)


def _compile_once(
    make_decorator: Callable[..., Any],
    template: Loop,
    dtype: type,
    make_signature: Callable[[Any], tuple[Any, ...]],
    placeholders: dict[str, Any],
) -> Any:
    key = template, dtype, *placeholders.items()
    if (loop := _loops.get(key)) is None:
        with _lock:
            if (loop := _loops.get(key)) is None:
                signature = make_signature(numba.from_dtype(np.dtype(dtype)))
                loop = _loops[key] = _compile_template(
                    make_decorator, template, dtype, signature, placeholders
                )
    return loop


def _compile_template(
    make_decorator: Callable[..., Any],
    template: Any,
    dtype: type,
    signature: tuple[Any, ...],
    placeholders: dict[str, Any],
) -> Loop:
    fingerprint = hashlib.sha256(repr(signature).encode())
    function = _specialize_function(template, dtype, placeholders, fingerprint.update)
    # Numba names its cache files and symbols after the function, and would not notice
    # a change in the functions that it calls.
    function.__qualname__ = f"{template.__name__}_{fingerprint.hexdigest()[:16]}"
    # Only the template's own sums may be reordered, which vectorizes them.
    options: dict[str, Any] = {
        "error_model": "numpy",
        "fastmath": {"contract", "reassoc"},
    }
    try:
        return make_decorator(signature, cache=True, **options)(function)
    except RuntimeError, OSError:  # no cache directory is writable
        return make_decorator(signature, **options)(function)


def _specialize_function(
    function: Any,
    dtype: type,
    placeholders: dict[str, Any],
    record: Callable[[bytes], None],
) -> FunctionType:
    """Return a copy of ``function`` in one precision, with its callees compiled.

    ``record`` receives everything that the resulting machine code depends on.
    """
    code: CodeType = function.__code__
    namespace = function.__globals__ | placeholders
    if dtype is np.float32:
        namespace |= scalar.FLOAT32_CONSTANTS
    constants = tuple(_convert_literal(value, dtype) for value in code.co_consts)
    code = code.replace(co_consts=constants)
    record(_describe_code(code))
    instructions = dis.get_instructions(code)
    for name in sorted({i.argval for i in instructions if i.opname == "LOAD_GLOBAL"}):
        value = namespace.get(name)
        if isinstance(value, FunctionType) and value in pointers.DEFINITIONS:
            namespace[name] = pointers.build_intrinsic(value)
            for definition in pointers.DEFINITIONS[value]:
                record(_describe_code(definition.__code__))
        elif isinstance(value, FunctionType):
            namespace[name], fingerprint = _compile_callee(value, dtype)
            record(fingerprint)
        elif isinstance(value, int | float | tuple | np.number):
            namespace[name] = _convert_literal(value, dtype)
            record(repr(value).encode())
    return FunctionType(code, namespace, function.__name__)


def _describe_code(code: CodeType) -> bytes:
    return code.co_code + repr((code.co_consts, code.co_names)).encode()


@cache
def _compile_callee(function: FunctionType, dtype: type) -> tuple[Any, bytes]:
    """Return the version of ``function`` that all loops inline, and its fingerprint."""
    replacements: dict[Any, Any] = scalar.REPLACEMENTS
    callee, fingerprint = replacements.get(function, function), hashlib.sha256()
    dispatcher = numba.njit(  # type: ignore[call-overload]
        _specialize_function(callee, dtype, {}, fingerprint.update),
        error_model="numpy",
        fastmath={"contract"},
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    return dispatcher, fingerprint.hexdigest().encode()


def _convert_literal(value: Any, dtype: type) -> Any:
    """Return a float as ``dtype``, since a float64 literal would promote float32."""
    if type(value) is tuple:
        return tuple(_convert_literal(entry, dtype) for entry in value)
    return dtype(value) if type(value) is float else value
