// A pass that TensorFlow runs on each graph before executing it. It joins
//
//   convolution -> batch normalisation -> addition -> ReLU,
//
// or any part of that chain, wherever nothing else reads the steps in between. The bits stay the
// same. On a GPU it also lets a convolution take the statistics of a normalisation in training,
// which are then summed in another order. Saved graphs never hold the joined ops, so those need no
// gradients and are free to change.
#include <vector>

#include "ops/graph.h"
#include "ops/switches.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"

namespace tfsc::ops {
namespace {

template <class T>
T AttrOf(const tf::Node* node, const char* name) {
  T value{};
  Check(tf::GetNodeAttr(node->attrs(), name, &value));
  return value;
}

bool HasRelu(const tf::Node* node) { return AttrOf<std::string>(node, "activation") == "relu"; }

// For an op that has the inputs, the attrs and the device of `head`, and then more.
tf::NodeBuilder Extending(const tf::Node* head, const std::string& name, const std::string& type) {
  tf::NodeBuilder builder(name, type);
  for (int i = 0; i < head->num_inputs(); ++i) builder.Input(InputOf(head, i));
  for (const auto& [attr, value] : head->attrs()) {
    if (attr[0] != '_') builder.Attr(attr, value);
  }
  return builder.Device(head->requested_device()).AssignedDevice(head->assigned_device_name());
}

// The joined op gives the last node's outputs, and the other nodes' outputs after their first.
void Replace(tf::Graph& graph, const std::vector<tf::Node*>& nodes, tf::Node* joined) {
  for (tf::Node* node : nodes) {
    for (const tf::Edge* edge : node->in_edges()) {
      if (edge->IsControlEdge()) graph.AddControlEdge(edge->src(), joined);
    }
    const std::vector<const tf::Edge*> edges(node->out_edges().begin(), node->out_edges().end());
    for (const tf::Edge* edge : edges) {
      if (edge->IsControlEdge()) {
        graph.AddControlEdge(joined, edge->dst());
      } else if (node == nodes.back() || edge->src_output() > 0) {
        Check(graph.UpdateEdge(joined, edge->src_output(), edge->dst(), edge->dst_input()));
      }
    }
  }
  for (tf::Node* node : nodes) graph.RemoveNode(node);
}

// The normalisation then takes the convolution's statistics, as it would take stored ones.
void MeasureInConvolution(tf::Graph& graph, tf::Node* norm) {
  constexpr int kMean = 2, kVariance = 3;
  tf::Node *const conv = InputOf(norm, 0).node, *measuring;
  const Source mean = InputOf(norm, kMean), variance = InputOf(norm, kVariance);
  if (!AttrOf<bool>(norm, "training") || conv->type_string() != "TfscConv" ||
      conv->assigned_device_name() != norm->assigned_device_name() ||
      !RunsOn(norm, tf::DEVICE_GPU) || WaitsFor(mean.node, conv) || WaitsFor(variance.node, conv)) {
    return;
  }
  Check(Extending(conv, conv->name(), "_TfscConvMoments")
            .Input(mean)
            .Input(variance)
            .Finalize(&graph, &measuring));
  Replace(graph, {conv}, measuring);
  Check(graph.UpdateEdge(measuring, 1, norm, kMean));
  Check(graph.UpdateEdge(measuring, 2, norm, kVariance));
  norm->ClearAttr("training");
  norm->AddAttr("training", false);
}

class Chain {
 public:
  explicit Chain(tf::Node* head)
      : nodes_{head}, is_convolution_(head->type_string() != "TfscBatchNorm") {
    relu_ = !is_convolution_ && HasRelu(head);
    if (const tf::Edge* edge = Next("TfscBatchNorm"); edge && is_convolution_) {
      TakeNormalization(edge);
    }
    for (const char* type : {"TfscAdd", "AddN"}) {
      const tf::Edge* const edge = Next(type);
      if (edge && residual_.empty() && edge->dst()->num_inputs() == 2) {
        residual_ = {InputOf(edge->dst(), 1 - edge->dst_input())};
        nodes_.push_back(edge->dst());
      }
    }
    if (const tf::Edge* edge = Next("Relu")) {
      relu_ = true;
      nodes_.push_back(edge->dst());
    }
  }

  void JoinIn(tf::Graph& graph) const {
    if (nodes_.size() == 1) return;
    tf::Node *const head = nodes_.front(), *const last = nodes_.back(), *joined;
    tf::NodeBuilder builder = Extending(head, last->name(), "_" + head->type_string() + "Chain");
    if (is_convolution_) builder.Input(normalization_).Attr("epsilon", epsilon_);
    Check(builder.Input(residual_).Attr("then_relu", relu_).Finalize(&graph, &joined));
    Replace(graph, nodes_, joined);
  }

 private:
  // The edge to the only reader of the chain's result, if that has this type and can join.
  const tf::Edge* Next(const char* type) const {
    const tf::Node *const head = nodes_.front(), *const last = nodes_.back();
    const tf::Edge* only = nullptr;
    for (const tf::Edge* edge : last->out_edges()) {
      if (edge->src_output() > 0 && last == head) continue;  // the statistics, which stay
      if (only || edge->src_output() != 0) return nullptr;
      only = edge;
    }
    if (relu_ || !only || only->dst()->type_string() != type ||
        only->dst()->assigned_device_name() != head->assigned_device_name()) {
      return nullptr;
    }
    // When a layer is called twice, the second call waits for the statistics of the first.
    for (const tf::Edge* edge : only->dst()->in_edges()) {
      if (edge != only && !is_convolution_ && WaitsFor(edge->src(), head)) return nullptr;
    }
    return only;
  }

  void TakeNormalization(const tf::Edge* edge) {
    tf::Node* const norm = edge->dst();
    if (edge->dst_input() != 0 || AttrOf<bool>(norm, "training")) return;
    for (const tf::Edge* use : norm->out_edges()) {
      if (use->src_output() > 0) return;
    }
    for (int i = 1; i < norm->num_inputs(); ++i) normalization_.push_back(InputOf(norm, i));
    epsilon_ = AttrOf<float>(norm, "epsilon");
    relu_ = HasRelu(norm);
    nodes_.push_back(norm);
  }

  std::vector<tf::Node*> nodes_;
  const bool is_convolution_;
  std::vector<Source> normalization_, residual_;
  float epsilon_ = 0;
  bool relu_;
};

class FusionPass final : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    const auto for_each = [&](const char* type, void (*join)(tf::Graph&, tf::Node*)) {
      for (int id = 0; id < graph.num_node_ids(); ++id) {
        tf::Node* const node = graph.FindNodeId(id);
        if (node && node->type_string() == type && UsesFusion()) join(graph, node);
      }
    };
    return Guard([&] {
      for_each("TfscBatchNorm", MeasureInConvolution);
      for (const char* type : {"TfscConv", "TfscQuantizedConv", "TfscBatchNorm"}) {
        for_each(type, [](tf::Graph& graph, tf::Node* head) { Chain(head).JoinIn(graph); });
      }
    });
  }
};

}  // namespace
}  // namespace tfsc::ops

namespace tensorflow {
// After Grappler, which has by then inlined functions and dropped identities.
REGISTER_OPTIMIZATION(OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 0, tfsc::ops::FusionPass);
}  // namespace tensorflow
