"""What compiled code needs in order to work with raw addresses."""

from typing import Any

from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic

PROGRAM_ARGUMENTS = (types.int64,) * 4
"""The number of points, and the addresses of the points, the layout and the results."""


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), build


@intrinsic
def fails(_: Any, program: Any, count: Any, points: Any, layout: Any, results: Any) -> Any:
    """Call the program at an address, and tell whether it raised an exception."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, PROGRAM_ARGUMENTS).as_pointer()
        callee = builder.inttoptr(arguments[0], kind)
        called = convention.call_function(
            builder, callee, types.none, PROGRAM_ARGUMENTS, arguments[1:]
        )
        return called[0].is_error

    return types.boolean(types.int64, *PROGRAM_ARGUMENTS), build
