// Fusion and the memory pool act on the whole process, so an environment variable turns each off.
#pragma once

#include <cstdlib>
#include <string_view>

#include "ops/status.h"

namespace tfsc::ops {

inline bool IsSwitchedOn(const char* variable) {
  const char* const set = std::getenv(variable);
  const std::string_view value = set ? set : "";
  if (value != "" && value != "0" && value != "1") {
    Refuse("The environment variable ", variable, " must be 0 or 1, but is '", set, "'.");
  }
  return value != "0";
}

inline bool UsesFusion() {
  static const bool on = IsSwitchedOn("TFSC_FUSION");
  return on;
}

inline bool UsesMemoryPool() {
  static const bool on = IsSwitchedOn("TFSC_MEMORY_POOL");
  return on;
}

}  // namespace tfsc::ops
