"""Pointers to data and to functions, through which loops share compiled code.

A loop that calls a function by its address is compiled once for all such functions.
The functions here declare Numba intrinsics, and exist only inside a compiled loop.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

lazy import numba.extending

#: Indexed like a flat array, but without a length, negative indices or a reference.
type Pointer = Any


def get_pointer(array: Any, start: int) -> Pointer:
    """Return a pointer to the flat index ``start`` of a pointer or a contiguous array.

    The array must be an argument of the loop, since a pointer does not keep it alive.
    """
    raise NotImplementedError


def load_tuple(pointer: Pointer, length: int) -> tuple[float, ...]:
    """Return the first ``length`` elements, for a constant ``length``."""
    raise NotImplementedError


def call_function(address: int, arguments: tuple[Any, ...]) -> None:
    """Call a result of `jit.compile_function`, with exactly its argument types."""
    raise NotImplementedError


def _generate_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (data, start), data_type = values, signature.args[0]
    if isinstance(data_type, numba.types.Array):
        data = context.make_array(data_type)(context, builder, data).data
    return builder.gep(data, [start])


def _generate_tuple(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    tuple_type = signature.return_type
    offsets = [context.get_constant(numba.intp, i) for i in range(len(tuple_type))]
    elements = [builder.load(builder.gep(values[0], [offset])) for offset in offsets]
    return context.make_tuple(builder, tuple_type, elements)


def _generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (address, packed), argument_types = values, signature.args[1]
    callee_type = numba.types.ExternalFunctionPointer(numba.void(*argument_types), int)
    callee = builder.inttoptr(address, context.get_function_pointer_type(callee_type))
    arguments = [builder.extract_value(packed, i) for i in range(len(argument_types))]
    return builder.call(callee, arguments)


def _infer_pointer(typing_context: Any, array: Any, start: Any) -> Any:
    return numba.types.CPointer(array.dtype)(array, numba.intp), _generate_pointer


def _infer_tuple(typing_context: Any, pointer: Any, length: Any) -> Any:
    tuple_type = numba.types.Tuple([pointer.dtype] * length.literal_value)
    return tuple_type(pointer, length), _generate_tuple


def _infer_call(typing_context: Any, address: Any, arguments: Any) -> Any:
    return numba.void(address, arguments), _generate_call


#: The functions that infer the signature of each intrinsic, and generate its code.
DEFINITIONS: dict[Any, tuple[Any, Any]] = {
    get_pointer: (_infer_pointer, _generate_pointer),
    load_tuple: (_infer_tuple, _generate_tuple),
    call_function: (_infer_call, _generate_call),
}


@cache
def build_intrinsic(declaration: Callable[..., Any]) -> Any:
    """Return the intrinsic that replaces one of the `DEFINITIONS` in a loop."""
    decorator = numba.extending.intrinsic(prefer_literal=declaration is load_tuple)
    return decorator(DEFINITIONS[declaration][0])
