// Errors about values. A back end finds the first fault; its wording is the same on all of them.
// Pointers refer to host memory.
#pragma once

#include <cstdint>

#include "cc/core/backend.h"

namespace tfsc {

[[noreturn]] void FailOnIndex(const IndexRule& rule, int64_t position, int64_t value);
[[noreturn]] void FailOnVoxel(int64_t row, const int32_t* voxel, const Stride& stride);
[[noreturn]] void FailOnPosition(int64_t row, const double* position, int rank);
[[noreturn]] void FailOnStep(const int32_t* voxel, const int64_t* step, int rank);
[[noreturn]] void FailOnBox(const char* name, int64_t row, const std::vector<double>& box);
[[noreturn]] void FailOnScore(int64_t row);

// Each of these returns if there is no fault.

void RequireRowSplits(const int64_t* splits, int64_t count, int64_t entries, const char* name);
void RequireRowCount(int64_t rows);
void RequirePairCount(int64_t pairs);
void RequireReachCount(int64_t rows, int64_t pairs);
void RequireInt32Cells(const Box& box, const Stride& stride);

}  // namespace tfsc
