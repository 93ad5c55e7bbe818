// The CUDA back end. Its methods are defined by topic, in the files beside this one.
// This header needs no CUDA toolkit.
#pragma once

#include "cc/core/any_backend.h"

namespace tfsc::cuda {

struct Counters;
struct Device;

// Is told of each kernel that a back end queues, so that a benchmark can time them.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void Before(const char* name) = 0;
  virtual void After() = 0;
};

// Works on the thread's current GPU, and waits for `stream` only to learn sizes and faults.
// Blocks are freed while kernels that use them are queued, so the allocator must order its reuse of
// them on the same stream. CUDA's errors become std::bad_alloc or std::runtime_error.
class CudaBackend final : public AnyBackend<CudaBackend> {
 public:
  static constexpr int kBoxesInRound = 1024;  // of non-maximum suppression

  CudaBackend(Allocator& allocator, void* stream, bool allow_tf32);

  // backend.cu
  Place place() const override { return place_; }
  std::shared_ptr<void> Allocate(size_t bytes) override { return allocator_.Allocate(bytes); }
  void Fill(void* to, int byte, size_t bytes) override;
  void Copy(const void* from, size_t bytes, void* to) override;
  void CopyFromHost(const void* host, size_t bytes, void* to) override;

  // sets.cu
  MergedSet MakeSet(const Array<int32_t>& coordinates, const Stride& stride,
                    RowOrder order) override;
  std::shared_ptr<const CoordinateSet> Coarsen(const CoordinateSet& set,
                                               const Stride& stride) override;
  Array<int32_t> Find(const CoordinateSet& set, const Array<int32_t>& coordinates,
                      bool containing) override;
  Array<int32_t> Reach(const CoordinateSet& set, const Offsets& steps, const Stride& stride,
                       const std::vector<int64_t>& shape) override;

  // match.cu
  std::shared_ptr<const ConvPlan> Match(const CoordinateSet& in, const CoordinateSet& out,
                                        const Offsets& offsets) override;

  // plan.cu
  std::shared_ptr<const ConvPlan> PlanFromLists(const Lists& lists, int64_t kernel_volume,
                                                bool mirrored) override;
  std::shared_ptr<const ConvPlan> IdentityPlan(int64_t rows) override;
  Lists ListsFromPlan(const ConvPlan& plan) override;

  // lists.cu
  Lists ListsFromTable(const Array<int32_t>& table, int64_t width, int64_t inputs) override;
  Lists IdentityLists(int64_t rows) override;
  Lists Invert(const Lists& lists) override;
  Array<int32_t> Tabulate(const Lists& lists, const Array<int32_t>& rows, int64_t width) override;

  // range_sums.cu
  void SumRanges(NumberType type, const void* values, const Array<int64_t>& row_splits,
                 void* sums) override;

  // convolution.cu
  void Convolve(const Convolution& conv, void* output) override;
  void ConvolveWithMoments(const Convolution& conv, int64_t rows, void* output, void* mean,
                           void* variance) override;
  void FilterGradient(const Convolution& conv, const void* output_gradient,
                      void* filter_gradient) override;
  void EdgeScaleGradient(const Convolution& conv, const void* output_gradient, int64_t edges,
                         void* edge_gradient) override;
  // How many multiply-adds the tiles of Convolve execute, those on padding included. Waits.
  int64_t TileMultiplyAdds(const Convolution& conv);

  // reduction.cu
  void Reduce(const Reduction& reduction, void* output) override;
  void Combine(const std::vector<Term>& terms, int64_t channels, void* output) override;
  void EdgeDots(const Reduction& reduction, const void* output_gradient, int64_t edges,
                void* dots) override;
  void RouteByMax(const Reduction& reduction, const Lists* inverted, const void* values,
                  void* output) override;

  // normalization.cu
  void ColumnSums(FloatType type, const void* features, int64_t rows, int64_t channels,
                  void* sums) override;
  void Moments(const Normalization& norm, void* mean, void* variance) override;
  void Normalize(const Normalization& norm, void* output) override;
  void NormalizeBackward(const Normalization& norm, const NormalizationGradient& gradient) override;

  // rowwise.cu
  void NormalizeRows(const RowNormalization& norm, void* output) override;
  void NormalizeRowsBackward(const RowNormalization& norm,
                             const NormalizationGradient& gradient) override;
  void Gelu(FloatType type, const void* features, const void* output_gradient, int64_t count,
            void* output) override;

  // attention.cu
  void Attend(const Attention& attention, void* output, void* log_sums) override;
  void AttendBackward(const Attention& attention, const AttentionGradient& gradient) override;

  // search.cu
  Neighbors FindNeighbors(const Search& search) override;

  // farthest_points.cu
  Array<int32_t> FarthestPoints(const Sampling& job) override;

  // continuous.cu
  void PlacePairs(const Placement& placement, void* coordinates) override;
  void PlacePairsBackward(const Placement& placement, const PlacementGradient& gradient) override;
  void ConvolveContinuously(const ContinuousConvolution& conv, void* output) override;
  void ContinuousFilterGradient(const ContinuousConvolution& conv, const void* output_gradient,
                                void* filter_gradient) override;
  void ContinuousEdgeGradients(const ContinuousConvolution& conv, const void* output_gradient,
                               void* of_scales, void* of_coordinates) override;

  // What those files share.

  // Whether tensor cores may, and on this GPU can, multiply features of this type.
  bool UsesTensorCores(FloatType type) const;
  static constexpr int LeastTargetFor(bool float16) { return float16 ? 75 : 80; }
  Device& device() const { return device_; }
  int target() const;
  Counters* counters() const;

  LaunchObserver* observer = nullptr;

 private:
  Allocator& allocator_;
  const Place place_;
  Device& device_;
  bool allow_tf32_;
};

// CUDA's own pool on the default stream; for callers that have no allocator.
class PoolAllocator final : public Allocator {
 public:
  PoolAllocator();
  std::shared_ptr<void> Allocate(size_t bytes) override;
};

}  // namespace tfsc::cuda
