"""What acts on the whole process: the memory pool, and the switches for it and for fusion."""

import json

import pytest
from helpers import WITHOUT_GPUS, run_python

# Reports the ops that a graph really ran, and the allocator that a large result came from.
REPORT = """
    import json, numpy as np, tensorflow as tf, tf_sparseconv as sc
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        features = v1.placeholder(tf.float32, [None, 64])
        x = sc.SparseTensor(features, np.indices((1, 4096)).reshape(2, -1).T)
        y = tf.nn.relu(sc.nn.conv(x, tf.ones([1, 64, 64]), [[0]])).features * 1.5
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
        ran = v1.RunMetadata()
        try:
            result = v1.Session().run(y, {features: np.ones((4096, 64))}, options, ran)
        except tf.errors.InvalidArgumentError as error:
            raise SystemExit(print(json.dumps({"error": error.message})))
    assert (result == 96).all()
    ops = {node.name: node.op for graph in ran.partition_graphs for node in graph.node}
    print(json.dumps({
        ops[node.node_name]: output.tensor_description.allocation_description.allocator_name
        for device in ran.step_stats.dev_stats
        for node in device.node_stats
        for output in node.output
        if "Conv" in ops.get(node.node_name, "")
    }))
"""


def report(**environment):
    return json.loads(run_python(REPORT, **environment, **WITHOUT_GPUS))


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_both_are_on_by_default_with_or_without_onednn(onednn):
    assert report(TF_ENABLE_ONEDNN_OPTS=onednn) == {"_TfscConvChain": "tfsc_pool"}


def test_each_can_be_turned_off():
    ran = report(TFSC_FUSION="0", TFSC_MEMORY_POOL="0", TF_ENABLE_ONEDNN_OPTS="0")
    assert ran == {"TfscConv": "cpu"}


def test_a_value_that_is_no_switch_is_named():
    assert "TFSC_FUSION must be 0 or 1, but is 'off'" in report(TFSC_FUSION="off")["error"]
