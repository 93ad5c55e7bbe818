"""The emulator's switches and counters. emulator/emulator.h says what each field means."""

import contextlib
import ctypes
import types


def _fields(kind, names):
    return tuple((name, kind) for name in names.split())


class Controls(ctypes.Structure):
    _fields_ = _fields(
        ctypes.c_int,
        "order ptx_version allocations_until_failure launches_until_failure spoils_products "
        "counts_bank_conflicts",
    )


class Counts(ctypes.Structure):
    _fields_ = _fields(
        ctypes.c_int64,
        "launches cub_calls fills waits attribute_queries copies_to_pageable "
        "tensor_core_multiply_adds bank_conflicts "
        "bytes_to_host bytes_to_device bytes_between_devices stock_ops",
    )


@contextlib.contextmanager
def counting(library):
    """Gives an object that then holds the block's counts. `library` is linked to the emulator."""
    totals = Counts.in_dll(ctypes.CDLL(str(library)), "emulator_counts")
    before, counts = Counts.from_buffer_copy(totals), types.SimpleNamespace()
    yield counts
    for name, _ in Counts._fields_:
        setattr(counts, name, getattr(totals, name) - getattr(before, name))
