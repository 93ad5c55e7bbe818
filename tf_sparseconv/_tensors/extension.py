"""What our ExtensionTypes share."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

import tensorflow as tf

T = TypeVar("T")

_made: ContextVar[list[Any] | None] = ContextVar("made", default=None)


@contextlib.contextmanager
def recorded() -> Iterator[list[Any]]:
    """Gives a list that grows by each of our tensors that is made meanwhile."""
    instances: list[Any] = []
    token = _made.set(instances)
    try:
        yield instances
    finally:
        _made.reset(token)


def record(instance: Any) -> None:
    if (instances := _made.get()) is not None:
        instances.append(instance)


def assemble(cls: type[T], **fields: Any) -> T:
    """An instance from checked fields. They must come in the order that `__init__` sets them."""
    instance = object.__new__(cls)
    vars(instance).update(fields)
    record(instance)
    return instance


def unknown_handle() -> tf.Tensor:
    """Stands for a native object during Keras's shape inference."""
    return tf.compat.v1.placeholder(tf.variant, [])


class HoldsHandle:
    """For types that hold a native handle, which has no value to compare, print or pickle."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def __copy__(self: T) -> T:
        return self

    def __deepcopy__(self: T, memo: dict[int, Any]) -> T:
        return self

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            f"A {type(self).__qualname__} holds native state and cannot be pickled. Send the "
            "arrays that it is made of, and rebuild it from them."
        )


def refuse_batching(*_: Any) -> NoReturn:
    """For the methods of a `Spec` that TensorFlow calls only to stack values or to slice them."""
    raise TypeError(
        "Sparse and point tensors cannot be stacked or sliced. Batch the arrays first (see "
        "sc.data.collate), and make the tensor from those, with ToSparse or in a later `map`."
    )
