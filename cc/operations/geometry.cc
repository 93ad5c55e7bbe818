// Sets, point clouds and maps. Manager and PointCloud check strides and offsets themselves.
#include "cc/core/point_cloud.h"
#include "cc/operations/checks.h"

namespace tfsc::operations {

std::shared_ptr<Manager> MakeManager(Backend& backend, const Input& coordinates,
                                     const Stride& stride, int64_t batch_size,
                                     bool merge_duplicates, const Output& rows) {
  const auto made = Manager::Create(backend, Coordinates(backend, coordinates, stride.size()),
                                    stride, batch_size, merge_duplicates);
  Share(backend, made.rows, rows);
  return made.manager;
}

std::shared_ptr<Manager> WithoutMemo(Backend& backend, Manager& manager) {
  const auto root = manager.On(backend).Set(backend, manager.root().stride);
  return std::make_shared<Manager>(backend.place(), root, manager.batch_size());
}

int64_t BatchSize(const Manager& manager) { return manager.batch_size(); }

int64_t CountVoxels(Backend& backend, Manager& manager, const Stride& stride) {
  return manager.On(backend).Set(backend, stride)->size;
}

void GetCoordinates(Backend& backend, Manager& manager, const Stride& stride,
                    const Output& coordinates) {
  const auto set = manager.On(backend).Set(backend, stride);
  coordinates.Share(backend, ElementType::kInt32, {set->size, set->columns()},
                    set->coordinates.block());
}

std::shared_ptr<Manager> MergeCells(Backend& backend, const Input& coordinates,
                                    const Stride& stride, const Output& voxels,
                                    const Output& rows) {
  CheckStride(stride, stride.size());
  const Array<int32_t> given = Coordinates(backend, coordinates, stride.size());
  const int64_t batch_size = backend.CheckCoordinates(given, Stride(stride.size(), 1));
  const MergedSet merged = backend.MakeSet(given, stride, RowOrder::kSorted);
  voxels.Share(backend, ElementType::kInt32, {merged.set->size, merged.set->columns()},
               merged.set->coordinates.block());
  Share(backend, merged.rows, rows);
  return std::make_shared<Manager>(backend.place(), merged.set, batch_size);
}

void FindRows(Backend& backend, Manager& manager, const Stride& stride, const Input& coordinates,
              const Output& rows) {
  const auto set = manager.On(backend).Set(backend, stride);
  const auto queries = Coordinates(backend, coordinates, set->rank());
  Share(backend, backend.Find(*set, queries, /*containing=*/false), rows);
}

void FindParentRows(Backend& backend, Manager& manager, const Stride& in_stride,
                    const Stride& out_stride, const Output& rows) {
  Share(backend, manager.On(backend).ParentRows(backend, in_stride, out_stride), rows);
}

std::shared_ptr<Manager> Expand(Backend& backend, Manager& manager, const Stride& in_stride,
                                const Stride& out_stride, const Offsets& offsets,
                                const Shape& shape) {
  return manager.On(backend).Expand(backend, in_stride, out_stride, offsets, shape);
}

std::shared_ptr<Manager> Unite(Backend& backend, const std::vector<Manager*>& managers,
                               const Stride& stride) {
  Require(!managers.empty(), "managers: expected at least one.");
  std::vector<Manager*> here;
  for (Manager* manager : managers) here.push_back(&manager->On(backend));
  return Manager::Union(backend, here, stride);
}

std::shared_ptr<PointCloud> MakePointCloud(Backend& backend, const Input& positions,
                                           const std::optional<Input>& batch_index,
                                           const std::vector<double>& voxel_size) {
  RequireRank(positions, 2);
  RequireType(positions, ElementType::kFloat64);
  if (positions.shape[1] != static_cast<int64_t>(voxel_size.size())) {
    Fail(positions.name, ": expected shape [N, ", voxel_size.size(), "], but got ",
         FormatShape(positions.shape), ".");
  }
  Array<int32_t> items;
  if (batch_index) {
    const IntView given = Integers(*batch_index, 1);
    Require(given.size == positions.shape[0], batch_index->name, ": has ", given.size,
            " entries, but positions has ", positions.shape[0], " rows.");
    items = backend.CheckedIndices(given, {batch_index->name, 0, kMaxBatchSize - 1, "an index"});
  }
  const Array<double> kept(backend, positions.size());
  backend.Copy(positions.data, kept.size() * sizeof(double), kept.data());
  return std::make_shared<PointCloud>(backend, kept, items, voxel_size);
}

std::shared_ptr<Manager> VoxelsOf(const PointCloud& cloud) { return cloud.manager(); }

void GetVoxelRows(Backend& backend, PointCloud& cloud, const Output& rows) {
  Share(backend, cloud.On(backend).voxel_rows(), rows);
}

void GetCornerWeights(Backend& backend, PointCloud& cloud, const Stride& stride,
                      const std::optional<Input>& positions, ElementType type,
                      const Output& weights) {
  const bool is_double = type == ElementType::kFloat64;
  Require(is_double || type == ElementType::kFloat32,
          "weights: can be float32 or float64, but not ", NameOf(type), ".");
  const auto bytes = cloud.On(backend).CornerWeights(
      backend, stride, is_double ? FloatType::kFloat64 : FloatType::kFloat32);
  if (positions) Features(*positions).Alike(*positions, cloud.size(), stride.size());
  weights.Share(backend, type, {cloud.size(), int64_t{1} << stride.size()}, bytes.block());
}

std::shared_ptr<Map> MakeKernelMap(Backend& backend, Manager& in, const Stride& in_stride,
                                   Manager& out, const Stride& out_stride, const Offsets& offsets) {
  return in.On(backend).KernelMap(backend, in_stride, out.On(backend), out_stride, offsets);
}

std::shared_ptr<Map> MakeAlignment(Backend& backend, Manager& in, Manager& out,
                                   const Stride& stride) {
  return in.On(backend).Alignment(backend, stride, out.On(backend));
}

std::shared_ptr<Map> MakeBatchMap(Backend& backend, Manager& manager, const Stride& stride) {
  return manager.On(backend).BatchMap(backend, stride);
}

std::shared_ptr<Map> MakeGatherMap(Backend& backend, const Input& rows, int64_t inputs) {
  RequireRank(rows, 1);
  Input table = rows;
  table.shape.push_back(1);
  return MakeTableMap(backend, table, inputs);
}

std::shared_ptr<Map> MakeTableMap(Backend& backend, const Input& table, int64_t inputs) {
  Require(inputs >= 0 && inputs <= kMaxRows, "inputs: expected 0 to ", kMaxRows, ", but got ",
          inputs, ".");
  const IntView cells = Integers(table, 2);
  const int64_t width = table.shape[1];
  Require(width >= 1, table.name, ": must have a column.");
  const auto rows = backend.CheckedIndices(cells, {table.name, -1, inputs - 1, "a row", width});
  return Map::FromTable(backend, rows, width, inputs);
}

std::shared_ptr<Map> MakeIdentityMap(Backend& backend, int64_t rows) {
  Require(rows >= 0 && rows <= kMaxRows, "rows: expected 0 to ", kMaxRows, ", but got ", rows, ".");
  return std::make_shared<Map>(backend.place(), rows);
}

std::shared_ptr<Map> MakePointMap(Backend& backend, PointCloud& cloud, Manager& voxels,
                                  const Stride& stride, bool linear) {
  return cloud.On(backend).VoxelMap(backend, voxels.On(backend), stride, linear);
}

void GetLists(Backend& backend, DirectedMap over, const Output& index, const Output& element,
              const Output& row_splits) {
  const Lists& lists = over.map.On(backend).GetLists(backend, over.reverse);
  Share(backend, lists.index, index);
  Share(backend, lists.element, element);
  Share(backend, lists.row_splits, row_splits);
}

void Prebuild(Backend& backend, DirectedMap over, bool for_convolution) {
  Map& map = over.map.On(backend);
  if (for_convolution) {
    map.GetPlan(backend, over.reverse);
  } else {
    map.GetLists(backend, over.reverse);
  }
}

}  // namespace tfsc::operations
