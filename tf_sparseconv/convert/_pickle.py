"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` is not used even with a restricted `find_class`: it takes as much memory as a
file's numbers ask for, and hashes whatever the file makes a key.
"""

import os
import pickletools
from typing import IO, Any

_LONGEST_NAME = 1000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
REFERENCE = "persistent id"


class Placeholder(dict[Any, Any]):
    """Stands for a class, a function or an object. It holds the items that a dict would be given.

    Attributes:
        name: Of the class, or of the function that would have made the object.
        arguments: What that would have been called with.
        state: What would then have been set on the object.
    """

    __slots__ = ("arguments", "name", "state")

    def __init__(self, name: str, arguments: tuple[Any, ...] = ()) -> None:
        self.name, self.arguments = name[:_LONGEST_NAME], arguments
        self.state: Any = None

    def __repr__(self) -> str:
        return f"<{self.name}>"


def kind_of(value: Any) -> str:
    return value.name if isinstance(value, Placeholder) else type(value).__name__


def read_pickle(file: IO[bytes]) -> tuple[Any, list[Any]]:
    """The next pickle's value, and the ids by which it refers to data outside itself.

    Values may share parts or hold themselves, so they must never be compared, printed or walked.
    """
    machine = _Machine()
    for code, argument, _ in pickletools.genops(_Bounded(file)):  # type: ignore[arg-type]
        machine.step(code, argument)
    (value,) = machine.stack
    return value, machine.references


class _Bounded:
    """A file's own `read` takes the memory before it finds how much there is to read."""

    def __init__(self, file: IO[bytes]) -> None:
        start = file.tell()
        self._file, self._size, self.readline = file, file.seek(0, os.SEEK_END), file.readline
        file.seek(start)

    def read(self, count: int) -> bytes:
        return self._file.read(min(count, self._size))


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.references: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, code: pickletools.OpcodeInfo, argument: Any) -> None:
        if code.name == "MARK":
            self._marks.append(len(self.stack))
        elif code.name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            place = len(self._memo) if argument is None else argument
            self._memo[place % 2**32] = self.stack[-1]
        elif code.name not in ("PROTO", "FRAME", "STOP"):
            result = self._result(code.name, argument, self._operands(code))
            self.stack += [result] * len(code.stack_after)

    def _operands(self, code: pickletools.OpcodeInfo) -> list[Any]:
        if pickletools.markobject in code.stack_before:
            start = self._marks.pop() - code.stack_before.index(pickletools.markobject)
        else:
            start = len(self.stack) - len(code.stack_before)
        if not 0 <= start <= len(self.stack):
            raise ValueError(f"its step {code.name} lacks its operands")
        operands, self.stack[start:] = self.stack[start:], []
        return operands

    def _result(self, code: str, argument: Any, operands: list[Any]) -> Any:
        if code in _LITERALS or code in _CONSTANTS:
            return _CONSTANTS.get(code, argument)
        match code, operands:
            case "GET" | "BINGET" | "LONG_BINGET", _:
                return self._memo[argument]
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3", _:
                return tuple(operands)
            case "LIST" | "EMPTY_LIST", _:
                return operands
            case "DICT" | "EMPTY_DICT", _:
                return _with_items({}, operands)
            case "SETITEM" | "SETITEMS", [dict() as target, *items]:
                return _with_items(target, items)
            case "APPEND" | "APPENDS", [list() as target, *items]:
                target += items
                return target
            case "APPEND" | "APPENDS" | "ADDITEMS", [Placeholder() as target, *_]:
                return target
            case "BUILD", [Placeholder() as target, state]:
                target.state = state
                return target
            case "GLOBAL" | "INST", _:
                return Placeholder(argument.replace(" ", "."))
            case "STACK_GLOBAL", [str(module), str(name)]:
                return Placeholder(f"{module[:_LONGEST_NAME]}.{name[:_LONGEST_NAME]}")
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX", [Placeholder() as maker, tuple(given), *_]:
                return _made(maker.name, given)
            case "BINPERSID", [identity]:
                self.references.append(identity)
                return Placeholder(REFERENCE, (identity,))
            case "EMPTY_SET" | "FROZENSET" | "OBJ" | "EXT1" | "EXT2" | "EXT4", _:
                return Placeholder("object")
            case "DUP" | "READONLY_BUFFER" | "POP" | "POP_MARK", _:
                return operands[0] if operands else None
        raise ValueError(f"its step {code} is out of place")


def _made(name: str, arguments: tuple[Any, ...]) -> Placeholder:
    made = Placeholder(name, arguments)
    match name, arguments:
        case "collections.OrderedDict", [list(pairs)]:  # as Python 2 wrote it
            _with_items(made, [each for key, value in pairs for each in (key, value)])
            pairs.clear()  # or a short file could have one long list copied again and again
    return made


def _with_items(target: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    """Other keys name no weight, and hashing one could take for ever."""
    for key, value in zip(items[::2], items[1::2], strict=True):
        is_name = isinstance(key, str) and len(key) <= _LONGEST_NAME
        if is_name or (isinstance(key, int) and key.bit_length() < 64):
            target[key] = value
    return target
