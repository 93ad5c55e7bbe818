"""Stored ONNX files give their stored outputs, on stock ONNX Runtime and with today's library.

Each is the export of the stored Keras model of its name, and shares its inputs and outputs.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from exported import assert_alike, run_exported
from stored import ONE_LEVEL

FILES = sorted(Path(__file__).parent.glob("stored/*/*.onnx"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_it_gives_its_stored_outputs(file, tmp_path):
    batch, expected = (dict(np.load(file.with_suffix(f".{x}.npz"))) for x in ("inputs", "outputs"))
    found = run_exported(tmp_path, [batch], ["onnx", "onnx_with_library"], file)
    assert_alike(found, [expected], ONE_LEVEL if file.stem == "quantized" else 1e-4)


def test_some_are_stored_and_name_the_version_of_our_domain():
    domains = [{x.domain: x.version for x in onnx.load(file).opset_import} for file in FILES]
    assert len(domains) >= 3 and all(each["tf_sparseconv"] >= 1 for each in domains)
