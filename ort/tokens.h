// How a native map travels between nodes. A runtime passes only tensors, and never says when one
// dies. So a node gives out a number, and keeps the map until the same thread runs that node again.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "cc/operations.h"

namespace tfsc::ort {

struct HeldMap {
  std::shared_ptr<Map> map;
  bool reverse = false;
};

// Each node has one. It is thread-safe.
class MapKeeper {
 public:
  ~MapKeeper();

  // Before a new map is made, so that the two are not held at once.
  void ReleaseLast();
  // Gives the map's token.
  int64_t Keep(HeldMap held);
  // Throws std::invalid_argument for a number that is not, or is no longer, a token.
  static HeldMap Find(int64_t token);

 private:
  std::unordered_map<std::thread::id, int64_t> tokens_;
};

}  // namespace tfsc::ort
