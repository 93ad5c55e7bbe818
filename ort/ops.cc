// tf_sparseconv/_portable has each op's meaning. Saved files hold these, so they never change.
#include "ort/ops.h"

#include <algorithm>

#include "ort/maps.h"

namespace tfsc::ort {
namespace {

using namespace operations;

void Voxels(Call& call) {
  const Input coordinates = call.Next("coordinates");
  const Stride stride = call.NextStride();
  const bool merge = call.NextInteger("merge");
  const auto manager = MakeManager(call.backend, coordinates, stride, -1, merge, call.Out(1));
  GetCoordinates(call.backend, *manager, stride, call.Out(0));
  call.kept.sets.Keep(manager);
}

void Coarsen(Call& call) {
  const Input coordinates = call.Next("coordinates");
  const Stride stride = call.NextStride();
  call.kept.sets.Keep(MergeCells(call.backend, coordinates, stride, call.Out(0), call.Out(1)));
}

void Find(Call& call) {
  const Input voxels = call.Next("coordinates"), queries = call.Next("coordinates");
  const Stride unit(std::clamp<int64_t>(voxels.rank() ? voxels.shape.back() - 1 : 1, 1, kMaxRank),
                    1);
  const auto manager = call.kept.sets.ManagerOf(call.backend, voxels, unit, /*any_stride=*/true);
  FindRows(call.backend, *manager, manager->root().stride, queries, call.Out(0));
}

Ending NextEnding(Call& call) {
  const Input residual = call.Next("operands");
  const bool is_zero = residual.rank() == 0 &&
                       std::all_of(static_cast<const char*>(residual.data),
                                   static_cast<const char*>(residual.data) + BytesOf(residual.type),
                                   [](char byte) { return byte == 0; });
  return {is_zero ? std::nullopt : std::optional(residual), call.NextInteger("relu") != 0};
}

template <bool kHasMap, bool kQuantized = false>
void Conv(Call& call) {
  const Input x = call.Next("features"), filters = call.Next("kernel");
  const auto scale = kQuantized ? std::optional(call.Next("kernel_scale")) : std::nullopt;
  const Input bias = call.Next("bias");
  const Ending ending = NextEnding(call);
  const HeldMap over =
      kHasMap ? NextMap(call) : HeldMap{MakeIdentityMap(call.backend, x.rank() ? x.shape[0] : 0)};
  MapConvolution conv{{*over.map, over.reverse}, x};
  if (x.rank() == 2 && filters.rank() == 3 && filters.shape[1] > 0) {
    conv.groups = std::max<int64_t>(1, x.shape[1] / filters.shape[1]);
  }
  const Epilogue epilogue =
      ending.residual ? Epilogue{bias, false, {}, ending} : Epilogue{bias, ending.relu};
  Convolve(call.backend, conv, {filters, false, scale}, epilogue, call.Out(0));
}

template <Reduce kHow, bool kWeighted = false>
void Reduction(Call& call) {
  const Input x = call.Next("features"), weights = kWeighted ? call.Next("weights") : Input{};
  const HeldMap over = NextMap(call);
  ReduceOver(call.backend, {*over.map, over.reverse}, x, weights, kHow, call.Out(0));
}

void BatchNormalization(Call& call) {
  const Input x = call.Next("features");
  const BatchNorm norm{call.Next("gamma"), call.Next("mean"), call.Next("variance"),
                       call.Next("beta"), 0};
  Normalize(call.backend, x, norm, false, NextEnding(call), call.Out(0), OwnedOutput(call.backend),
            OwnedOutput(call.backend));
}

void LayerNorm(Call& call) {
  const Input x = call.Next("features"), gamma = call.Next("gamma"), beta = call.Next("beta");
  NormalizeLayer(call.backend, x, gamma, beta, call.NextNumber("epsilon"), call.Out(0));
}

void Activate(Call& call) { Gelu(call.backend, call.Next("features"), call.Out(0)); }

void Patches(Call& call) {
  const Input voxels = call.Next("coordinates");
  const Stride stride = call.NextStride();
  const Ordering ordering{call.NextInteger("order"), call.NextInteger("depth"),
                          call.NextInteger("margin")};
  const int64_t size = call.NextInteger("patch_size");
  const auto segments = MakePatches(call.backend, *call.ManagerOf(voxels, stride), stride, ordering,
                                    size, call.NextInteger("shrink") != 0);
  GetSegments(call.backend, *segments, call.Out(0), call.Out(1));
}

void Attention(Call& call) {
  const Input qkv = call.Next("qkv"), order = call.Next("order");
  const auto segments = SegmentsOf(call.backend, order, call.Next("bounds"));
  Attend(call.backend, {*segments, qkv, call.NextInteger("num_heads"), call.NextNumber("scale")},
         call.Out(0), OwnedOutput(call.backend));
}

void AttendAcross(Call& call) {
  const CrossAttention attention{
      call.Next("query"),          call.Next("key_value"),        call.Next("row_splits"),
      call.Next("key_row_splits"), call.NextInteger("num_heads"), call.NextNumber("scale")};
  Attend(call.backend, attention, call.Out(0), OwnedOutput(call.backend));
}

template <bool kAligned>
void Iou(Call& call) {
  BoxIou(call.backend, {call.Next("a"), call.Next("b"), call.NextInteger("mode") > 0, kAligned},
         call.Out(0));
}

void BoxNms(Call& call) {
  const Input boxes = call.Next("boxes"), scores = call.Next("scores");
  const double threshold = call.NextNumber("threshold");
  SuppressBoxes(call.backend,
                {boxes, scores, call.Next("row_splits"), call.Next("classes"), threshold,
                 call.NextInteger("max_boxes")},
                call.Out(0));
}

void PointsInBoxes(Call& call) {
  const Input positions = call.Next("positions"), boxes = call.Next("boxes");
  const Input point_splits = call.Next("points_row_splits");
  FindBoxes(call.backend, positions, boxes, point_splits, call.Next("boxes_row_splits"),
            call.Out(0));
}

void Sample(Call& call) {
  const Input positions = call.Next("positions");
  const int64_t count = call.NextInteger("count");
  FarthestPoints(call.backend, positions, count, call.Next("row_splits"), call.Out(0));
}

}  // namespace

const std::vector<OpDefinition>& AllOps() {
  static const std::vector<OpDefinition> ops{
      {"Voxels", "III", "II", Voxels},
      {"Coarsen", "II", "II", Coarsen},
      {"Find", "II", "I", Find},
      {"KernelMap", "IIIII", "IIIII", KernelMap},
      {"TableMap", "III", "IIIII", TableMap},
      {"Conv", "TTTTIIIIII", "T", Conv<true>},
      {"GroupedConv", "TTTTIIIIII", "T", Conv<true>},
      {"Dense", "TTTTI", "T", Conv<false>},
      {"QuantizedConv", "FBFFFIIIIII", "F", Conv<true, true>},
      {"QuantizedDense", "FBFFFI", "F", Conv<false, true>},
      {"Sum", "TIIIII", "T", Reduction<Reduce::kSum>},
      {"Mean", "TIIIII", "T", Reduction<Reduce::kMean>},
      {"Max", "TIIIII", "T", Reduction<Reduce::kMax>},
      {"WeightedSum", "TTIIIII", "T", Reduction<Reduce::kSum, true>},
      {"Normalize", "TTTTTTI", "T", BatchNormalization},
      {"LayerNorm", "TTTT", "T", LayerNorm},
      {"Gelu", "T", "T", Activate},
      {"Patches", "IIIIIII", "II", Patches},
      {"Attention", "TIIIT", "T", Attention},
      {"CrossAttention", "TTIIIT", "T", AttendAcross},
      {"BoxIou", "TTI", "T", Iou<false>},
      {"AlignedBoxIou", "TTI", "T", Iou<true>},
      {"BoxNms", "TTTIII", "I", BoxNms},
      {"PointsInBoxes", "TTII", "I", PointsInBoxes},
      {"FarthestPoints", "TII", "I", Sample},
  };
  return ops;
}

}  // namespace tfsc::ort
