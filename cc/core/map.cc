#include "cc/core/map.h"

#include <algorithm>
#include <utility>

#include "cc/core/error.h"

namespace tfsc {

Map::Map(const Place& place, std::shared_ptr<const CoordinateSet> in,
         std::shared_ptr<const CoordinateSet> out, Offsets offsets)
    : Placed(place),
      in_(std::move(in)),
      out_(std::move(out)),
      offsets_(std::move(offsets)),
      inputs_(in_->size),
      outputs_(out_->size),
      kernel_volume_(offsets_.size() / in_->rank()),
      is_identity_(in_ == out_ && offsets_ == Offsets(in_->rank(), 0)) {}

Map::Map(const Place& place, Lists lists, int64_t kernel_volume, int64_t edges)
    : Placed(place),
      inputs_(lists.inputs),
      outputs_(lists.outputs()),
      kernel_volume_(kernel_volume),
      edges_(edges) {
  lists_[0].Get([&] { return std::make_shared<const Lists>(std::move(lists)); });
}

Map::Map(const Place& place, int64_t rows)
    : Placed(place), inputs_(rows), outputs_(rows), kernel_volume_(1), is_identity_(true) {}

std::shared_ptr<Map> Map::CopyTo(Backend& backend) {
  if (is_identity_) return std::make_shared<Map>(backend.place(), inputs_);
  if (in_) {
    const auto in = backend.Bring(*in_, place());
    const auto out = out_ == in_ ? in : backend.Bring(*out_, place());
    return std::make_shared<Map>(backend.place(), in, out, offsets_);
  }
  Lists lists = GetLists(backend, false);  // there from the start, so the back end is not used
  lists.row_splits = backend.Bring(lists.row_splits, place());
  for (Array<int32_t>* array : {&lists.index, &lists.element, &lists.edge}) {
    *array = backend.Bring(*array, place());
  }
  return std::make_shared<Map>(backend.place(), std::move(lists), kernel_volume_, edges_);
}

std::shared_ptr<Map> Map::FromTable(Backend& backend, const Array<int32_t>& table, int64_t width,
                                    int64_t inputs) {
  Require(table.size() <= kMaxPairs, "rows: ", table.size(), " entries exceed the limit of ",
          kMaxPairs, ".");
  return std::make_shared<Map>(backend.place(), backend.ListsFromTable(table, width, inputs), 1,
                               table.size());
}

const Lists& Map::GetLists(Backend& backend, bool reverse) {
  return *lists_[reverse].Get([&] {
    if (is_identity_) return std::make_shared<const Lists>(backend.IdentityLists(inputs_));
    return std::make_shared<const Lists>(reverse ? backend.Invert(GetLists(backend, false))
                                                 : backend.ListsFromPlan(GetPlan(backend, false)));
  });
}

const ConvPlan& Map::GetPlan(Backend& backend, bool reverse) {
  return *plans_[reverse].Get([&] { return BuildPlan(backend, reverse); });
}

std::shared_ptr<const ConvPlan> Map::BuildPlan(Backend& backend, bool reverse) {
  if (reverse && in_ && in_ == out_ && Mirror(offsets_, in_->rank()) == offsets_) {
    return plans_[0].Get([&] { return BuildPlan(backend, false); });
  }
  if (is_identity_) return backend.IdentityPlan(inputs_);
  if (!in_) return backend.PlanFromLists(GetLists(backend, reverse), kernel_volume_, reverse);
  return reverse ? backend.Match(*out_, *in_, Mirror(offsets_, in_->rank()))
                 : backend.Match(*in_, *out_, offsets_);
}

Convolution Map::StartConvolution(Backend& backend, bool reverse) {
  Convolution conv;
  conv.plan = &GetPlan(backend, reverse);
  conv.mirrored = reverse;
  conv.kernel_volume = kernel_volume_;
  return conv;
}

Lists CheckLists(Backend& backend, const UncheckedLists& given, int64_t inputs,
                 int64_t kernel_volume) {
  const int64_t entries = given.index.size;
  Require(entries <= kMaxPairs, given.index_name, ": ", entries, " entries exceed the limit of ",
          kMaxPairs, ".");
  Require(inputs >= 0 && std::max(inputs, given.row_split_count - 1) <= kMaxRows, given.index_name,
          ": row counts must lie between 0 and ", kMaxRows, ", but got ", inputs, " inputs and ",
          given.row_split_count - 1, " outputs.");
  Require(kernel_volume >= 1 && kernel_volume <= kMaxKernelVolume, "filters: expected 1 to ",
          kMaxKernelVolume, " kernel elements, but got ", kernel_volume, ".");
  Lists lists;
  lists.inputs = inputs;
  lists.row_splits = backend.CheckedRowSplits(given.row_splits, given.row_split_count, entries,
                                              given.row_splits_name);
  lists.index = backend.CheckedIndices(given.index, {given.index_name, 0, inputs - 1, "a row"});
  Require(given.element.size == entries || (given.element.size == 0 && kernel_volume == 1),
          "neighbors_kernel_index: has ", given.element.size, " entries, but neighbors_index has ",
          entries, ".");
  lists.element = backend.CheckedIndices(
      given.element, {"neighbors_kernel_index", 0, kernel_volume - 1, "a kernel element"});
  return lists;
}

}  // namespace tfsc
