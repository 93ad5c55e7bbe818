// Each cell's place along a space-filling curve.
#pragma once

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/curve.h"

namespace tfsc {

template <class Device>
void AnyBackend<Device>::CurveCodes(const Curve& given, const Array<int32_t>& cells, int64_t* codes,
                                    int32_t* words) {
  const int columns = 1 + given.rank;
  const int64_t rows = cells.size() / columns;
  const int32_t* const from = cells.data();
  // For each item, the complements of its largest magnitude, and of whether it has a negative cell.
  const Array<SharedWord> extents(*this, 2 * given.items);
  SharedWord* const least = extents.data();
  if (least) {
    self().Fill(least, 0xFF, extents.size() * sizeof(SharedWord));
    ForEach(self(), rows, [=, margin = given.margin] TFSC_ON_DEVICE(int64_t row) {
      const int32_t* const cell = from + row * columns;
      for (int c = 1; c < columns; ++c) {
        LowerTo(least + 2 * cell[0], ~SharedWord(Curve::Magnitude(cell[c], cell[c], margin)));
        if (cell[c] < 0) LowerTo(least + 2 * cell[0] + 1, ~SharedWord{1});
      }
    });
  }
  ForEach(self(), rows, [=, curve = given] TFSC_ON_DEVICE(int64_t row) {
    const int32_t* const cell = from + row * columns;
    const int depth =
        least ? Curve::LeastDepth(~least[2 * cell[0]], ~least[2 * cell[0] + 1]) : curve.depth;
    codes ? curve.Write(cell, depth, codes + row)
          : curve.Write(cell, depth, words + row * (1 + curve.words()));
  });
}

}  // namespace tfsc
