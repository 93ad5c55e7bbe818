// Space-filling curves, which put cells that are near each other near in one order.
#pragma once

#include "cc/core/keys.h"
#include "cc/core/voxels.h"

namespace tfsc {

// A cell's code is its place along the curve through a cube of side 2^depth, behind its batch
// index. Only the low `depth` bits of a coordinate are read, so a negative c counts as c + 2^depth.
struct Curve {
  int rank;
  int depth;  // at most 32, with rank * depth at most 128
  bool hilbert;
  bool exchanges_axes;  // the first two
  // Whether each batch item is ordered at the least depth that holds it, with `margin` above its
  // largest cell. `depth` is then the greatest of those.
  bool own_depths = false;
  int64_t margin = 0;

  // What decides the depth of cells from `low` to `high`.
  static TFSC_ANYWHERE int64_t Magnitude(int64_t low, int64_t high, int64_t margin) {
    return std::max(std::max<int64_t>(high, 0) + margin, ~low);
  }
  static TFSC_ANYWHERE int LeastDepth(int64_t magnitude, bool has_negatives) {
    return std::min(BitLength(magnitude) + has_negatives, 32);
  }

  TFSC_ANYWHERE int bits() const { return rank * depth; }

  TFSC_ANYWHERE Key128 Code(const int32_t* cell, int own_depth) const {
    uint32_t axes[kMaxRank] = {};
    for (int d = 0; d < rank; ++d) axes[d] = cell[1 + (exchanges_axes && d < 2 ? 1 - d : d)];
    Key128 place = 0;
    uint32_t parity = 0;
    for (int j = own_depth - 1; j >= 0; --j) {
      const uint32_t lower = (uint32_t{1} << j) - 1;
      uint32_t digit = 0;
      for (int d = 0; d < rank; ++d) {
        const uint32_t bit = axes[d] >> j & 1;
        parity ^= bit;
        digit = digit << 1 | (hilbert ? parity : bit);
        if (!hilbert) continue;
        // Skilling's method: reflects the first axis, or exchanges it with this one.
        const uint32_t exchanged = (axes[0] ^ axes[d]) & lower & (bit - 1);
        axes[d] ^= exchanged;
        axes[0] ^= exchanged | (lower & -bit);
      }
      place = place << rank | digit;
    }
    // Only item 0 can have codes of all 128 bits.
    return cell[0] == 0 ? place : Key128(cell[0]) << bits() | place;
  }
};

}  // namespace tfsc
