#include "ort/kept.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "cc/cpu/backend.h"

namespace tfsc::ort {
namespace {

using namespace operations;

// A run that fails leaves its maps unread. They go after so many further runs at the latest.
constexpr size_t kMostRuns = 256;

struct MapEntry {
  int64_t* readers;  // its node's
  const void* place;
  int64_t reads = 0;
  HeldMap held{};
};

struct Registry {
  std::mutex mutex;  // which also guards the members of every KeptMaps and KeptSets
  std::unordered_map<int64_t, MapEntry> maps;
  int64_t last_token = 0;
  std::vector<std::weak_ptr<Manager>> sets;
};

// It is never destroyed, because a session may outlive the statics of this library.
Registry& TheRegistry() {
  static Registry& registry = *new Registry;
  return registry;
}

bool HasVoxels(Backend& backend, Manager& manager, const Input& voxels) {
  const OwnedOutput own(backend);
  GetCoordinates(backend, manager, manager.root().stride, own);
  const auto* const given = static_cast<const int64_t*>(voxels.data);
  return own.tensor().shape == voxels.shape &&
         std::equal(given, given + voxels.size(), static_cast<const int32_t*>(own.tensor().data));
}

}  // namespace

KeptMaps::~KeptMaps() {
  const std::lock_guard lock(TheRegistry().mutex);
  for (const int64_t token : tokens_) TheRegistry().maps.erase(token);
}

int64_t KeptMaps::Open(const void* place) {
  Registry& registry = TheRegistry();
  std::vector<HeldMap> freed;  // after the lock is released
  const std::lock_guard lock(registry.mutex);
  for (const int64_t token : tokens_) {
    MapEntry& entry = registry.maps.at(token);
    // A tensor whose memory has been given to another is dead.
    const bool is_done = entry.place == place || (entry.reads > 0 && entry.reads == readers_);
    if (entry.held.map && is_done) freed.push_back(std::exchange(entry.held, {}));
  }
  if (tokens_.size() == kMostRuns) {
    freed.push_back(registry.maps.extract(tokens_.front()).mapped().held);
    tokens_.pop_front();
  }
  registry.maps.emplace(++registry.last_token, MapEntry{&readers_, place});
  return tokens_.emplace_back(registry.last_token);
}

void KeptMaps::Fill(int64_t token, const HeldMap& held) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().maps.find(token);
  if (found != TheRegistry().maps.end()) found->second.held = held;
}

HeldMap KeptMaps::Read(int64_t token) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().maps.find(token);
  if (found == TheRegistry().maps.end()) return {};
  MapEntry& entry = found->second;
  if (++entry.reads == *entry.readers) return std::exchange(entry.held, {});
  *entry.readers = std::max(*entry.readers, entry.reads);
  return entry.held;
}

void KeptSets::Clear() {
  std::vector<std::shared_ptr<Manager>> freed;  // after the lock is released
  const std::lock_guard lock(TheRegistry().mutex);
  freed.swap(managers_);
}

void KeptSets::Keep(const std::shared_ptr<Manager>& manager) {
  const std::lock_guard lock(TheRegistry().mutex);
  auto& sets = TheRegistry().sets;
  const auto is_freed = [](const auto& each) { return each.expired(); };
  sets.erase(std::remove_if(sets.begin(), sets.end(), is_freed), sets.end());
  sets.push_back(manager);
  managers_.push_back(manager);
}

std::shared_ptr<Manager> KeptSets::ManagerOf(Backend& backend, const Input& voxels,
                                             const Stride& stride, bool any_stride) {
  std::unique_lock lock(TheRegistry().mutex);
  const auto sets = TheRegistry().sets;
  lock.unlock();
  for (auto each = sets.rbegin(); each != sets.rend(); ++each) {
    const auto known = each->lock();
    const bool fits = known && (any_stride || known->root().stride == stride);
    if (fits && HasVoxels(backend, *known, voxels)) return WithoutMemo(backend, *known);
  }
  const auto made = MakeManager(backend, voxels, stride, -1, false, OwnedOutput(backend));
  Keep(made);
  return WithoutMemo(backend, *made);
}

}  // namespace tfsc::ort
