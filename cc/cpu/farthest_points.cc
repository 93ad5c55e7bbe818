// Farthest-point sampling, with a thread for each cloud.
#include "cc/core/farthest_points.h"

#include "cc/cpu/algorithms.h"

namespace tfsc::cpu {

// The cloud's farthest point under a node, now that `newest` is chosen.
template <class T>
static Candidate<T> Visit(const SamplingView<T>& view, int64_t cloud, int32_t newest, int64_t node,
                          int depth) {
  const int height = view.leaf_depth - depth;
  const int64_t start = ((node << height) - view.tree.leaves) << kLeafBits;
  if (start >= view.splits[cloud + 1] ||
      start + (int64_t{kLeafPoints} << height) <= view.splits[cloud]) {
    return Candidate<T>::None();
  }
  Candidate<T>& known = view.Farthest(cloud, node, depth);
  if (!view.IsAffected(node, known, newest)) return known;
  if (height == 0) return known = view.Refresh(cloud, node, newest);
  return known = Visit(view, cloud, newest, 2 * node, depth + 1)
                     .Or(Visit(view, cloud, newest, 2 * node + 1, depth + 1));
}

template <class T>
static void ChooseFarthest(CpuBackend& backend, const SamplingView<T>& view) {
  backend.ForTasks(view.clouds, backend.threads(), [&](int64_t cloud, int) {
    const int64_t first = view.chosen_splits[cloud];
    for (int64_t i = first; i < view.chosen_splits[cloud + 1]; ++i) {
      view.chosen[i] =
          i == first ? view.splits[cloud] : Visit(view, cloud, view.chosen[i - 1], 1, 0).index;
    }
  });
}

Array<int32_t> CpuBackend::FarthestPoints(const Sampling& job) {
  return FarthestPointsOn(*this, job);
}

}  // namespace tfsc::cpu
