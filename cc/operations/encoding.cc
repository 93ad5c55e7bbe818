// Handles as sequences of vectors. Memos are left out, and refill on demand.
#include <algorithm>

#include "cc/core/point_cloud.h"
#include "cc/core/segments.h"
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

template <class T>
const Array<T>& Part(const Encoding& encoding, size_t index, int64_t least_size = 0) {
  const auto* part = index < encoding.size() ? std::get_if<Array<T>>(&encoding[index]) : nullptr;
  Require(part && part->size() >= least_size, "handle: part ", index,
          " is missing, short or of the wrong type.");
  return *part;
}

template <class T>
std::vector<T> ToVector(const Array<T>& values) {
  return {values.begin(), values.end()};
}

IntView ViewOf(const Array<int32_t>& values) {
  return {values.data(), values.size(), IntType::kInt32};
}

bool AreDistinct(std::vector<int32_t> values) {
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

bool IsPermutation(const Array<int32_t>& rows) {
  std::vector<bool> seen(rows.size());
  for (const int32_t row : rows) {
    if (row < 0 || row >= rows.size() || seen[row]) return false;
    seen[row] = true;
  }
  return true;
}

}  // namespace

Encoding Encode(Backend& host, Manager& anywhere) {
  const Manager& manager = anywhere.On(host);
  return {manager.root().coordinates, host.Upload(manager.root().stride),
          host.Upload<int64_t>({manager.batch_size()})};
}

void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Manager>& manager) {
  const auto& coordinates = Part<int32_t>(encoding, 0);
  const Stride stride = ToVector(Part<int32_t>(encoding, 1));
  Require(coordinates.size() % (1 + stride.size()) == 0,
          "handle: the coordinates have a partial row.");
  manager =
      Manager::Create(host, coordinates, stride, Part<int64_t>(encoding, 2, 1)[0], false).manager;
}

Encoding Encode(Backend& host, Map& map) {
  const Lists& lists = map.On(host).GetLists(host, false);
  return {host.Upload<int64_t>({lists.inputs, map.kernel_volume(), map.edges()}), lists.row_splits,
          lists.index, lists.element, lists.edge};
}

void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Map>& map) {
  const auto &sizes = Part<int64_t>(encoding, 0, 3), &splits = Part<int64_t>(encoding, 1);
  const auto &index = Part<int32_t>(encoding, 2), &element = Part<int32_t>(encoding, 3);
  const auto& edge = Part<int32_t>(encoding, 4);
  const int64_t inputs = sizes[0], kernel_volume = sizes[1], edges = sizes[2];
  Lists lists = CheckLists(host, {ViewOf(index), ViewOf(element), splits.data(), splits.size()},
                           inputs, kernel_volume);
  const bool numbered = edge.empty() ? edges == 0 || edges == index.size() || index.empty()
                                     : edge.size() == index.size() && AreDistinct(ToVector(edge));
  Require(edges >= 0 && edges <= kMaxPairs && numbered, "handle: the edges do not fit the lists.");
  lists.edge = host.CheckedIndices(ViewOf(edge), {"edge", 0, edges - 1, "an edge"});
  map = std::make_shared<Map>(host.place(), std::move(lists), kernel_volume, edges);
}

Encoding Encode(Backend& host, PointCloud& anywhere) {
  const PointCloud& cloud = anywhere.On(host);
  return {cloud.positions(), cloud.batch_index(), host.Upload(cloud.voxel_size())};
}

void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<PointCloud>& cloud) {
  cloud = std::make_shared<PointCloud>(host, Part<double>(encoding, 0), Part<int32_t>(encoding, 1),
                                       ToVector(Part<double>(encoding, 2)));
}

Encoding Encode(Backend& host, Segments& anywhere) {
  const Segments& segments = anywhere.On(host);
  std::vector<int32_t> bounds;
  for (const Span& span : segments.spans()) bounds.insert(bounds.end(), {span.first_key, span.end});
  return {host.Upload(bounds), segments.rows()};
}

void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Segments>& segments) {
  const auto &bounds = Part<int32_t>(encoding, 0), &rows = Part<int32_t>(encoding, 1);
  std::vector<Span> spans;
  Span last{0, 0, 0};
  for (int64_t i = 0; i + 1 < bounds.size(); i += 2) {
    const Span span{bounds[i], last.end, bounds[i + 1]};
    const int32_t least_key = last.first_key == last.begin ? last.begin : span.begin;
    Require(span.first_key >= least_key && span.first_key <= span.begin && span.begin < span.end,
            "handle: segment ", i / 2, " does not follow the one before it.");
    spans.push_back(last = span);
  }
  Require(
      bounds.size() % 2 == 0 && (rows.empty() || rows.size() == last.end) && IsPermutation(rows),
      "handle: the rows do not fit the segments.");
  segments = std::make_shared<Segments>(
      host, spans, host.CheckedIndices(ViewOf(rows), {"rows", 0, last.end - 1, "a row"}));
}

void GetSegments(Backend& host, Segments& segments, const Output& order, const Output& bounds) {
  const Encoding parts = Encode(host, segments);
  const auto &ends = Part<int32_t>(parts, 0), &rows = Part<int32_t>(parts, 1);
  auto* const to = static_cast<int64_t*>(order.Allocate(ElementType::kInt64, {segments.size()}));
  for (int64_t i = 0; i < segments.size(); ++i) to[i] = rows.empty() ? i : rows[i];
  std::copy(ends.begin(), ends.end(),
            static_cast<int64_t*>(bounds.Allocate(ElementType::kInt64, {ends.size() / 2, 2})));
}

std::shared_ptr<Segments> SegmentsOf(Backend& host, const Input& order, const Input& bounds) {
  std::shared_ptr<Segments> segments;
  Decode(host,
         {host.CheckedIndices(Integers(bounds, 2), {bounds.name, 0, order.size(), "a place", 2}),
          host.CheckedIndices(Integers(order, 1), {order.name, 0, kMaxRows, "a row"})},
         segments);
  return segments;
}

}  // namespace tfsc::operations
