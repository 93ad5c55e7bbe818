// A pass that follows fusion.cc, and lowers the memory of training on the CPU. The bits stay the
// same.
//
// A normalisation's gradient needs its input, so the graph keeps that. The output, which the next
// layer's gradient needs, is one cheap step away. So the backward pass gets a copy of that step,
// which waits until it is needed, and the output is freed as soon as the forward pass has read it.
#include <algorithm>
#include <unordered_map>
#include <vector>

#include "ops/graph.h"
#include "ops/switches.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/algorithm.h"

namespace tfsc::ops {
namespace {

bool Is(const tf::Node* node, const char* type) { return node->type_string() == type; }

bool IsNormalization(const tf::Node* node) {
  return Is(node, "TfscBatchNorm") || Is(node, "_TfscBatchNormChain");
}

std::vector<const tf::Edge*> ReadersOf(const Source& tensor) {
  std::vector<const tf::Edge*> edges;
  for (const tf::Edge* edge : tensor.node->out_edges()) {
    if (edge->src_output() == tensor.index) edges.push_back(edge);
  }
  return edges;
}

class Recomputation {
 public:
  explicit Recomputation(tf::Graph& graph) : graph_(graph) {}

  void Run() {
    std::vector<tf::Node*> order, repeatable;
    tf::GetReversePostOrder(graph_, &order, {},
                            [](const tf::Edge& edge) { return !edge.src()->IsNextIteration(); });
    for (tf::Node* node : order) Place(node);
    for (tf::Node* node : order) {
      if (!CanRepeat(node)) continue;
      places_[node].can_repeat = true;
      repeatable.push_back(node);
    }
    // From the last, since a copy is itself a late reader of the steps before it.
    std::for_each(repeatable.rbegin(), repeatable.rend(), [&](tf::Node* node) { Repeat(node); });
  }

 private:
  struct NodePlace {
    int depth = 0;                // a node waits only for shallower ones, or for a copy
    int gradient_depth = 0;       // of the deepest normalisation's gradient that it waits for
    tf::Node* trigger = nullptr;  // the deepest node that it waits for
    bool can_repeat = false;
  };

  void Place(const tf::Node* node) {
    NodePlace place;
    for (tf::Node* input : node->in_nodes()) {
      if (input->IsNextIteration()) continue;
      const NodePlace& before = places_[input];
      if (before.depth >= place.depth) {
        place.depth = before.depth + 1;
        place.trigger = input;
      }
      const int gradient = Is(input, "TfscBatchNormGrad") ? before.depth : before.gradient_depth;
      place.gradient_depth = std::max(place.gradient_depth, gradient);
    }
    places_[node] = place;
  }

  // Whether the reader belongs to the backward pass. Those at its very start do not count: they
  // would need the copy at once.
  bool IsLate(const tf::Edge* edge) {
    return !edge->dst()->IsControlFlow() &&
           places_[edge->dst()].gradient_depth > places_[edge->src()].depth;
  }

  // Whether the backward pass can have this tensor without keeping anything more.
  bool IsAtHand(const Source& tensor) {
    const auto readers = ReadersOf(tensor);
    return tensor.node->IsArg() || (tensor.index == 0 && places_[tensor.node].can_repeat) ||
           std::any_of(readers.begin(), readers.end(), [&](const tf::Edge* edge) {
             return IsLate(edge) || Is(edge->dst(), "TfscBatchNormGrad");
           });
  }

  bool CanRepeat(tf::Node* node) {
    constexpr int kResidual = 5;
    const bool joins = Is(node, "ConcatV2");
    if (!(joins || IsNormalization(node)) || !RunsOn(node, tf::DEVICE_CPU)) return false;
    for (const tf::Edge* edge : ReadersOf({node, 0})) {
      if (edge->dst()->IsRetval()) return false;
    }
    if (!joins) {
      return IsAtHand(InputOf(node, 0)) &&
             (node->num_inputs() <= kResidual || IsAtHand(InputOf(node, kResidual)));
    }
    bool follows_ours = false;
    for (int i = 0; i + 1 < node->num_inputs(); ++i) {  // the last is the axis
      if (!IsAtHand(InputOf(node, i))) return false;
      follows_ours |= places_[InputOf(node, i).node].can_repeat;
    }
    return follows_ours;
  }

  void Repeat(tf::Node* node) {
    constexpr int kMean = 2, kVariance = 3;
    std::vector<const tf::Edge*> late = ReadersOf({node, 0});
    late.erase(std::remove_if(late.begin(), late.end(), [&](auto* edge) { return !IsLate(edge); }),
               late.end());
    if (late.empty()) return;
    // What the earliest reader waits for cannot wait for any of them, so this makes no cycle.
    NodePlace place = places_[late[0]->dst()];
    for (const tf::Edge* edge : late) {
      if (places_[edge->dst()].depth < place.depth) place = places_[edge->dst()];
    }

    tf::Node* const copy = graph_.CopyNode(node);
    copy->set_name(graph_.NewName(node->name() + "/again"));
    for (int i = 0; i < node->num_inputs(); ++i) {
      const bool is_statistic = IsNormalization(node) && (i == kMean || i == kVariance);
      const Source input = is_statistic ? Source(node, 1 + i - kMean) : InputOf(node, i);
      graph_.AddEdge(input.node, input.index, copy, i);
    }
    if (IsNormalization(node)) {
      copy->ClearAttr("training");
      copy->AddAttr("training", false);
    }
    graph_.AddControlEdge(place.trigger, copy);
    places_[copy] = place;
    for (const tf::Edge* edge : late)
      Check(graph_.UpdateEdge(copy, 0, edge->dst(), edge->dst_input()));
  }

  tf::Graph& graph_;
  std::unordered_map<const tf::Node*, NodePlace> places_;
};

// Only the optimizer waits for a filter's gradient, so TensorFlow may put off many of them, and
// each holds two large arrays. Here the backward pass goes on only once that is done too.
void KeepUp(tf::Graph& graph, tf::Node* filter_gradient) {
  constexpr int kOutputGradient = 5;
  for (const tf::Edge* edge : ReadersOf(InputOf(filter_gradient, kOutputGradient))) {
    tf::Node* const input_gradient = edge->dst();
    if (!Is(input_gradient, "TfscConv") && !Is(input_gradient, "_TfscConvChain")) continue;
    for (const tf::Edge* next : ReadersOf({input_gradient, 0})) {
      if (!next->dst()->IsControlFlow() && !WaitsFor(filter_gradient, next->dst())) {
        graph.AddControlEdge(filter_gradient, next->dst());
      }
    }
  }
}

class RecomputationPass final : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    const auto on_cpu = [&](const char* type) {
      std::vector<tf::Node*> nodes;
      for (tf::Node* node : graph.op_nodes()) {
        if (Is(node, type) && RunsOn(node, tf::DEVICE_CPU)) nodes.push_back(node);
      }
      return nodes;
    };
    return Guard([&] {
      if (on_cpu("TfscBatchNormGrad").empty() || !UsesFusion()) return;
      Recomputation(graph).Run();
      for (tf::Node* node : on_cpu("TfscConvKernelGrad")) KeepUp(graph, node);
    });
  }
};

}  // namespace
}  // namespace tfsc::ops

namespace tensorflow {
REGISTER_OPTIMIZATION(OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 1,
                      tfsc::ops::RecomputationPass);
}  // namespace tensorflow
