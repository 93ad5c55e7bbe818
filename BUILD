# The CPU kernels, for Bazel. docs/deployment.md says how to use each target.
package(default_visibility = ["//visibility:public"])

# What needs no TensorFlow.
cc_library(
    name = "core",
    srcs = glob(["cc/core/*.cc", "cc/cpu/**/*.cc", "cc/operations/*.cc"]),
    hdrs = glob(["cc/*.h", "cc/core/**/*.h", "cc/cpu/**/*.h", "cc/operations/*.h"]),
    textual_hdrs = glob(["cc/cpu/**/*.inc"]),
    copts = ["-std=c++17", "-O3", "-ffp-contract=fast"],
    linkopts = ["-pthread"],
)

# To link into a server. Nothing refers to the ops: they register themselves.
cc_library(
    name = "ops",
    srcs = glob(["ops/*.cc", "ops/*.h"]),
    copts = ["-std=c++17"],
    deps = [
        ":core",
        "@org_tensorflow//tensorflow/core:core_cpu",
        "@org_tensorflow//tensorflow/core:framework",
    ],
    alwayslink = True,
)

# For tf.load_op_library.
cc_binary(
    name = "libtfsc_ops.so",
    deps = [":ops"],
    linkshared = True,
)
