// Groups of rows that attend to each other: what attention runs over.
#pragma once

#include <memory>
#include <vector>

#include "cc/core/curve.h"
#include "cc/core/manager.h"

namespace tfsc {

// How to choose a curve for a set.
struct CurveRule {
  bool hilbert;
  bool exchanges_axes;
  int64_t depth;   // -1 for the least that holds the set, and -2 for that of each item
  int64_t margin;  // that the least depth leaves above the largest cell

  Curve For(const CoordinateSet& set) const;
};

// Immutable. Every row is a query in exactly one segment.
class Segments : public Placed<Segments> {
 public:
  // `spans` and `rows` are known to be valid.
  Segments(Backend& backend, const std::vector<Span>& spans, Array<int32_t> rows);
  std::shared_ptr<Segments> CopyTo(Backend& backend) const;

  // A segment for each range of places that is not empty. The splits are valid, and on the host.
  static std::shared_ptr<Segments> FromSplits(Backend& backend, const std::vector<int64_t>& splits,
                                              Array<int32_t> rows);

  // The next two are remembered by the manager, and check their arguments.

  // Each item's voxels in the curve's order, cut into runs of `size` or, with `shrink`, of the
  // smallest item's size if that is less. A short last run borrows keys from the one before it.
  static std::shared_ptr<Segments> Patches(Backend& backend, Manager& manager, const Stride& stride,
                                           const CurveRule& rule, int64_t size, bool shrink);
  // The voxels of each window floor((cell + shift) / size), or of each item if `size` is empty.
  static std::shared_ptr<Segments> Windows(Backend& backend, Manager& manager, const Stride& stride,
                                           const Stride& size, const Offsets& shift);

  // Attention over these segments, for the caller to complete.
  Attention StartAttention() const { return {spans_.data(), spans_.size(), rows_.data(), size_}; }

  int64_t size() const { return size_; }
  const Array<Span>& spans() const { return spans_; }
  // The row at each place; empty if that is the place itself.
  const Array<int32_t>& rows() const { return rows_; }

 private:
  int64_t size_;
  Array<Span> spans_;
  Array<int32_t> rows_;
};

}  // namespace tfsc
