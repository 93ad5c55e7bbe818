"""The op library picks one instruction set for the whole process, so each gets a process."""

import pytest
from helpers import ROOT, WITHOUT_GPUS, run_python

from tf_sparseconv import _native

OF_THE_VECTOR_CODE = [
    "nn/test_attention.py",
    "nn/test_convolution.py",
    "nn/test_corners.py",
    "nn/test_reductions.py",
    "ops/test_continuous.py",
    "ops/test_neighbor_lists.py",
    "ops/test_search.py",
    "primitives/test_fusion.py",
    "primitives/test_rowwise.py",
    "tensors/test_tensor.py",
]
CHOSEN = " or ".join(
    [
        "float_types",
        "half_conversions",
        "equals_dense",
        "random_geometry",
        "whole_chain",
        "integer_sums",
    ]
)


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_every_instruction_set(instruction_set):
    code = """
        import sys, pytest
        from tf_sparseconv import _native
        assert _native.instruction_set() == sys.argv[1]
        sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", "-k", *sys.argv[2:]]))
    """
    files = ["layers/test_int8.py"]
    adds_only_integers = instruction_set.endswith(("vnni", "dot"))
    if not adds_only_integers or instruction_set == _native.instruction_set():
        files += ["nn/threads_and_widths.py"]
    if not adds_only_integers and instruction_set != _native.instruction_set():
        files += OF_THE_VECTOR_CODE
    run_python(
        code,
        instruction_set,
        f"threads_and_widths or {CHOSEN}",
        *(ROOT / "tests" / file for file in files),
        TFSC_INSTRUCTION_SET=instruction_set,
        TF_OVERRIDE_GLOBAL_THREADPOOL="true",
        TF_NUM_INTRAOP_THREADS="0",
        **WITHOUT_GPUS,
    )


def test_an_unknown_instruction_set_is_refused():
    code = f"""
        import importlib.util, pytest
        spec = importlib.util.spec_from_file_location("_native", {_native.__file__!r})
        spec.loader.exec_module(native := importlib.util.module_from_spec(spec))
        with pytest.raises(ValueError, match="this processor has {_native.instruction_sets()[0]}"):
            native.quantize([[0.0]], [1])
    """
    run_python(code, TFSC_INSTRUCTION_SET="mmx")
