// Loops over plain arrays.
#pragma once

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"

namespace tfsc {

template <class Wide, class Device>
void ReciprocalsOf(Device& device, const void* divisors, const int64_t* splits, int64_t count,
                   void* reciprocals) {
  ForEach(device, count, [=] TFSC_ON_DEVICE(int64_t i) {
    const Wide divisor =
        divisors ? static_cast<const Wide*>(divisors)[i] : Wide(splits[i + 1] - splits[i]);
    static_cast<Wide*>(reciprocals)[i] = divisor == 0 ? 1 : 1 / divisor;
  });
}

template <class Device>
void AnyBackend<Device>::Reciprocals(FloatType type, const void* divisors,
                                     const int64_t* row_splits, int64_t count, void* reciprocals) {
  (type == FloatType::kFloat64
       ? ReciprocalsOf<double, Device>
       : ReciprocalsOf<float, Device>)(self(), divisors, row_splits, count, reciprocals);
}

template <int kBytes>
struct alignas(kBytes) Word {
  char bytes[kBytes];
};

template <int kBytes, class Device>
void GatherWords(Device& device, const void* from, int64_t row_bytes, const Array<int32_t>& rows,
                 void* to) {
  const int64_t words = row_bytes / kBytes;
  ForEachCell(device, rows.size(), words, 1,
              [=, sources = rows.data()] TFSC_ON_DEVICE(int64_t row, int64_t word) {
                static_cast<Word<kBytes>*>(to)[row * words + word] =
                    static_cast<const Word<kBytes>*>(from)[sources[row] * words + word];
              });
}

template <class Device>
void AnyBackend<Device>::GatherRows(const void* from, int64_t row_bytes, const Array<int32_t>& rows,
                                    void* to) {
  const auto bits = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | row_bytes;
  (bits % 16 == 0  ? GatherWords<16, Device>
   : bits % 4 == 0 ? GatherWords<4, Device>
                   : GatherWords<1, Device>)(self(), from, row_bytes, rows, to);
}

template <class Device>
void AnyBackend<Device>::WidenIndices(const Array<int32_t>& indices, int64_t* to) {
  ForEach(self(), indices.size(),
          [=, from = indices.data()] TFSC_ON_DEVICE(int64_t i) { to[i] = from[i]; });
}

template <class Device>
Array<int32_t> AnyBackend<Device>::BatchIndices(const CoordinateSet& set) {
  const Array<int32_t> indices(*this, set.size);
  const int64_t columns = set.columns();
  ForEach(self(), set.size,
          [=, from = set.coordinates.data(), to = indices.data()] TFSC_ON_DEVICE(int64_t row) {
            to[row] = from[row * columns];
          });
  return indices;
}

}  // namespace tfsc
