// The ops of the domain "tf_sparseconv". Each does what the function of its name in a file does.
#pragma once

#include <vector>

#include "ort/call.h"

namespace tfsc::ort {

// A letter for each argument: I is int64, B is int8, and F and T are float32. An op with a T also
// exists for float64, with "Double" after its name.
struct OpDefinition {
  const char *name, *inputs, *outputs;
  void (*run)(Call& call);
};

const std::vector<OpDefinition>& AllOps();

}  // namespace tfsc::ort
