"""Named fields in memory, for Python and for compiled code. Importing this module imports Numba.

Every field takes one word of eight bytes. Numba's own records cannot hold pointers, and its arrays
take several times as long to compile as pointers do.
"""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

WORD = 8
# A class that describes a struct annotates its fields with these, or with int or float.
type Floats = Any
type Integers = Any
type Complexes = Any
_KINDS = {
    int: types.int64,
    float: types.float64,
    Floats: types.CPointer(types.float64),
    Integers: types.CPointer(types.int64),
    Complexes: types.CPointer(types.complex128),
}


class _StructType(types.Type):
    """The address of a struct."""

    def __init__(self, name: str, fields: dict[str, types.Type]):
        self.fields = fields
        super().__init__(name)


@register_model(_StructType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType):
        super().__init__(manager, kind, ir.IntType(64))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        return kind.fields.get(name)


def _pointer(context: Any, builder: Any, kind: _StructType, address: Any, name: str) -> Any:
    moved = builder.add(address, address.type(WORD * list(kind.fields).index(name)))
    return builder.inttoptr(moved, context.get_value_type(kind.fields[name]).as_pointer())


@lower_getattr_generic(_StructType)
def _read(context: Any, builder: Any, kind: _StructType, address: Any, name: str) -> Any:
    return builder.load(_pointer(context, builder, kind, address, name))


@lower_setattr_generic(_StructType)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, kind.fields[name])
    builder.store(value, _pointer(context, builder, kind, args[0], name))


class Struct:
    """The layout that a class's annotations describe.

    Attributes
    ----------
    words
        Each field's position.
    at
        For compiled code: the struct at an address.
    view
        The same for Python, where a pointer is an integer.
    """

    def __init__(self, described: type):
        fields = {name: _KINDS[kind] for name, kind in described.__annotations__.items()}
        self.words = {name: k for k, name in enumerate(fields)}
        kind = _StructType(f"{described.__module__}.{described.__name__}", fields)
        self.at = intrinsic(lambda typing, address: (kind(types.int64), lambda *call: call[-1][0]))
        members = [
            (name, ctypes.c_double if own == types.float64 else ctypes.c_int64)
            for name, own in fields.items()
        ]
        mirror: Any = type(described.__name__, (ctypes.Structure,), {"_fields_": members})
        self.view = mirror.from_address
