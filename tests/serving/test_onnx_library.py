"""The custom-op library for ONNX Runtime, by itself. test_portable.py checks its results."""

import contextlib
import ctypes
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from exported import shaken
from helpers import ROOT, child_environment, random_voxels, too_large_to_emulate
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from onnx_cpp import compile_cpp, needs_onnx_cpp

import tf_sparseconv as sc

pytestmark = too_large_to_emulate
L, M = sc.layers, sc.models


def session_of(model, threads=1, options=None):
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.register_custom_ops_library(str(sc.serving.onnx_library()))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("onnx") / "model.onnx"
    inputs = sc.Input(4)
    x = M.ResidualBlock(16)(M.ConvBlock(16)(L.ToSparse()(inputs)))
    x = M.TransformerBlock(2, 16)(L.MaxPooling3D()(x))
    x = L.BatchNormalization("relu")(L.UpSampling3D()(L.AveragePooling3D()(x)))
    model = sc.Model(inputs, L.Broadcast()([x, L.GlobalSumPooling()(x)]))
    sc.serving.export_onnx(shaken(model, rng, zoo.voxel_batch(rng)), path)
    return onnx.load(path)


def check_shared(exported, shared, rng):
    batches = [zoo.voxel_batch(rng, count=int(count)) for count in rng.integers(5, 150, 8)]
    alone = session_of(exported)
    expected = [alone.run(None, batch)[0] for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: shared.run(None, batch)[0], batches * 10))
    for actual, wanted in zip(found, expected * 10, strict=True):
        assert_array_equal(actual, wanted)


def test_threads_that_share_a_session_get_the_same_bits(exported, rng):
    check_shared(exported, session_of(exported, threads=3), rng)


def test_a_session_on_two_streams(exported, rng, tmp_path):
    """One stream makes the maps and the other reads them, each on whichever thread is free."""
    options, plan = onnxruntime.SessionOptions(), tmp_path / "streams.json"
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = 3
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.add_session_config_entry("session.node_partition_config_file", str(plan))
    session_of(exported, options=options)  # which writes the plan for one stream
    written = json.loads(plan.read_text())
    (nodes,) = written["streams"]
    streams = [[x for x in nodes if ("Map [" in x) == makes] for makes in (True, False)]
    assert min(map(len, streams)) > 3
    plan.write_text(json.dumps(written | {"streams": streams, "devices": written["devices"] * 2}))
    check_shared(exported, onnxruntime.InferenceSession(exported.SerializeToString(), options), rng)


def heap_in_use():
    """The bytes that malloc has handed out."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    fields = [(f"field{i}", ctypes.c_size_t) for i in range(10)]
    mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})
    found = mallinfo()
    return found.field4 + found.field7  # hblkhd and uordblks


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it needs glibc 2.33")
def test_nothing_is_kept_for_each_thread(exported, rng):
    voxels = random_voxels(rng, 4000, side=16)
    batch = {"coordinates": voxels, "features": np.ones((len(voxels), 4), np.float32)}
    session, used = session_of(exported), []
    with contextlib.ExitStack() as stack:  # no thread ends, so none can take another's identity
        for _ in range(32):
            stack.enter_context(ThreadPoolExecutor(1)).submit(session.run, None, batch).result()
            used.append(heap_in_use())
    one_map = len(voxels) * 27 * 4 / 3  # about a third of the cells are full
    assert (used[-1] - used[7]) / 24 < one_map / 2


def one_node_models(model, batch):
    """Each of our nodes with the inputs that it gets. Its map is made again from those."""
    ours = [node for node in model.graph.node if node.domain == "tf_sparseconv"]
    values = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer} | batch
    wanted = sorted({name for node in ours for name in [*node.input, *node.output]} - {*values})
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    known = {each.name for each in opened.graph.output}
    opened.graph.output.extend(onnx.ValueInfoProto(name=x) for x in wanted if x not in known)
    whole = session_of(opened)
    values |= dict(zip(wanted, whole.run(wanted, batch), strict=True))

    def typed(name, like):
        kind = onnx.helper.np_dtype_to_tensor_dtype(values[like].dtype)
        return onnx.helper.make_tensor_value_info(name, kind, None)

    for node in {node.op_type: node for node in ours}.values():
        names = [f"input{i}" for i in range(len(node.input))]
        alone = onnx.helper.make_node(node.op_type, names, node.output, domain=node.domain)
        ends = map(typed, names, node.input), map(typed, node.output, node.output)
        graph = onnx.helper.make_graph([alone], "alone", *map(list, ends))
        versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
        feeds = {name: values[source] for name, source in zip(names, node.input, strict=True)}
        yield session_of(onnx.helper.make_model(graph, **versions)), feeds


def spoilt(array):
    yield from (array[np.newaxis], array.ravel()[:0], np.tile(array, 2), -1 - array)
    yield from (array[1:], array[..., 1:]) if array.ndim else ()
    yield from (array + 2**31, array * 2**40) if array.dtype == np.int64 else ()


def test_spoilt_inputs_of_each_op_are_refused_or_harmless(exported, rng):
    """A crash would end the test."""
    refusal, tried = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, 0
    for session, feeds in one_node_models(exported, zoo.voxel_batch(rng)):
        expected, passed = session.run(None, feeds), 0
        cases = [feeds | {name: np.array(x)} for name in feeds for x in spoilt(feeds[name])]
        for case in cases:
            with contextlib.suppress(refusal):
                session.run(None, case)
                passed += 1
        assert passed < len(cases)
        assert session.run(None, feeds)[0].shape == expected[0].shape
        tried += 1
    assert tried >= 12


def test_it_is_found_and_loaded_without_tensorflow_or_python():
    script = (
        "import sys, _tf_sparseconv_command as command; command.print_onnx_library();"
        "assert not {'tensorflow', 'tf_sparseconv'} & set(sys.modules)"
    )
    path = subprocess.check_output([sys.executable, "-c", script], env=child_environment())
    assert path.decode().strip() == str(sc.serving.onnx_library())
    needed = subprocess.check_output(["ldd", "-r", path.strip()], text=True)
    assert not any(word in needed for word in ("tensorflow", "libpython", "undefined symbol"))


def test_its_own_build_needs_only_a_compiler(tmp_path):
    """That build has the very target of the full one, so it is configured but not compiled."""
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
    subprocess.run([cmake, "-S", ROOT, "-B", tmp_path, "-DTFSC_ONNX_ONLY=ON"], check=True)
    targets = subprocess.check_output([cmake, "--build", tmp_path, "--target", "help"], text=True)
    assert "tfsc_onnx" in targets and "_native" not in targets
    assert not re.search("Python_|pybind11_|CMAKE_CUDA", (tmp_path / "CMakeCache.txt").read_text())


@needs_onnx_cpp
def test_our_declarations_agree_with_the_runtimes_header():
    compile_cpp("-fsyntax-only", ROOT / "tests/serving/ort_api_check.cc")
