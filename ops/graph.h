// What the passes over TensorFlow's graphs share.
#pragma once

#include <unordered_set>
#include <vector>

#include "ops/status.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/util/device_name_utils.h"

namespace tfsc::ops {

using Source = tf::NodeBuilder::NodeOut;

inline Source InputOf(const tf::Node* node, int index) {
  const tf::Edge* edge;
  Check(node->input_edge(index, &edge));
  return {edge->src(), edge->src_output()};
}

inline bool RunsOn(const tf::Node* node, const char* device_type) {
  tf::DeviceNameUtils::ParsedName device;
  return tf::DeviceNameUtils::ParseFullName(node->assigned_device_name(), &device) &&
         device.type == device_type;
}

// Whether `node` waits for anything that `source` gives, in the same turn of a loop.
inline bool WaitsFor(const tf::Node* node, const tf::Node* source) {
  std::vector<const tf::Node*> open{node};
  std::unordered_set<const tf::Node*> seen;
  while (!open.empty()) {
    const tf::Node* const next = open.back();
    open.pop_back();
    if (next == source) return true;
    if (next->IsNextIteration() || !seen.insert(next).second) continue;
    for (const tf::Node* input : next->in_nodes()) open.push_back(input);
  }
  return false;
}

}  // namespace tfsc::ops
