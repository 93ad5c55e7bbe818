#include "cc/core/point_cloud.h"

#include <cmath>
#include <utility>

#include "cc/core/error.h"

namespace tfsc {
namespace {

Offsets CellCorners(int rank) {
  Offsets corners;
  for (int corner = 0; corner < 1 << rank; ++corner) {
    for (int d = rank - 1; d >= 0; --d) corners.push_back(corner >> d & 1);
  }
  return corners;
}

}  // namespace

PointCloud::PointCloud(Backend& backend, Array<double> positions, Array<int32_t> batch_index,
                       std::vector<double> voxel_size)
    : Placed(backend.place()),
      positions_(std::move(positions)),
      batch_index_(std::move(batch_index)),
      voxel_size_(std::move(voxel_size)) {
  const int64_t rank = voxel_size_.size();
  Require(rank >= 1 && rank <= kMaxRank && positions_.size() % rank == 0,
          "positions: expected 1 to ", kMaxRank, " columns, but got ", rank, ".");
  for (const double size : voxel_size_) {
    Require(size > 0 && std::isfinite(size), "voxel_size: must be positive and finite, but got ",
            size, ".");
  }
  const int64_t rows = positions_.size() / rank;
  Require(batch_index_.empty() || batch_index_.size() == rows, "batch_index: has ",
          batch_index_.size(), " entries, but positions has ", rows, " rows.");
  voxels_ = Manager::Create(backend, backend.Quantize(positions_, batch_index_, voxel_size_),
                            Stride(rank, 1), -1, /*merge_duplicates=*/true);
}

PointCloud::PointCloud(Backend& backend, const PointCloud& original)
    : Placed(backend.place()),
      positions_(backend.Bring(original.positions_, original.place())),
      batch_index_(backend.Bring(original.batch_index_, original.place())),
      voxel_size_(original.voxel_size_),
      voxels_{original.manager()->On(backend).shared_from_this(),
              backend.Bring(original.voxel_rows(), original.place())} {}

std::shared_ptr<Map> PointCloud::VoxelMap(Backend& backend, Manager& target, const Stride& stride,
                                          bool linear) {
  const auto key = MakeKey(Cached::kPointMap, stride, Memo::Key{linear});
  return memo_.Get<Map>(key, {&target.memo()}, [&] {
    const auto cells = manager()->Set(backend, stride);
    const int rank = cells->rank();
    const auto voxels = target.KernelMap(backend, stride, *manager(), stride,
                                         linear ? CellCorners(rank) : Offsets(rank, 0));
    Array<int32_t> rows = voxels_.rows;
    if (cells.get() != &manager()->root()) {  // one search serves all the points of a voxel
      const Array<int32_t> parents = manager()->ParentRows(backend, Stride(rank, 1), stride);
      rows = Array<int32_t>(backend, size());
      backend.GatherRows(parents.data(), sizeof(int32_t), voxels_.rows, rows.data());
    }
    const int64_t width = voxels->kernel_volume();
    return Map::FromTable(backend, backend.Tabulate(voxels->GetLists(backend, false), rows, width),
                          width, voxels->inputs(false));
  });
}

Array<char> PointCloud::CornerWeights(Backend& backend, const Stride& stride, FloatType wide_type) {
  const auto key = MakeKey(Cached::kCornerWeights, stride, Memo::Key{SizeOf(wide_type)});
  return *memo_.Get<Array<char>>(key, {}, [&] {
    const int rank = manager()->Set(backend, stride)->rank();
    const auto weights =
        std::make_shared<Array<char>>(backend, (size() << rank) * SizeOf(wide_type));
    backend.CornerWeights(positions_, voxel_size_, stride, wide_type, weights->data());
    return weights;
  });
}

}  // namespace tfsc
