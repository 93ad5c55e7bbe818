#include "cc/core/faults.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "cc/core/error.h"

namespace tfsc {

void FailOnIndex(const IndexRule& rule, int64_t position, int64_t value) {
  std::string place = std::to_string(position / rule.columns);
  if (rule.columns > 1) place += ", " + std::to_string(position % rule.columns);
  Require(rule.low <= rule.high, rule.name, "[", place, "]: is ", value, ", but must be ",
          rule.meaning, ", and there are none.");
  Fail(rule.name, "[", place, "]: is ", value, ", but must be ", rule.meaning, " from ", rule.low,
       " to ", rule.high, ".");
}

void FailOnVoxel(int64_t row, const int32_t* voxel, const Stride& stride) {
  Require(voxel[0] >= 0 && voxel[0] < kMaxBatchSize, "coordinates: row ", row, " has batch index ",
          voxel[0], ", but it must be from 0 to ", kMaxBatchSize - 1,
          ". The batch index is the first column.");
  Fail("coordinates: row ", row, " is ", FormatTuple(voxel, 1 + stride.size()),
       ", which is not a multiple of tensor_stride ", FormatTuple(stride),
       ". Coordinates stay in finest-level units.");
}

void FailOnPosition(int64_t row, const double* position, int rank) {
  const std::string text = FormatTuple(position, rank);
  Require(std::all_of(position, position + rank, [](double x) { return std::isfinite(x); }),
          "positions: row ", row, " is ", text,
          ", which is not finite. Drop NaN and infinite points first, as sc.data.quantize does.");
  Fail("positions: row ", row, " is ", text,
       ", whose voxel is outside int32. Subtract an origin or use a larger voxel_size.");
}

void FailOnStep(const int32_t* voxel, const int64_t* step, int rank) {
  Fail("coordinates: expanding ", FormatTuple(voxel, 1 + rank), " by ", FormatTuple(step, rank),
       " gives a voxel outside int32.");
}

void FailOnBox(const char* name, int64_t row, const std::vector<double>& box) {
  const std::string text = FormatTuple(box);
  Require(std::all_of(box.begin(), box.end(), [](double x) { return std::fabs(x) <= FLT_MAX; }),
          name, ": row ", row, " is ", text,
          ", which has a value that is NaN, infinite or beyond float32. Drop such boxes first.");
  Fail(name, ": row ", row, " is ", text,
       ", which has a negative size. A box is x, y, z, length, width, height and heading.");
}

void FailOnScore(int64_t row) {
  Fail("scores: row ", row, " is NaN, which cannot be ranked. Drop such boxes first.");
}

void RequireRowSplits(const int64_t* splits, int64_t count, int64_t entries, const char* name) {
  Require(count > 0, name, ": is empty, but needs one entry more than there are rows.");
  Require(splits[0] == 0, name, "[0]: is ", splits[0], ", but must be 0.");
  if (const int64_t* fall = std::is_sorted_until(splits, splits + count); fall != splits + count) {
    Fail(name, "[", fall - splits, "]: is ", *fall, ", below the ", fall[-1],
         " before it. Row splits must never fall.");
  }
  Require(splits[count - 1] == entries, name, "[", count - 1, "]: is ", splits[count - 1],
          ", but the last split must be the list's length, ", entries, ".");
}

void RequireRowCount(int64_t rows) {
  Require(rows <= kMaxRows, "coordinates: ", rows, " rows exceed the limit of ", kMaxRows, ".");
}

void RequirePairCount(int64_t pairs) {
  Require(pairs <= kMaxPairs, "offsets: the kernel map exceeds the limit of ", kMaxPairs,
          " pairs.");
}

void RequireReachCount(int64_t rows, int64_t pairs) {
  Require(pairs <= kMaxPairs, "expand: these offsets give ", rows, " voxels ", pairs,
          " pairs, which exceed the limit of ", kMaxPairs, ".");
}

void RequireInt32Cells(const Box& box, const Stride& stride) {
  for (int c = 1; c < box.columns; ++c) {
    Require(box.low[c] * stride[c - 1] >= kInt32Min, "coordinates: at tensor stride ",
            stride[c - 1], ", axis ", c - 1, " rounds down to ", box.low[c] * stride[c - 1],
            ", which is outside int32.");
  }
}

}  // namespace tfsc
