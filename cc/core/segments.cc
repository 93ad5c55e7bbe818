#include "cc/core/segments.h"

#include <algorithm>

#include "cc/core/error.h"

namespace tfsc {
namespace {

std::vector<int64_t> SplitsOnHost(Backend& backend, const Lists& lists) {
  return backend.Download(lists.row_splits.data(), lists.row_splits.size());
}

const Lists& RowsByItem(Backend& backend, Manager& manager, const Stride& stride) {
  return manager.BatchMap(backend, stride)->GetLists(backend, /*reverse=*/true);
}

Memo::Key KeyOf(const Curve& curve) {
  return {curve.depth, curve.hilbert, curve.exchanges_axes, curve.own_depths, curve.margin};
}

Array<int32_t> OrderAlong(Backend& backend, Manager& manager, const Stride& stride,
                          const Curve& curve) {
  return *manager.memo().Get<Array<int32_t>>(
      MakeKey(Cached::kOrder, stride, KeyOf(curve)), {}, [&] {
        return std::make_shared<Array<int32_t>>(
            backend.OrderAlong(curve, *manager.Set(backend, stride)));
      });
}

}  // namespace

Curve CurveRule::For(const CoordinateSet& set) const {
  Require(depth >= -2 && depth <= 32, "depth: expected 0 to 32, but got ", depth, ".");
  Require(margin >= 0 && margin <= kInt32Max, "margin: must be an int32 that is not negative.");
  int64_t low = 0, high = 0;
  for (int c = 1; c < set.columns() && set.size > 0; ++c) {
    low = std::min(low, set.box.low[c]);
    high = std::max(high, set.box.high[c]);
  }
  const int least = Curve::LeastDepth(Curve::Magnitude(low, high, 0), low < 0);
  Require(depth < 0 || depth >= least, "depth: is ", depth, ", but cells from ", low, " to ", high,
          " need ", least, ".");
  const int chosen =
      depth < 0 ? Curve::LeastDepth(Curve::Magnitude(low, high, margin), low < 0) : depth;
  Require(set.rank() * chosen + BitLength(set.box.high[0]) <= 128, "depth: ", set.rank(),
          " axes of ", chosen, " bits each need codes of more than 128 bits. Move the cloud to ",
          "the origin, or use larger voxels.");
  // The Z-order is the same at any depth.
  const bool own = depth == -2 && hilbert && set.box.low[0] < set.box.high[0];
  return {set.rank(), chosen, hilbert, exchanges_axes && set.rank() > 1, own, own ? margin : 0};
}

Segments::Segments(Backend& backend, const std::vector<Span>& spans, Array<int32_t> rows)
    : Placed(backend.place()),
      size_(spans.empty() ? 0 : spans.back().end),
      spans_(backend.Upload(spans)),
      rows_(std::move(rows)) {}

std::shared_ptr<Segments> Segments::CopyTo(Backend& backend) const {
  std::vector<Span> spans(spans_.size());
  place().read(place(), spans_.data(), spans.size() * sizeof(Span), spans.data());
  return std::make_shared<Segments>(backend, spans, backend.Bring(rows_, place()));
}

std::shared_ptr<Segments> Segments::FromSplits(Backend& backend, const std::vector<int64_t>& splits,
                                               Array<int32_t> rows) {
  std::vector<Span> spans;
  for (size_t i = 1; i < splits.size(); ++i) {
    const int32_t begin = splits[i - 1], end = splits[i];
    if (end > begin) spans.push_back({begin, begin, end});
  }
  return std::make_shared<Segments>(backend, spans, std::move(rows));
}

std::shared_ptr<Segments> Segments::Patches(Backend& backend, Manager& manager,
                                            const Stride& stride, const CurveRule& rule,
                                            int64_t size, bool shrink) {
  Require(size >= 1 && size <= kMaxRows, "patch_size: expected 1 to ", kMaxRows, ", but got ", size,
          ".");
  const auto set = manager.Set(backend, stride);
  const Curve curve = rule.For(*set);
  const Memo::Key cut{size, shrink};
  return manager.memo().Get<Segments>(
      MakeKey(Cached::kPatches, stride, KeyOf(curve), cut), {}, [&] {
        const auto items =
            manager.memo().Get<std::vector<int64_t>>(MakeKey(Cached::kItemSplits, stride), {}, [&] {
              return std::make_shared<std::vector<int64_t>>(
                  SplitsOnHost(backend, RowsByItem(backend, manager, stride)));
            });
        const std::vector<int64_t>& splits = *items;
        for (size_t i = 1; shrink && i < splits.size(); ++i) {
          if (splits[i] > splits[i - 1]) size = std::min(size, splits[i] - splits[i - 1]);
        }
        std::vector<Span> spans;
        for (size_t i = 1; i < splits.size(); ++i) {
          for (int64_t begin = splits[i - 1]; begin < splits[i]; begin += size) {
            const int64_t end = std::min(begin + size, splits[i]);
            const int64_t first_key = std::max(splits[i - 1], end - size);
            spans.push_back({int32_t(first_key), int32_t(begin), int32_t(end)});
          }
        }
        return std::make_shared<Segments>(backend, spans,
                                          OrderAlong(backend, manager, stride, curve));
      });
}

std::shared_ptr<Segments> Segments::Windows(Backend& backend, Manager& manager,
                                            const Stride& stride, const Stride& size,
                                            const Offsets& shift) {
  const auto set = manager.Set(backend, stride);
  Require(size.empty() || size.size() == stride.size(), "window_size: expected ", stride.size(),
          " sizes, but got ", size.size(), ".");
  Require(shift.size() == size.size(), "shift: expected one for each window size.");
  Stride coarse(size.size());
  Offsets step(size.size());
  for (size_t d = 0; d < size.size(); ++d) {
    Require(size[d] >= 1 && int64_t{size[d]} * stride[d] <= kInt32Max, "window_size: is ", size[d],
            ", but must be positive and, times the tensor stride, an int32.");
    coarse[d] = size[d] * stride[d];
    step[d] = FloorMod<int64_t>(shift[d], size[d]) * stride[d];
  }
  return manager.memo().Get<Segments>(MakeKey(Cached::kWindows, stride, size, step), {}, [&] {
    Lists groups;
    if (size.empty()) {
      groups = RowsByItem(backend, manager, stride);
    } else {
      const auto shifted = backend.Reach(*set, step, stride, {});
      const MergedSet windows = backend.MakeSet(shifted, coarse, RowOrder::kSorted);
      groups = backend.Invert(backend.ListsFromTable(windows.rows, 1, windows.set->size));
    }
    return FromSplits(backend, SplitsOnHost(backend, groups), groups.index);
  });
}

}  // namespace tfsc
