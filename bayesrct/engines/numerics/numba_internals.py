"""Pass arrays and functions to compiled code by their addresses. The only module that uses numba's
internals.

nutpie gives a density one pointer to its data. A *block* is named arrays in one segment of memory,
which starts with each array's position and shape. It is one argument however many arrays it holds,
which also spares the time that numba spends compiling the handling of arguments.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model
from numba.np.arrayobj import populate_array

# Words in an array's entry: its position, then up to four lengths.
_ENTRY = 5
_WORD = ir.IntType(64)


class BlockType(types.Type):
    """A kind of block: the name and numba type of each of its arrays."""

    def __init__(self, name: str, **arrays: types.Array) -> None:
        self.arrays = arrays
        super().__init__(name)

    def header(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[np.ndarray, int]:
        """The first words of a block whose arrays have these shapes, and its length in words."""
        header = np.zeros((len(self.arrays), _ENTRY), dtype=np.int64)
        position = header.size
        for entry, name in zip(header, self.arrays, strict=True):
            entry[0] = position
            entry[1 : 1 + len(shapes[name])] = shapes[name]
            position += math.prod(shapes[name])
        return header.ravel(), position

    def pack(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """A block with a copy of each array."""
        header, length = self.header({name: np.shape(values) for name, values in arrays.items()})
        words = np.zeros(length, dtype=np.int64)
        words[: len(header)] = header
        for name, view in self.views(words).items():
            view[...] = arrays[name]
        return words

    def views(self, words: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays of a block, sharing its memory."""
        found = {}
        for at, (name, kind) in enumerate(self.arrays.items()):
            position, *shape = words[at * _ENTRY : at * _ENTRY + 1 + kind.ndim].tolist()
            found[name] = words[position:].view(str(kind.dtype))[: math.prod(shape)].reshape(shape)
        return found

    def reader(self) -> Any:
        """A function for compiled code that reads an array of words as this kind of block."""

        @intrinsic
        def read(typing_context: Any, words: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return context.make_array(words)(context, builder, arguments[0]).data

            return self(words), generate

        return read

    def tuple_reader(self, named_tuple: Any) -> Any:
        """A function for compiled code that reads the block at a pointer as this named tuple.

        Its arrays have no owner, so that threads count no references.
        """
        names = named_tuple._fields
        kind = types.NamedTuple([self.arrays[name] for name in names], named_tuple)

        @intrinsic
        def read(typing_context: Any, pointer: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                arrays = [
                    _array_of_block(context, builder, self, arguments[0], one) for one in names
                ]
                return context.make_tuple(builder, kind, arrays)

            return kind(pointer), generate

        return read


@register_model(BlockType)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: BlockType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _BlockAttributes(AttributeTemplate):
    key = BlockType

    def generic_resolve(self, kind: BlockType, name: str) -> Any:  # type: ignore[override]
        return kind.arrays.get(name)


@lower_getattr_generic(BlockType)
def _array_of_block(context: Any, builder: Any, kind: BlockType, address: Any, name: str) -> Any:
    array_type = kind.arrays[name]
    entry = list(kind.arrays).index(name) * _ENTRY
    position, *shape = (
        builder.load(builder.gep(address, [_WORD(entry + at)])) for at in range(1 + array_type.ndim)
    )
    item_size = _WORD(np.dtype(str(array_type.dtype)).itemsize)
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(array_type)(context, builder)
    data = builder.bitcast(builder.gep(address, [position]), array.data.type)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()


def caller(wanted: Any) -> Any:
    """A function for compiled code that calls the function of this signature at an address, with a
    tuple of arguments.

    The caller's machine code then holds none of the callee's, and each is compiled and cached
    alone.
    """

    @intrinsic
    def call(typing_context: Any, address: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = [builder.extract_value(arguments[1], at) for at in range(len(values))]
            function = ir.FunctionType(
                context.get_value_type(wanted.return_type), [value.type for value in given]
            )
            return builder.call(builder.inttoptr(arguments[0], function.as_pointer()), given)

        assert tuple(values) == wanted.args
        return wanted.return_type(address, values), generate

    return call


def address_of(function: Any) -> int:
    """Where `caller` finds a function that numba has compiled for one signature."""
    (compiled,) = function.overloads.values()
    return types.CompileResultWAP(compiled).__wrapper_address__()
