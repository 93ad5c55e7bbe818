#include "cc/core/manager.h"

#include <algorithm>
#include <utility>

#include "cc/core/error.h"

namespace tfsc {

void CheckStride(const Stride& stride, size_t rank) {
  Require(rank >= 1 && rank <= kMaxRank, "coordinates: expected 1 to ", kMaxRank,
          " spatial axes, but got ", rank, ".");
  if (stride.size() != rank || *std::min_element(stride.begin(), stride.end()) < 1) {
    Fail("tensor_stride: expected ", rank, " positive integers, but got ", FormatTuple(stride),
         ".");
  }
}

namespace {

bool IsMultiple(const Stride& coarse, const Stride& fine) {
  return std::equal(coarse.begin(), coarse.end(), fine.begin(),
                    [](int32_t a, int32_t b) { return a % b == 0; });
}

void CheckKernel(const Stride& in_stride, const Stride& out_stride, const Offsets& offsets) {
  const size_t rank = in_stride.size();
  CheckStride(out_stride, rank);
  for (size_t d = 0; d < rank; ++d) {
    if (in_stride[d] % out_stride[d] != 0 && out_stride[d] % in_stride[d] != 0) {
      Fail("out_stride: on each axis one tensor stride must be a multiple of the other, but got ",
           FormatTuple(in_stride), " and ", FormatTuple(out_stride), ".");
    }
  }
  Require(!offsets.empty() && offsets.size() % rank == 0 &&
              static_cast<int64_t>(offsets.size() / rank) <= kMaxKernelVolume,
          "offsets: expected 1 to ", kMaxKernelVolume, " rows of ", rank, ", but got ",
          offsets.size(), " values.");
  for (const int64_t offset : offsets) {
    Require(offset >= -kInt32Max && offset <= kInt32Max, "offsets: ", offset, " is outside int32.");
  }
}

[[noreturn]] void FailOnDuplicate(Backend& backend, const MergedSet& merged) {
  // Until the first repeat, rows are numbered by their own position.
  const auto rows = backend.Download(merged.rows.data(), merged.rows.size());
  int64_t repeat = 0;
  while (rows[repeat] == repeat) ++repeat;
  const int64_t columns = merged.set->columns();
  const auto voxel =
      backend.Download(merged.set->coordinates.data() + rows[repeat] * columns, columns);
  Fail("coordinates: rows ", rows[repeat], " and ", repeat, " are both ", FormatTuple(voxel),
       ". Pass duplicates=\"mean\" to merge them.");
}

}  // namespace

Manager::Manager(const Place& place, std::shared_ptr<const CoordinateSet> root, int64_t batch_size)
    : Placed(place), root_(std::move(root)), batch_size_(batch_size) {}

std::shared_ptr<Manager> Manager::CopyTo(Backend& backend) const {
  return std::make_shared<Manager>(backend.place(), backend.Bring(*root_, place()), batch_size_);
}

Manager::Created Manager::Create(Backend& backend, const Array<int32_t>& coordinates,
                                 const Stride& stride, int64_t batch_size, bool merge_duplicates) {
  CheckStride(stride, stride.size());
  Require(batch_size >= -1 && batch_size <= kMaxBatchSize, "batch_size: expected 0 to ",
          kMaxBatchSize, ", but got ", batch_size, ".");
  const int64_t least = backend.CheckCoordinates(coordinates, stride);
  if (batch_size == -1) batch_size = least;
  Require(batch_size >= least, "batch_size: is ", batch_size,
          ", but the coordinates hold batch index ", least - 1, ".");
  const MergedSet merged = backend.MakeSet(coordinates, stride, RowOrder::kFirstAppearance);
  if (!merge_duplicates && merged.set->size < merged.rows.size()) FailOnDuplicate(backend, merged);
  return {std::make_shared<Manager>(backend.place(), merged.set, batch_size), merged.rows};
}

std::shared_ptr<const CoordinateSet> Manager::Set(Backend& backend, const Stride& stride) {
  if (stride == root_->stride) return root_;
  CheckStride(stride, root_->rank());
  if (!IsMultiple(stride, root_->stride)) {
    Fail("tensor_stride: there are no voxels at ", FormatTuple(stride),
         ", which is not a multiple of the stride at which these voxels began, ",
         FormatTuple(root_->stride),
         ". To go finer, pass a target to land on, or expand=True to generate voxels.");
  }
  return memo_.Get<const CoordinateSet>(MakeKey(Cached::kSet, stride), {},
                                        [&] { return backend.Coarsen(*root_, stride); });
}

Array<int32_t> Manager::ParentRows(Backend& backend, const Stride& in_stride,
                                   const Stride& out_stride) {
  const auto in = Set(backend, in_stride), out = Set(backend, out_stride);
  if (!IsMultiple(out_stride, in_stride)) {
    Fail("out_stride: expected a multiple of in_stride ", FormatTuple(in_stride), ", but got ",
         FormatTuple(out_stride), ".");
  }
  return backend.Find(*out, in->coordinates, /*containing=*/true);
}

std::shared_ptr<Map> Manager::KernelMap(Backend& backend, const Stride& in_stride, Manager& target,
                                        const Stride& out_stride, const Offsets& offsets) {
  const auto in = Set(backend, in_stride), out = target.Set(backend, out_stride);
  CheckKernel(in_stride, out_stride, offsets);
  return memo_.Get<Map>(MakeKey(Cached::kKernelMap, in_stride, out_stride, offsets),
                        {&target.memo_},
                        [&] { return std::make_shared<Map>(place(), in, out, offsets); });
}

std::shared_ptr<Map> Manager::Alignment(Backend& backend, const Stride& stride, Manager& target) {
  const auto map = KernelMap(backend, stride, target, stride, Offsets(stride.size(), 0));
  if (map->is_identity()) return map;
  const int64_t shared = map->GetLists(backend, false).index.size();
  Require(shared == map->inputs(false) && shared == map->outputs(false),
          "operands: this operation needs the same voxels on both sides, but they have ",
          map->outputs(false), " and ", map->inputs(false), ", with ", shared,
          " in common. Use union or concat_union to join different voxels.");
  return map;
}

std::shared_ptr<Map> Manager::BatchMap(Backend& backend, const Stride& stride) {
  const auto set = Set(backend, stride);
  return memo_.Get<Map>(MakeKey(Cached::kBatchMap, stride), {}, [&] {
    return Map::FromTable(backend, backend.BatchIndices(*set), 1, batch_size_);
  });
}

std::shared_ptr<Manager> Manager::Expand(Backend& backend, const Stride& in_stride,
                                         const Stride& out_stride, const Offsets& offsets,
                                         const std::vector<int64_t>& shape) {
  const auto in = Set(backend, in_stride);
  CheckKernel(in_stride, out_stride, offsets);
  const size_t rank = in_stride.size();
  Require(shape.empty() || shape.size() == rank, "out_shape: expected ", rank, " sizes, but got ",
          shape.size(), ".");
  const auto key = MakeKey(Cached::kExpansion, in_stride, out_stride, offsets, shape);
  return memo_.GetWhileAlive<Manager>(key, {}, [&] {
    Offsets steps = offsets;
    for (size_t i = 0; i < steps.size(); ++i) {
      steps[i] *= std::min(in_stride[i % rank], out_stride[i % rank]);
    }
    const auto reached = backend.Reach(*in, steps, out_stride, shape);
    const auto root = backend.MakeSet(reached, out_stride, RowOrder::kSorted).set;
    return std::make_shared<Manager>(place(), root, batch_size_);
  });
}

std::shared_ptr<Manager> Manager::Union(Backend& backend, const std::vector<Manager*>& managers,
                                        const Stride& stride) {
  Manager* const first = managers.at(0);
  if (std::all_of(managers.begin(), managers.end(), [&](Manager* m) { return m == first; })) {
    return first->shared_from_this();
  }
  std::vector<std::shared_ptr<const CoordinateSet>> sets;
  std::vector<Memo*> memos;
  int64_t values = 0, batch_size = 0;
  for (Manager* manager : managers) {
    sets.push_back(manager->Set(backend, stride));
    memos.push_back(&manager->memo_);
    values += sets.back()->coordinates.size();
    batch_size = std::max(batch_size, manager->batch_size_);
  }
  // Not kept alive by its operands: summing a list of scans would keep every partial union.
  return first->memo_.GetWhileAlive<Manager>(MakeKey(Cached::kUnion, stride), memos, [&] {
    const Array<int32_t> joined(backend, values);
    int32_t* next = joined.data();
    for (const auto& set : sets) {
      backend.Copy(set->coordinates.data(), set->coordinates.size() * sizeof(int32_t), next);
      next += set->coordinates.size();
    }
    const auto united = backend.MakeSet(joined, stride, RowOrder::kSorted).set;
    for (size_t i = 0; i < sets.size(); ++i) {
      if (sets[i]->size == united->size) return managers[i]->shared_from_this();
    }
    return std::make_shared<Manager>(backend.place(), united, batch_size);
  });
}

}  // namespace tfsc
