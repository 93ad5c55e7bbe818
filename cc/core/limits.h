// The sizes past which input is refused. docs/limits.md lists them for users.
#pragma once

#include <cstdint>
#include <limits>

namespace tfsc {

inline constexpr int64_t kInt32Min = std::numeric_limits<int32_t>::min();
inline constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

inline constexpr int kMaxRank = 7;
inline constexpr int64_t kMaxRows = kInt32Max;
inline constexpr int64_t kMaxPairs = kInt32Max;
inline constexpr int64_t kMaxKernelVolume = 1 << 17;
inline constexpr int64_t kMaxBatchSize = 1 << 24;
inline constexpr int64_t kMaxBoxes = 1 << 26;
inline constexpr int64_t kMaxHeadWidth = 512;
inline constexpr int64_t kMaxQuantizedChannels = 1 << 16;  // so that an int32 holds any sum

}  // namespace tfsc
