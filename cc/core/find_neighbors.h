// The steps of a neighbour search, for any back end. Each provides CountWithin, ListWithin and
// ListNearest, which do for all queries what cc/core/one_query.h does for one.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cc/core/error.h"
#include "cc/core/one_query.h"

namespace tfsc {

template <class Device, class T>
void RequireFinitePositions(Device& device, const T* positions, int64_t count, const char* name) {
  const int64_t fault = FindFirst(device, 3 * count, [=] TFSC_ON_DEVICE(int64_t i) {
    return positions[i] - positions[i] != 0;
  });
  if (fault < 0) return;
  Fail(name, ": row ", fault / 3, " is ",
       FormatTuple(device.Download(positions + fault / 3 * 3, 3)),
       ", which is not finite. Drop NaN and infinite points first.");
}

template <class Device, class T>
Neighbors FindWithinRadius(Device& device, const Search& job, SearchView<T> view,
                           const Array<int64_t>& row_splits) {
  const T* const radii = view.radii;
  // A square that overflowed or vanished would equal those of other distances.
  const bool squares = job.metric == Metric::kL2;
  const T least = squares ? std::sqrt(std::numeric_limits<T>::min()) : 0;
  const T most = squares ? std::sqrt(std::numeric_limits<T>::max()) : T(INFINITY);
  const int64_t fault = FindFirst(device, job.radius_count, [=] TFSC_ON_DEVICE(int64_t i) {
    return !((radii[i] >= least && radii[i] <= most) || radii[i] == 0 || radii[i] == T(INFINITY));
  });
  if (fault >= 0) {
    const std::string place = job.radius_count > 1 ? "[" + std::to_string(fault) + "]" : "";
    const T radius = device.Download(radii + fault, 1)[0];
    Require(radius >= 0, job.radii_name, place, ": must be 0 or more, but is ", radius, ".");
    Fail(job.radii_name, place, ": is ", radius, ", but the positions' type holds the square only ",
         "of a radius from ", least, " to ", most, ". Use float64, or another unit.");
  }
  const Array<SharedWord> total = device.Upload(std::vector<SharedWord>{0});
  view.pairs = total.data();
  CountWithin(device, job, view);
  const SharedWord pairs = device.Download(total.data(), 1)[0];
  Require(pairs <= view.most_pairs, job.radii_name, ": the search exceeds the limit of ",
          job.most_pairs, " pairs. Use a smaller radius or fewer points, or find the k nearest.");
  ExclusiveSum(device, row_splits, row_splits);
  const Array<int32_t> index(device, pairs);
  view.index = index.data();
  ListWithin(device, job, view);
  if (!job.wants_distances) return {index, row_splits, nullptr};

  const Array<T> distances(device, pairs);
  const T *const points = static_cast<const T*>(job.points), *const queries =
                                                                 static_cast<const T*>(job.queries);
  const bool normalize = job.normalize_distances;
  ForEach(device, view.query_count, [=, to = distances.data()] TFSC_ON_DEVICE(int64_t query) {
    const T reach = view.Reach(query);
    for (int64_t e = view.row_splits[query]; e < view.row_splits[query + 1]; ++e) {
      const T found =
          Distance(view.metric, points + 3 * int64_t{view.index[e]}, queries + 3 * query);
      to[e] = normalize ? found / reach : found;
    }
  });
  return {index, row_splits, distances.block()};
}

template <class Device, class T>
Neighbors WithoutQueryPoints(Device& device, const Search& job, const SearchView<T>& found) {
  const T *const points = static_cast<const T*>(job.points), *const queries =
                                                                 static_cast<const T*>(job.queries);
  const Array<int64_t> row_splits(device, found.query_count + 1);
  int64_t* const splits = row_splits.data();
  ForEach(device, row_splits.size(), [=] TFSC_ON_DEVICE(int64_t query) {
    splits[query] = 0;
    if (query == found.query_count) return;
    for (int64_t e = found.row_splits[query]; e < found.row_splits[query + 1]; ++e) {
      splits[query] +=
          !TreeNode<T>::SameSpot(points + 3 * int64_t{found.index[e]}, queries + 3 * query);
    }
  });
  ExclusiveSum(device, row_splits, row_splits);
  const Array<int32_t> index(device, device.Download(splits + found.query_count, 1)[0]);
  const Array<T> distances(device, index.size());
  const RowHeap<T> to{index.data(), distances.data()};
  ForEach(device, found.query_count, [=] TFSC_ON_DEVICE(int64_t query) {
    int64_t next = splits[query];
    for (int64_t e = found.row_splits[query]; e < found.row_splits[query + 1]; ++e) {
      if (TreeNode<T>::SameSpot(points + 3 * int64_t{found.index[e]}, queries + 3 * query))
        continue;
      to.Set(next++, found.distances[e], found.index[e]);
    }
  });
  return {index, row_splits, job.wants_distances ? distances.block() : nullptr};
}

inline int64_t CountNearestPairs(const Search& job) {
  int64_t pairs = 0;
  for (size_t item = 1; item < job.point_splits.size(); ++item) {
    pairs += std::min(job.nearest, job.point_splits[item] - job.point_splits[item - 1]) *
             (job.query_splits[item] - job.query_splits[item - 1]);
  }
  Require(pairs <= job.most_pairs, "k: the search's ", pairs, " pairs exceed the limit of ",
          job.most_pairs, ".");
  return pairs;
}

template <class Device, class T>
Neighbors FindNearest(Device& device, const Search& job, SearchView<T> view,
                      const Array<int64_t>& row_splits) {
  const Array<int32_t> index(device, CountNearestPairs(job));
  const Array<T> distances(device, index.size());
  view.index = index.data();
  view.distances = distances.data();
  ForEach(device, view.query_count, [=, k = job.nearest] TFSC_ON_DEVICE(int64_t query) {
    const int64_t item = RangeOf(view.query_splits, view.items, query);
    const int64_t points = view.point_splits[item + 1] - view.point_splits[item];
    view.row_splits[query] = points < k ? points : k;
  });
  ExclusiveSum(device, row_splits, row_splits);
  ListNearest(device, job, view);
  if (job.ignore_query_point) return WithoutQueryPoints(device, job, view);
  return {index, row_splits, job.wants_distances ? distances.block() : nullptr};
}

template <class T, class Device>
Neighbors FindNeighborsAs(Device& device, const Search& job) {
  const T *const points = static_cast<const T*>(job.points), *const queries =
                                                                 static_cast<const T*>(job.queries);
  const int64_t query_count = job.query_splits.back();
  const bool are_same = points == queries && job.point_splits == job.query_splits;
  RequireFinitePositions(device, points, job.point_splits.back(), "points");
  if (!are_same) RequireFinitePositions(device, queries, query_count, "queries");

  const Array<int64_t> point_splits = device.Upload(job.point_splits);
  const Array<int64_t> query_splits = device.Upload(job.query_splits);
  const auto sorted = InZOrder(device, points, job.point_splits, point_splits.data());
  const auto sorted_queries =
      are_same ? sorted : InZOrder(device, queries, job.query_splits, query_splits.data());
  const Array<TreeNode<T>> nodes = BoundingBoxes(device, sorted);
  const Array<int64_t> row_splits(device, query_count + 1);
  const int64_t zero = 0;
  device.CopyFromHost(&zero, sizeof zero, row_splits.data() + query_count);

  SearchView<T> view{};
  view.tree = {sorted.data(), nodes.data(), nodes.size() / 2};
  view.queries = sorted_queries.data();
  view.point_splits = point_splits.data();
  view.query_splits = query_splits.data();
  view.items = point_splits.size() - 1;
  view.query_count = query_count;
  view.metric = job.metric;
  view.ignore_query_point = job.ignore_query_point;
  view.includes_radius = job.includes_radius;
  view.radii = static_cast<const T*>(job.radii);
  view.radius_step = job.radius_count > 1;
  view.row_splits = row_splits.data();
  view.most_pairs = job.most_pairs;
  return job.nearest ? FindNearest(device, job, view, row_splits)
                     : FindWithinRadius(device, job, view, row_splits);
}

template <class Device>
Neighbors FindNeighborsOn(Device& device, const Search& job) {
  return job.type == FloatType::kFloat64 ? FindNeighborsAs<double>(device, job)
                                         : FindNeighborsAs<float>(device, job);
}

}  // namespace tfsc
