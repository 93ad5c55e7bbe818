// What a search does for one query. The CPU's vector code does the same for several at once.
//
// Distances have the same bits everywhere, so every device finds the same points. Each step is
// monotonic, so a box is never farther than a point in it, even after rounding.
#pragma once

#include "cc/core/point_tree.h"

// Keeps a compiler from fusing the product in `value` with a later sum.
#if defined(__x86_64__)
#define TFSC_ROUND_NOW(value) asm("" : "+v"(value))
#elif defined(__aarch64__)
#define TFSC_ROUND_NOW(value) asm("" : "+w"(value))
#else
#define TFSC_ROUND_NOW(value) asm("" : "+m"(value))
#endif

namespace tfsc {

template <class T>
TFSC_ANYWHERE T RoundedSquare(T x) {
#ifdef __CUDA_ARCH__
  return sizeof(T) == 4 ? __fmul_rn(x, x) : __dmul_rn(x, x);
#else
  T square = x * x;
  TFSC_ROUND_NOW(square);
  return square;
#endif
}

template <class T>
TFSC_ANYWHERE T Larger(T a, T b) {
  return a > b ? a : b;
}

// The length of a vector or, for kL2, its square.
template <class T>
TFSC_ANYWHERE T Length(Metric metric, T x, T y, T z) {
  if (metric == Metric::kL2) return RoundedSquare(x) + RoundedSquare(y) + RoundedSquare(z);
  x = std::fabs(x), y = std::fabs(y), z = std::fabs(z);
  return metric == Metric::kL1 ? x + y + z : Larger(Larger(x, y), z);
}

template <class T>
TFSC_ANYWHERE T Distance(Metric metric, const T* a, const T* b) {
  return Length(metric, a[0] - b[0], a[1] - b[1], a[2] - b[2]);
}

template <class T>
TFSC_ANYWHERE T Distance(Metric metric, const TreeNode<T>& box, const T* to) {
  T gaps[3];
  for (int d = 0; d < 3; ++d)
    gaps[d] = Larger(Larger(box.low[d] - to[d], to[d] - box.high[d]), T{0});
  return Length(metric, gaps[0], gaps[1], gaps[2]);
}

// Whether to visit the second child first. Of two boxes that hold the query, the tighter is better.
template <class T>
TFSC_ANYWHERE bool SecondIsNearer(Metric metric, const TreeWalk<T>& walk, const T* query) {
  T near[2], far[2] = {};
  for (int which = 0; which < 2; ++which) near[which] = Distance(metric, walk.child(which), query);
  if (near[0] != near[1]) return near[1] < near[0];
  for (int which = 0; which < 2; ++which) {
    const TreeNode<T>& box = walk.child(which);
    for (int d = 0; d < 3; ++d) far[which] += Larger(query[d] - box.low[d], box.high[d] - query[d]);
  }
  return far[1] < far[0];
}

// A search with its index built. Results go to each query's own row, whatever its place.
template <class T>
struct SearchView {
  PointTree<T> tree;
  const TreePoint<T>* queries;  // in Z-order too, so that queries that run together walk alike
  const int64_t *point_splits, *query_splits;
  int64_t items, query_count;
  Metric metric;
  bool ignore_query_point, includes_radius;
  const T* radii;
  int64_t radius_step;
  int64_t* row_splits;  // which hold each row's length while those are counted
  SharedWord* pairs;    // counting stops once this is past `most_pairs`
  SharedWord most_pairs;
  int32_t* index;
  T* distances;

  // The radius in the distances' terms.
  TFSC_ANYWHERE T Reach(int64_t query) const {
    const T radius = radii[query * radius_step];
    return metric == Metric::kL2 ? RoundedSquare(radius) : radius;
  }

  // The greatest distance that counts.
  TFSC_ANYWHERE T Bound(int64_t query) const {
    const T reach = Reach(query);
    if (reach == T(INFINITY)) return reach;  // which also holds the distances that overflow
    return includes_radius ? reach : reach == 0 ? T{-1} : std::nextafter(reach, T{0});
  }

