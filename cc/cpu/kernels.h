// The vector code, as the schedulers see it. Each call runs on one thread.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cc/core/backend.h"
#include "cc/core/one_query.h"
#include "cc/cpu/attention_scratch.h"
#include "cc/cpu/cell_scratch.h"
#include "cc/cpu/tiles.h"

namespace tfsc::cpu {

inline constexpr int kBlockRows = 6;    // of the register block
inline constexpr int kBatchPairs = 64;  // that the filter gradient sums in registers

// The nonzero block loads a factor for each product, so its panel must stay in the nearest cache.
inline constexpr int kWidePanelVectors = 12, kLeastWidePanelVectors = 4;
inline constexpr int kMostNonzeroDepth = 64;  // whose bits are one word
inline constexpr int kSuspendedPairs = 256;   // whose unfinished sums the nonzero block keeps

// Inserting into sorted lanes takes a step for each neighbour, so a heap wins beyond this many.
inline constexpr int kMostNearestInLanes = 128;

// A convolution, with the sizes of its scratch arrays. There each group's output channels are
// padded to whole vectors, so that the register block has no ragged edge.
template <class Wide>
struct ConvJob : Convolution {
  const TiledPlan* tiles;
  int64_t depth;           // input channels in a group
  int64_t columns;         // output channels in a group
  int64_t padded_columns;  // the same, padded
  int64_t width;           // of a scratch row, over all groups
  bool depthwise;          // then all channels count as one group's columns, and depth is 1
  bool skip_zeros;         // by the nonzero block, rather than the register block
  bool pair_up;            // the filter is packed as bfloat16, two input channels to a word
  int64_t panel_columns;   // of that block, at most
  int64_t nonzero_depth;   // the input channels that the nonzero block takes at a time
  int64_t lanes;
  const Wide* packed_filter;  // [K][group][panel][depth][the panel's columns]
  // The nonzero block can also read a filter as it is given. Then `packed_filter` is the matrix of
  // the plan's first element.
  bool is_unpacked;
  const uint64_t* nonzero_bits;  // [steps of the nonzero block's depth][input rows]
  const Wide* then_scale;
  const void* output_gradient;
  bool stream_output;  // past the caches; only if each group of a row is whole, aligned vectors

  int64_t matrix_size() const { return depth * width; }

  // Of the panel that starts at `first`. The nonzero block is slow on a narrow one, so its panels
  // are about equal.
  int64_t PanelColumns(int64_t first) const {
    const int64_t left = padded_columns - first;
    return skip_zeros ? RoundUp(CeilDiv(left, CeilDiv(left, panel_columns)), lanes)
                      : std::min(panel_columns, left);
  }
};

template <class Wide>
class Kernels {
 public:
  virtual int lanes() const = 0;          // of a vector
  virtual int panel_columns() const = 0;  // of the register block
  virtual bool can_skip_zeros() const = 0;
  virtual bool can_pair_up() const = 0;

  // Estimated from a few rows.
  virtual double NonzeroShare(const void* features, int64_t rows, int64_t channels) const = 0;
  virtual void Store(const Wide* from, int64_t count, void* to, int64_t offset) const = 0;

  // Convolution. Scratch must start zeroed, and is left fit for the next call with the same job.

  virtual void FindNonzeros(const ConvJob<Wide>& job, int64_t begin, int64_t end,
                            uint64_t* bits) const = 0;
  // Lays out one element's matrix as the job's block reads it. Gives whether it is all finite.
  virtual bool Pack(const ConvJob<Wide>& job, const Wide* matrix, Wide* to) const = 0;
  // Scratch: tile_rows * width, then the largest of width, kBlockRows * in_channels and, when
  // skipping zeros, kSuspendedPairs * panel_columns.
  virtual void ConvolveTile(const ConvJob<Wide>& job, int64_t tile, Wide* scratch,
                            void* output) const = 0;
  // Its last step, which applies the epilogue. `sums` has tile_rows + 1 rows.
  virtual void FinishSums(const ConvJob<Wide>& job, int64_t tile, Wide* sums,
                          void* output) const = 0;
  // Adds to `sums`, [K][depth][width], for one chunk of tiles and the plan's elements from `first`
  // up to `last`. Scratch: (kBatchPairs + 2) * (in_channels + width + 32).
  virtual void AddFilterGradient(const ConvJob<Wide>& job, int64_t first_tile, int64_t last_tile,
                                 int32_t first, int32_t last, Wide* scratch, Wide* sums) const = 0;
  // Scratch: kBlockRows * (width + in_channels) + width.
  virtual void EdgeScaleGradient(const ConvJob<Wide>& job, int64_t tile, Wide* scratch,
                                 Wide* gradient) const = 0;

  // Reduction. Here and below, each row of scratch or of sums is padded to whole vectors.

