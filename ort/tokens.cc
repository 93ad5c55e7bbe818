#include "ort/tokens.h"

#include <stdexcept>

namespace tfsc::ort {
namespace {

struct Registry {
  std::mutex mutex;  // which also guards every keeper's tokens
  std::unordered_map<int64_t, HeldMap> maps;
  int64_t last_token = 0;
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

}  // namespace

MapKeeper::~MapKeeper() {
  const std::lock_guard lock(TheRegistry().mutex);
  for (const auto& [thread, token] : tokens_) TheRegistry().maps.erase(token);
}

void MapKeeper::ReleaseLast() {
  std::unique_lock lock(TheRegistry().mutex);
  const auto last = TheRegistry().maps.extract(tokens_[std::this_thread::get_id()]);
  lock.unlock();  // before the map is freed
}

int64_t MapKeeper::Keep(HeldMap held) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.maps.emplace(++registry.last_token, std::move(held));
  return tokens_[std::this_thread::get_id()] = registry.last_token;
}

HeldMap MapKeeper::Find(int64_t token) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().maps.find(token);
  if (found != TheRegistry().maps.end()) return found->second;
  throw std::invalid_argument("map: was not made by this library in this run.");
}

}  // namespace tfsc::ort
