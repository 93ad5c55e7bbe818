// Groups too narrow to fill a vector are convolved several at a time, as one wider group whose
// filter is zero between them.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cc/cpu/backend.h"

namespace tfsc::cpu {

template <class Wide>
class Bundles {
 public:
  Bundles(CpuBackend& backend, const Kernels<Wide>& kernels, const Convolution& conv)
      : backend_(backend), conv_(conv), size_(BestSize(conv, kernels.lanes())) {}

  // An equal convolution, which is valid while this object lives.
  Convolution WithFilter() {
    if (size_ == 1 || !HasFiniteFeatures()) return conv_;  // zero times infinity is not zero
    filter_ = NewFilter();
    std::fill(filter_.begin(), filter_.end(), Wide{0});
    ForPieces([&](int64_t given, int64_t bundled, int64_t count) {
      std::copy_n(static_cast<const Wide*>(conv_.filter) + given, count, &filter_[bundled]);
    });
    return Bundled();
  }

  // Runs compute(convolution, its filter's gradient), and keeps what lies within the given groups.
  template <class Compute>
  void FilterGradient(Wide* gradient, const Compute& compute) const {
    if (size_ == 1) return compute(conv_, gradient);
    const Array<Wide> whole = NewFilter();
    compute(Bundled(), whole.data());
    ForPieces([&](int64_t given, int64_t bundled, int64_t count) {
      std::copy_n(&whole[bundled], count, gradient + given);
    });
  }

 private:
  // The number of groups in a bundle.
  static int64_t BestSize(const Convolution& conv, int64_t lanes) {
    constexpr int64_t kProductsPerSum = 6;  // what adding a vector to a tile's sums costs
    const int64_t depth = conv.in_channels / conv.groups, columns = conv.out_channels / conv.groups;
    if (depth == 1 && columns == 1) return 1;  // depthwise, which has a loop of its own
    const auto cost = [&](int64_t size) {
      return 1.0 * conv.groups / size * CeilDiv(size * columns, lanes) *
             (size * depth + kProductsPerSum);
    };
    int64_t best = 1;
    for (int64_t size = 2; size <= conv.groups; ++size) {
      if (conv.groups % size == 0 && cost(size) < cost(best)) best = size;
    }
    return best;
  }

  bool HasFiniteFeatures() const {
    std::vector<Wide> sums(conv_.in_channels);
    const int64_t rows = static_cast<const TiledPlan&>(*conv_.plan).inputs;
    backend_.ColumnSums(conv_.type, conv_.features, rows, conv_.in_channels, sums.data());
    return std::all_of(sums.begin(), sums.end(), [](Wide sum) { return std::isfinite(sum); });
  }

  Convolution Bundled() const {
    Convolution bundled = conv_;
    bundled.groups /= size_;
    bundled.filter = filter_.data();
    return bundled;
  }

  Array<Wide> NewFilter() const {
    return {backend_,
            conv_.kernel_volume * (conv_.in_channels / conv_.groups * size_) * conv_.out_channels};
  }

  // Gives body(place in the given filter, place in the bundled one, length) each row of each group.
  template <class Body>
  void ForPieces(const Body& body) const {
    const bool transposed = conv_.transpose_filter;
    const int64_t rows = (transposed ? conv_.out_channels : conv_.in_channels) / conv_.groups;
    const int64_t width = transposed ? conv_.in_channels : conv_.out_channels;
    const int64_t count = width / conv_.groups;
    for (int64_t element = 0; element < conv_.kernel_volume; ++element) {
      for (int64_t group = 0; group < conv_.groups; ++group) {
        const int64_t given = element * rows, bundled = (element * size_ + group % size_) * rows;
        for (int64_t row = 0; row < rows; ++row) {
          body((given + row) * width + group * count, (bundled + row) * width + group * count,
               count);
        }
      }
    }
  }

  CpuBackend& backend_;
  const Convolution& conv_;
  const int64_t size_;
  Array<Wide> filter_;
};

}  // namespace tfsc::cpu
