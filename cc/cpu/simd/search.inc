// Neighbour search for a packet of queries, one in each lane. The packet walks the tree once, and
// enters each node that any of its queries needs. The arithmetic is that of cc/core/one_query.h.

template <class T>
class QueryPacket {
  using V = Vector<T>;
  using Integer = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  using Integers = typename VectorType<Integer, kVectorBytes>::Type;

 public:
  // Spare lanes repeat the last query.
  TFSC_INLINE QueryPacket(const SearchView<T>& search, int64_t first, int64_t end)
      : s_(search),
        metric_(search.metric),
        first_(first),
        count_(std::min<int64_t>(kLanes<T>, end - first)),
        queries_(search.queries + first) {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      for (int d = 0; d < 3; ++d) at_[d][lane] = queries_[std::min(lane, count_ - 1)].at[d];
    }
  }

  TFSC_INLINE void CountWithin() const {
    Integers counts{};
    const V bounds = Bounds();
    TreeWalk<T> walk = s_.WalkFor(first_);
    for (const bool is_too_much = Peek(s_.pairs) > s_.most_pairs;
         !is_too_much && NextLeaf(walk, bounds);) {
      for (const TreePoint<T>& point : walk) {
        counts = DistancesThatCount(point) <= bounds ? counts + 1 : counts;
      }
    }
    int64_t total = 0;
    for (int lane = 0; lane < count_; ++lane) {
      total += s_.row_splits[queries_[lane].index] = counts[lane];
    }
    AddTo(s_.pairs, total);
  }

  // The points that any query finds are sorted once, and then dealt to the rows in that order.
  TFSC_INLINE void ListWithin(std::vector<uint64_t>& found, std::vector<uint64_t>& spare) const {
    const V bounds = Bounds();
    size_t size = 0;
    for (TreeWalk<T> walk = s_.WalkFor(first_); NextLeaf(walk, bounds);) {
      if (found.size() < size + kLeafPoints) found.resize(2 * (size + kLeafPoints));
      uint64_t* const to = found.data();
      for (const TreePoint<T>& point : walk) {
        const uint32_t lanes = LanesAtMost(DistancesThatCount(point), bounds);
        to[size] = uint64_t(point.index) << 32 | lanes;
        size += lanes != 0;
      }
    }
    if (spare.size() < size) spare.resize(found.size());
    const uint64_t* const sorted = SortByHighWord(found.data(), size, spare.data());
    int32_t* rows[kLanes<T>];
    for (int lane = 0; lane < count_; ++lane) {
      rows[lane] = s_.index + s_.row_splits[queries_[lane].index];
    }
    for (size_t i = 0; i < size; ++i) {
      for (uint32_t lanes = sorted[i]; lanes; lanes &= lanes - 1) {
        *rows[__builtin_ctz(lanes)]++ = sorted[i] >> 32;
      }
    }
  }

  // Each lane keeps its best points in order, and all lanes insert a point together.
  TFSC_INLINE void ListNearest() const {
    const int64_t* const splits = s_.row_splits;
    const int size = splits[queries_->index + 1] - splits[queries_->index];
    if (size == 0) return;
    V distances[kMostNearestInLanes];
    Integers points[kMostNearestInLanes];
    for (int i = 0; i < size; ++i) {
      distances[i] = Broadcast<T>(INFINITY);
      points[i] = Integers{} + INT32_MAX;
    }
    // Queries among themselves start with their own stretch of the curve. That prunes the most.
    const TreePoint<T>*seen = queries_, *seen_end = queries_;
    if (s_.queries == s_.tree.points) {
      const int64_t item = RangeOf(s_.query_splits, s_.items, first_), margin = size / 2 + 4;
      seen = s_.queries + std::max(first_ - margin, s_.point_splits[item]);
      seen_end = s_.queries + std::min(first_ + count_ + margin, s_.point_splits[item + 1]);
      for (const TreePoint<T>* each = seen; each < seen_end; ++each) {
        Insert(*each, size, distances, points);
      }
    }
    for (TreeWalk<T> walk = s_.WalkFor(first_); walk.Next();) {
      const Integers least = Integers{} + walk.node().least_index;
      const uint32_t lanes =
          LanesOf(Beats(Distances(walk.node()), least, distances[size - 1], points[size - 1]));
      if (!lanes) continue;
      if (!walk.is_leaf()) {
        walk.Descend(SecondIsNearer(metric_, walk, queries_[__builtin_ctz(lanes)].at));
        continue;
      }
      for (const TreePoint<T>& each : walk) {
        if (&each < seen || &each >= seen_end) Insert(each, size, distances, points);
      }
    }
    for (int lane = 0; lane < count_; ++lane) {
      const int64_t start = splits[queries_[lane].index];
      for (int i = 0; i < size; ++i) {
        s_.index[start + i] = points[i][lane];
        s_.distances[start + i] = distances[i][lane];
      }
    }
  }

 private:
  TFSC_INLINE void Insert(const TreePoint<T>& given, int size, V* distances,
                          Integers* points) const {
    const V distance = Distances(given);
    const Integers point = Integers{} + given.index;
    Integers beats = Beats(distance, point, distances[size - 1], points[size - 1]);
    if (!LanesOf(beats)) return;
    for (int i = size - 1; i > 0; --i) {
      const V above = distances[i - 1];
      const Integers above_point = points[i - 1];
      const Integers beats_above = Beats(distance, point, above, above_point);
      distances[i] = beats_above ? above : beats ? distance : distances[i];
      points[i] = beats_above ? above_point : beats ? point : points[i];
      beats = beats_above;
    }
    distances[0] = beats ? distance : distances[0];
    points[0] = beats ? point : points[0];
  }

  static TFSC_INLINE uint32_t LanesOf(Integers is_set) {
#ifdef TFSC_SIGNS_OF_WORDS
    return sizeof(T) == 4 ? TFSC_SIGNS_OF_WORDS(is_set) : TFSC_SIGNS_OF_DOUBLE_WORDS(is_set);
#else
    uint32_t lanes = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes |= is_set[lane] & 1 << lane;
    return lanes;
#endif
  }

  static TFSC_INLINE uint32_t LanesAtMost(V values, V bounds) { return LanesOf(values <= bounds); }

  // Distances are never negative, so their bits sort as they do. Taking 1 off the bits of one that
  // has the lower index makes a tie a win, in a single comparison.
  static TFSC_INLINE Integers Beats(V distance, Integers point, V other, Integers other_point) {
    const Integers bits = (Integers)distance;
    return (point < other_point ? bits - 1 : bits) < (Integers)other;
  }

  static TFSC_INLINE V Greater(V a, V b) { return a > b ? a : b; }
  static TFSC_INLINE V Magnitude(V x) {
    return (V)((Integers)x & std::numeric_limits<Integer>::max());
  }

  TFSC_INLINE V Length(V x, V y, V z) const {
    if (metric_ == Metric::kL2) {
      x *= x, y *= y, z *= z;
      TFSC_ROUND_NOW(x);
      TFSC_ROUND_NOW(y);
      TFSC_ROUND_NOW(z);
      return x + y + z;
    }
    x = Magnitude(x), y = Magnitude(y), z = Magnitude(z);
    return metric_ == Metric::kL1 ? x + y + z : Greater(Greater(x, y), z);
  }

  TFSC_INLINE V Distances(const TreePoint<T>& point) const {
    return Length(point.at[0] - at_[0], point.at[1] - at_[1], point.at[2] - at_[2]);
  }

  TFSC_INLINE V Distances(const TreeNode<T>& box) const {
    V gaps[3];
    TFSC_UNROLL
    for (int d = 0; d < 3; ++d) {
      gaps[d] = Greater(Greater(box.low[d] - at_[d], at_[d] - box.high[d]), V{});
    }
    return Length(gaps[0], gaps[1], gaps[2]);
  }

  // NaN in the lanes whose query is exactly at `spot`.
  TFSC_INLINE V UnlessAt(const T* spot, V distances) const {
    V result = Broadcast<T>(NAN);
    TFSC_UNROLL
    for (int d = 0; d < 3; ++d) result = at_[d] != spot[d] ? distances : result;
    return result;
  }

  TFSC_INLINE V DistancesThatCount(const TreePoint<T>& point) const {
    return s_.ignore_query_point ? UnlessAt(point.at, Distances(point)) : Distances(point);
  }

  TFSC_INLINE V Bounds() const {
    V bounds = Broadcast(T{-1});
    for (int lane = 0; lane < count_; ++lane) bounds[lane] = s_.Bound(queries_[lane].index);
    return bounds;
  }

  TFSC_INLINE bool NextLeaf(TreeWalk<T>& walk, V bounds) const {
    while (walk.Next()) {
      const TreeNode<T>& node = walk.node();
      V distances = Distances(node);
      if (s_.ignore_query_point && node.IsOneSpot()) distances = UnlessAt(node.low, distances);
      if (!LanesAtMost(distances, bounds)) continue;
      if (walk.is_leaf()) return true;
      walk.Descend();
    }
    return false;
  }

  const SearchView<T> s_;
  const Metric metric_;
  const int64_t first_;
  const int count_;
  const TreePoint<T>* const queries_;
  V at_[3] = {};
};

template <class T, class Base>
class SearchKernels : public Base {
  using View = SearchView<WideOf<T>>;
  static constexpr bool kSearches = std::is_floating_point_v<T>;

 public:
  void CountWithin(const View& search, int64_t begin, int64_t end) const override {
    if constexpr (kSearches) {
      for (; begin < end; begin += kLanes<T>) QueryPacket<T>(search, begin, end).CountWithin();
    }
  }

  void ListWithin(const View& search, int64_t begin, int64_t end) const override {
    if constexpr (kSearches) {
      std::vector<uint64_t> found, spare;
      for (; begin < end; begin += kLanes<T>) {
        QueryPacket<T>(search, begin, end).ListWithin(found, spare);
      }
    }
  }

  void ListNearest(const View& search, int64_t begin, int64_t end) const override {
    if constexpr (kSearches) {
      for (; begin < end; begin += kLanes<T>) QueryPacket<T>(search, begin, end).ListNearest();
    }
  }
};
