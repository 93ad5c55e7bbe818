// What all back ends share of farthest-point sampling.
//
// Each node of the search's tree knows which of its points is farthest from those chosen so far. A
// newly chosen point changes nothing in a node that is farther from it than that, so few are read.
#pragma once

#include "cc/core/find_neighbors.h"

namespace tfsc {

template <class T>
struct Candidate {
  T distance;  // squared, to the nearest chosen point; -1 once it is chosen itself
  int32_t index;

  static TFSC_ANYWHERE Candidate None() { return {-1, INT32_MAX}; }
  TFSC_ANYWHERE Candidate Or(const Candidate& other) const {
    const bool loses =
        other.distance > distance || (other.distance == distance && other.index < index);
    return loses ? other : *this;
  }
};

template <class T>
struct SamplingView {
  // A node may span clouds, so each has its own slot for it. The root's depth is 0.
  TFSC_ANYWHERE Candidate<T>& Farthest(int64_t cloud, int64_t node, int depth) const {
    return farthest[node + cloud + depth * clouds];
  }

  TFSC_ANYWHERE bool IsAffected(int64_t node, const Candidate<T>& known, int32_t newest) const {
    return Distance(Metric::kL2, tree.nodes[node], positions + 3 * int64_t{newest}) <=
           known.distance;
  }

  // Brings the distances of a leaf's points in one cloud up to date, and gives the farthest.
  TFSC_ANYWHERE Candidate<T> Refresh(int64_t cloud, int64_t node, int32_t newest) const {
    const T* const from = positions + 3 * int64_t{newest};
    const T at[3] = {from[0], from[1], from[2]};
    const int64_t start = (node - tree.leaves) << kLeafBits;
    const int64_t end = -Larger(-start - kLeafPoints, -splits[cloud + 1]);
    Candidate<T> best = Candidate<T>::None();
    for (int64_t i = Larger(start, splits[cloud]); i < end; ++i) {
      const TreePoint<T> point = tree.points[i];
      const T distance = point.index == newest ? -1 : Distance(Metric::kL2, point.at, at);
      const T least = distances[i] = distance < distances[i] ? distance : distances[i];
      best = best.Or({least, point.index});
    }
    return best;
  }

  PointTree<T> tree;
  int leaf_depth;
  const T* positions;
  const int64_t *splits, *chosen_splits;
  int64_t clouds;
  T* distances;  // by place in the tree
  Candidate<T>* farthest;
  int32_t* chosen;
};

template <class T, class Device>
Array<int32_t> FarthestPointsOf(Device& device, const Sampling& job) {
  const T* const positions = static_cast<const T*>(job.positions);
  const int64_t clouds = job.splits.size() - 1;
  RequireFinitePositions(device, positions, job.splits.back(), "positions");
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < clouds; ++i) {
    starts.push_back(starts.back() + std::min(job.count, job.splits[i + 1] - job.splits[i]));
  }
  if (starts.back() == 0) return {};
  const Array<int64_t> splits = device.Upload(job.splits), chosen_splits = device.Upload(starts);
  const auto points = InZOrder(device, positions, job.splits, splits.data());
  const auto nodes = BoundingBoxes(device, points);
  const int depths = BitLength(nodes.size() / 2);
  const Array<T> distances(device, points.size());
  const Array<Candidate<T>> farthest(device, nodes.size() + depths * clouds);
  const Array<int32_t> chosen(device, starts.back());
  ForEach(device, distances.size(),
          [to = distances.data()] TFSC_ON_DEVICE(int64_t i) { to[i] = INFINITY; });
  ForEach(device, farthest.size(),
          [to = farthest.data()] TFSC_ON_DEVICE(int64_t i) { to[i] = {INFINITY, INT32_MAX}; });
  ChooseFarthest(device, SamplingView<T>{{points.data(), nodes.data(), nodes.size() / 2},
                                         depths - 1,
                                         positions,
                                         splits.data(),
                                         chosen_splits.data(),
                                         clouds,
                                         distances.data(),
                                         farthest.data(),
                                         chosen.data()});
  return chosen;
}

// The back end provides ChooseFarthest, which fills `chosen`.
template <class Device>
Array<int32_t> FarthestPointsOn(Device& device, const Sampling& job) {
  return job.type == FloatType::kFloat64 ? FarthestPointsOf<double>(device, job)
                                         : FarthestPointsOf<float>(device, job);
}

}  // namespace tfsc
