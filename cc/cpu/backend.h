// The CPU back end. Its methods are defined by topic, in the files beside this one.
#pragma once

#include <algorithm>
#include <cstring>

#include "cc/core/any_backend.h"
#include "cc/cpu/instruction_set.h"
#include "cc/cpu/thread_pool.h"

namespace tfsc::cpu {

class CpuBackend final : public AnyBackend<CpuBackend> {
 public:
  static constexpr int kBoxesInRound = 64;  // of non-maximum suppression

  CpuBackend(Allocator& allocator, ThreadPool& pool,
             const InstructionSet& instruction_set = DefaultInstructionSet())
      : allocator_(allocator), pool_(pool), instruction_set_(instruction_set) {}

  // backend.cc
  Place place() const override { return {}; }
  std::shared_ptr<void> Allocate(size_t bytes) override;
  void Copy(const void* from, size_t bytes, void* to) override;
  void CopyFromHost(const void* host, size_t bytes, void* to) override;
  void Fill(void* to, int byte, size_t bytes) override { std::memset(to, byte, bytes); }

  // sets.cc
  MergedSet MakeSet(const Array<int32_t>& coordinates, const Stride& stride,
                    RowOrder order) override;
  Array<int32_t> Find(const CoordinateSet& set, const Array<int32_t>& coordinates,
                      bool containing) override;
  Array<int32_t> Reach(const CoordinateSet& set, const Offsets& steps, const Stride& stride,
                       const std::vector<int64_t>& shape) override;

  // match.cc
  std::shared_ptr<const ConvPlan> Match(const CoordinateSet& in, const CoordinateSet& out,
                                        const Offsets& offsets) override;

  // tiles.cc
  std::shared_ptr<const ConvPlan> PlanFromLists(const Lists& lists, int64_t kernel_volume,
                                                bool mirrored) override;
  Lists ListsFromPlan(const ConvPlan& plan) override;

  // lists.cc
  Lists ListsFromTable(const Array<int32_t>& table, int64_t width, int64_t inputs) override;
  Lists IdentityLists(int64_t rows) override;
  Lists Invert(const Lists& lists) override;
  Array<int32_t> Tabulate(const Lists& lists, const Array<int32_t>& rows, int64_t width) override;

  // range_sums.cc
  void SumRanges(NumberType type, const void* values, const Array<int64_t>& row_splits,
                 void* sums) override;

  // convolution.cc
  void Convolve(const Convolution& conv, void* output) override;
  void FilterGradient(const Convolution& conv, const void* output_gradient,
                      void* filter_gradient) override;
  void EdgeScaleGradient(const Convolution& conv, const void* output_gradient, int64_t edges,
                         void* edge_gradient) override;

  // reduction.cc
  void Reduce(const Reduction& reduction, void* output) override;
  void Combine(const std::vector<Term>& terms, int64_t channels, void* output) override;
  void EdgeDots(const Reduction& reduction, const void* output_gradient, int64_t edges,
                void* dots) override;
  void RouteByMax(const Reduction& reduction, const Lists* inverted, const void* values,
                  void* output) override;

  // normalization.cc
  void ColumnSums(FloatType type, const void* features, int64_t rows, int64_t channels,
                  void* sums) override;
  void Moments(const Normalization& norm, void* mean, void* variance) override;
  void Normalize(const Normalization& norm, void* output) override;
  void NormalizeBackward(const Normalization& norm, const NormalizationGradient& gradient) override;

  // rowwise.cc
  void NormalizeRows(const RowNormalization& norm, void* output) override;
  void NormalizeRowsBackward(const RowNormalization& norm,
                             const NormalizationGradient& gradient) override;
  void Gelu(FloatType type, const void* features, const void* output_gradient, int64_t count,
            void* output) override;

  // attention.cc
  void Attend(const Attention& attention, void* output, void* log_sums) override;
  void AttendBackward(const Attention& attention, const AttentionGradient& gradient) override;

  // search.cc
  Neighbors FindNeighbors(const Search& search) override;

  // farthest_points.cc
  Array<int32_t> FarthestPoints(const Sampling& job) override;

  // continuous.cc
  void PlacePairs(const Placement& placement, void* coordinates) override;
  void PlacePairsBackward(const Placement& placement, const PlacementGradient& gradient) override;
  void ConvolveContinuously(const ContinuousConvolution& conv, void* output) override;
  void ContinuousFilterGradient(const ContinuousConvolution& conv, const void* output_gradient,
                                void* filter_gradient) override;
  void ContinuousEdgeGradients(const ContinuousConvolution& conv, const void* output_gradient,
                               void* of_scales, void* of_coordinates) override;

  // What those files share.

  int threads() const { return pool_.threads(); }

  void ForTasks(int64_t tasks, int64_t workers, const std::function<void(int64_t, int)>& body) {
    ParallelFor(pool_, workers, tasks, body);
  }

  // Runs body(begin, end, worker) over pieces of [0, count) that are `piece` long.
  template <class Body>
  void ForRanges(int64_t count, int64_t piece, const Body& body) {
    ForTasks(CeilDiv(count, piece), threads(), [&](int64_t task, int worker) {
      body(task * piece, std::min(count, (task + 1) * piece), worker);
    });
  }

  // Calls body(kernels) with the vector code for features of this type.
  template <class Body>
  void WithKernels(FloatType type, const Body& body) {
    switch (type) {
      case FloatType::kFloat16:
        return body(*instruction_set_.float16);
      case FloatType::kBfloat16:
        return body(*instruction_set_.bfloat16);
      case FloatType::kFloat32:
        return body(*instruction_set_.float32);
      case FloatType::kFloat64:
        return body(*instruction_set_.float64);
    }
  }

  template <class Wide>
  const Kernels<Wide>& WideKernels() const {
    if constexpr (sizeof(Wide) == sizeof(float)) {
      return *instruction_set_.float32;
    } else {
      return *instruction_set_.float64;
    }
  }

 private:
  // integer_convolution.cc
  void ConvolveIntegers(const Convolution& conv, const Kernels<float>& floats, void* output);

  Allocator& allocator_;
  ThreadPool& pool_;
  const InstructionSet& instruction_set_;
};

// Rows in one task of a loop that does little for each.
inline constexpr int64_t kLightRows = 16384;

// A zeroed buffer for each worker, allocated when that worker first asks.
template <class T>
class Scratch {
 public:
  Scratch(CpuBackend& backend, int64_t size)
      : backend_(backend), size_(size), buffers_(backend.threads()) {}

  T* operator[](int worker) {
    Array<T>& buffer = buffers_[worker];
    if (buffer.empty()) {
      buffer = Array<T>(backend_, size_);
      std::fill(buffer.begin(), buffer.end(), T{});
    }
    return buffer.data();
  }

 private:
  CpuBackend& backend_;
  int64_t size_;
  std::vector<Array<T>> buffers_;
};

}  // namespace tfsc::cpu