  TFSC_ANYWHERE TreeWalk<T> WalkFor(int64_t place) const {
    const int64_t item = RangeOf(query_splits, items, place);
    return {tree, point_splits[item], point_splits[item + 1]};
  }
};

// A row of results as a heap with the worst on top. Without distances, it is ordered by index.
template <class T>
struct RowHeap {
  int32_t* index;
  T* distances;

  // Puts an entry at `hole` or below, within the first `size`.
  TFSC_ANYWHERE void Sink(int64_t hole, int64_t size, T distance, int32_t point) const {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
      if (child + 1 < size && Beats(DistanceAt(child), index[child], child + 1)) ++child;
      if (!Beats(distance, point, child)) break;
      Set(hole, DistanceAt(child), index[child]);
    }
    Set(hole, distance, point);
  }

  TFSC_ANYWHERE void Arrange(int64_t size) const {
    for (int64_t i = size / 2 - 1; i >= 0; --i) Sink(i, size, DistanceAt(i), index[i]);
  }

  TFSC_ANYWHERE void SortArranged(int64_t size) const {
    while (--size > 0) {
      const T distance = DistanceAt(size);
      const int32_t point = index[size];
      Set(size, DistanceAt(0), index[0]);
      Sink(0, size, distance, point);
    }
  }

  TFSC_ANYWHERE bool Beats(T distance, int32_t point, int64_t i) const {
    return distance < DistanceAt(i) || (distance == DistanceAt(i) && point < index[i]);
  }
  TFSC_ANYWHERE T DistanceAt(int64_t i) const { return distances ? distances[i] : 0; }
  TFSC_ANYWHERE void Set(int64_t i, T distance, int32_t point) const {
    index[i] = point;
    if (distances) distances[i] = distance;
  }
};

// Counts the points within the radius of the query at `place` or, with kFill, lists them.
template <bool kFill, class T>
TFSC_ANYWHERE void SearchWithin(const SearchView<T>& s, int64_t place) {
  const TreePoint<T> query = s.queries[place];
  const T bound = s.Bound(query.index);
  int32_t* const row = kFill ? s.index + s.row_splits[query.index] : nullptr;
  int64_t count = 0;
  const bool is_too_much = !kFill && Peek(s.pairs) > s.most_pairs;
  for (TreeWalk<T> walk = s.WalkFor(place); !is_too_much && walk.Next();) {
    const TreeNode<T>& node = walk.node();
    if (Distance(s.metric, node, query.at) > bound) continue;
    if (s.ignore_query_point && node.IsOneSpot() && node.SameSpot(node.low, query.at)) continue;
    if (!walk.is_leaf()) {
      walk.Descend();
      continue;
    }
    for (const TreePoint<T>& point : walk) {
      if (Distance(s.metric, point.at, query.at) > bound) continue;
      if (s.ignore_query_point && node.SameSpot(point.at, query.at)) continue;
      if (kFill) row[count] = point.index;
      ++count;
    }
  }
  if (kFill) {
    const RowHeap<T> heap{row, nullptr};
    heap.Arrange(count);
    heap.SortArranged(count);
  } else {
    s.row_splits[query.index] = count;
    AddTo(s.pairs, count);
  }
}

// Fills the row of the query at `place`, whose length says how many points to find.
template <class T>
TFSC_ANYWHERE void SearchNearest(const SearchView<T>& s, int64_t place) {
  const TreePoint<T> query = s.queries[place];
  const int64_t start = s.row_splits[query.index], size = s.row_splits[query.index + 1] - start;
  const RowHeap<T> heap{s.index + start, s.distances + start};
  for (int64_t i = 0; i < size; ++i) heap.Set(i, INFINITY, INT32_MAX);
  for (TreeWalk<T> walk = s.WalkFor(place); walk.Next();) {
    if (!heap.Beats(Distance(s.metric, walk.node(), query.at), walk.node().least_index, 0))
      continue;
    if (!walk.is_leaf()) {
      walk.Descend(SecondIsNearer(s.metric, walk, query.at));
      continue;
    }
    for (const TreePoint<T>& point : walk) {
      const T distance = Distance(s.metric, point.at, query.at);
      if (heap.Beats(distance, point.index, 0)) heap.Sink(0, size, distance, point.index);
    }
  }
  heap.SortArranged(size);
}

}  // namespace tfsc