  // The sum or maximum over a range of entries, which must not be empty.
  virtual void ReduceEntries(const Reduction& job, int64_t begin, int64_t end,
                             Wide* result) const = 0;
  // Leaves out rows of more than `longest` entries. Scratch: a row.
  virtual void ReduceRows(const Reduction& job, int64_t begin, int64_t end, int64_t longest,
                          bool stream, Wide* scratch, void* output) const = 0;
  // Scratch: two rows.
  virtual void CombineRows(const std::vector<Term>& terms, int64_t channels, int64_t begin,
                           int64_t end, Wide* scratch, void* output) const = 0;
  virtual void EdgeDots(const Reduction& job, const void* output_gradient, int64_t begin,
                        int64_t end, Wide* dots) const = 0;
  // The entry that holds each channel's maximum, or -1. Scratch: two rows.
  virtual void FindWinners(const Reduction& job, int64_t begin, int64_t end, Wide* scratch,
                           int32_t* winners) const = 0;
  virtual void TakeWinners(const Reduction& job, const int32_t* winners, const void* values,
                           int64_t begin, int64_t end, void* output) const = 0;
  // Over input rows; here `winners` holds the winning entries' edges. Scratch: a row.
  virtual void ReturnToWinners(const Lists& inverted, int64_t channels, const int32_t* winners,
                               const void* values, int64_t begin, int64_t end, Wide* scratch,
                               void* output) const = 0;

  // Normalisation, over rows [begin, end). With d = x - center and g the masked output gradient:

  // sums = sum(d), and unless null, squares = sum(d * d).
  virtual void SumDeviations(const Normalization& job, int64_t begin, int64_t end,
                             const Wide* center, Wide* sums, Wide* squares) const = 0;
  // relu?(d * scale + beta + residual), around the mean.
  virtual void Normalize(const Normalization& job, int64_t begin, int64_t end, const Wide* scale,
                         bool stream, void* output) const = 0;
  // sums = sum(g) and products = sum(g * d), around the mean.
  virtual void SumGradients(const Normalization& job, const NormalizationGradient& gradient,
                            int64_t begin, int64_t end, const Wide* scale, Wide* sums,
                            Wide* products) const = 0;
  // (g - shift - d * slope) * scale, around the mean.
  virtual void FeatureGradient(const Normalization& job, const NormalizationGradient& gradient,
                               int64_t begin, int64_t end, const Wide* shift, const Wide* slope,
                               const Wide* scale) const = 0;

  // Steps that act on each row, over rows or values [begin, end). `centered` is zeroed scratch, of
  // the channels in whole vectors.

  virtual void NormalizeRows(const RowNormalization& job, int64_t begin, int64_t end,
                             Wide* centered, void* output) const = 0;
  virtual void NormalizeRowsBackward(const RowNormalization& job,
                                     const NormalizationGradient& gradient, int64_t begin,
                                     int64_t end, Wide* centered, Wide* gamma_sums,
                                     Wide* beta_sums) const = 0;
  virtual void Gelu(const void* features, const void* output_gradient, int64_t begin, int64_t end,
                    void* output) const = 0;

  // Attention, for one head.

  // For the queries [begin, end) of one segment, which read the keys of `span`.
  virtual void Attend(const Attention& job, Span span, int64_t head, int64_t begin, int64_t end,
                      const AttentionScratch<Wide>& scratch, void* output,
                      Wide* log_sums) const = 0;
  // For consecutive segments, whose keys no other segment reads.
  virtual void AttendBackward(const Attention& job, const AttentionGradient& gradient,
                              int64_t first_segment, int64_t last_segment, int64_t head,
                              const AttentionScratch<Wide>& scratch) const = 0;

  // Neighbour search, for the queries at the places [begin, end), which are of one batch item.

  virtual void CountWithin(const SearchView<Wide>& search, int64_t begin, int64_t end) const = 0;
  virtual void ListWithin(const SearchView<Wide>& search, int64_t begin, int64_t end) const = 0;
  virtual void ListNearest(const SearchView<Wide>& search, int64_t begin, int64_t end) const = 0;

  // Continuous convolution.

  virtual void ConvolveCells(const CellJob<Wide>& job, const CellTile<Wide>& tile,
                             Wide* output) const = 0;
  virtual void AddCellFilterGradient(const CellJob<Wide>& job, const CellTile<Wide>& tile,
                                     Wide* sums) const = 0;
  virtual void CellEdgeGradients(const CellJob<Wide>& job, const CellTile<Wide>& tile,
                                 Wide* of_scales, Wide* of_coordinates) const = 0;

 protected:
  ~Kernels() = default;
};

// gamma / sqrt(variance + epsilon); empty if the job has no statistics.
template <class Wide>
std::vector<Wide> ScaleOf(const Normalization& job) {
  std::vector<Wide> scale(job.mean ? job.channels : 0);
  for (size_t c = 0; c < scale.size(); ++c) {
    scale[c] = static_cast<const Wide*>(job.gamma)[c] /
               std::sqrt(static_cast<const Wide*>(job.variance)[c] + job.epsilon);
  }
  return scale;
}

template <class Wide>
Wide* AsWide(const Kernels<Wide>&, void* data) {
  return static_cast<Wide*>(data);
}

}  // namespace tfsc::cpu
