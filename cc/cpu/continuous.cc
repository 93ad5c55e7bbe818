// Shares a continuous convolution's tiles among threads.
#include "cc/core/filter_coordinates.h"
#include "cc/cpu/algorithms.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

// The filter's gradient is summed in at most this many parts, which take at most so many values.
constexpr int64_t kMostParts = 32, kPartValues = 1 << 23;

template <class Wide>
class CellScheduler {
 public:
  CellScheduler(CpuBackend& backend, const ContinuousConvolution& conv, const void* output_gradient)
      : backend_(backend),
        kernels_(backend.WideKernels<Wide>()),
        job_(conv, kernels_.lanes()),
        tiles_(CeilDiv(conv.lists->outputs(), job_.tile_rows)),
        scratch_(backend, job_.scratch_size()),
        marks_(backend, job_.mark_count()) {
    job_.output_gradient = static_cast<const Wide*>(output_gradient);
  }

  void Convolve(void* output) {
    AdviseHugePages(output, job_.lists->outputs() * job_.out_channels * sizeof(Wide));
    const Array<Wide> packed =
        PackFilter(job_.in_channels, job_.out_channels, job_.transpose_filter);
    backend_.ForTasks(tiles_, backend_.threads(), [&](int64_t t, int worker) {
      kernels_.ConvolveCells(job_, TileAt(t, worker), static_cast<Wide*>(output));
    });
  }

  void EdgeGradients(void* of_scales, void* of_coordinates) {
    const Array<Wide> packed =
        PackFilter(job_.out_channels, job_.in_channels, !job_.transpose_filter);
    backend_.ForTasks(tiles_, backend_.threads(), [&](int64_t t, int worker) {
      kernels_.CellEdgeGradients(job_, TileAt(t, worker), static_cast<Wide*>(of_scales),
                                 static_cast<Wide*>(of_coordinates));
    });
  }

  // The parts depend only on the shapes, and are added in order.
  void FilterGradient(void* gradient) {
    const int64_t rows = job_.volume * job_.in_channels, size = rows * job_.width;
    const int64_t parts =
        std::clamp<int64_t>(std::min(tiles_ / 2, kPartValues / size), 1, kMostParts);
    const Array<Wide> sums(backend_, parts * size);
    backend_.ForTasks(parts, backend_.threads(), [&](int64_t part, int worker) {
      std::fill_n(&sums[part * size], size, Wide{0});
      for (int64_t t = tiles_ * part / parts; t < tiles_ * (part + 1) / parts; ++t) {
        kernels_.AddCellFilterGradient(job_, TileAt(t, worker), &sums[part * size]);
      }
    });
    ForEach(backend_, rows, [&](int64_t row) {
      Wide* const to = static_cast<Wide*>(gradient) + row * job_.out_channels;
      std::fill_n(to, job_.out_channels, Wide{0});
      for (int64_t part = 0; part < parts; ++part) {
        const Wide* const from = &sums[part * size + row * job_.width];
        for (int64_t c = 0; c < job_.out_channels; ++c) to[c] += from[c];
      }
    });
  }

 private:
  CellTile<Wide> TileAt(int64_t t, int worker) {
    const int64_t first = t * job_.tile_rows;
    return {first, std::min(job_.tile_rows, job_.lists->outputs() - first), scratch_[worker],
            marks_[worker]};
  }

  // As the register block reads it.
  Array<Wide> PackFilter(int64_t depth, int64_t columns, bool transposed) {
    ConvJob<Wide> layout{};
    layout.in_channels = layout.depth = depth;
    layout.out_channels = layout.columns = columns;
    layout.transpose_filter = transposed;
    layout.width = layout.padded_columns = RoundUp(columns, kernels_.lanes());
    layout.panel_columns = kernels_.panel_columns();
    const Array<Wide> packed(backend_, job_.volume * layout.matrix_size());
    for (int64_t element = 0; element < job_.volume; ++element) {
      kernels_.Pack(layout, static_cast<const Wide*>(job_.filter) + element * depth * columns,
                    &packed[element * layout.matrix_size()]);
    }
    job_.packed_filter = packed.data();
    return packed;
  }

  CpuBackend& backend_;
  const Kernels<Wide>& kernels_;
  CellJob<Wide> job_;
  const int64_t tiles_;
  Scratch<Wide> scratch_;
  Scratch<uint16_t> marks_;
};

template <class Body>
void WithScheduler(CpuBackend& backend, const ContinuousConvolution& conv,
                   const void* output_gradient, const Body& body) {
  conv.type == FloatType::kFloat64 ? body(CellScheduler<double>(backend, conv, output_gradient))
                                   : body(CellScheduler<float>(backend, conv, output_gradient));
}

}  // namespace

void CpuBackend::PlacePairs(const Placement& job, void* coordinates) {
  AdviseHugePages(coordinates, 3 * job.lists->index.size() * SizeOf(job.type));
  PlacePairsOn(*this, job, coordinates);
}

void CpuBackend::PlacePairsBackward(const Placement& job, const PlacementGradient& gradient) {
  PlacePairsBackwardOn(*this, job, gradient);
}

void CpuBackend::ConvolveContinuously(const ContinuousConvolution& conv, void* output) {
  WithScheduler(*this, conv, nullptr, [&](auto scheduler) { scheduler.Convolve(output); });
}

void CpuBackend::ContinuousFilterGradient(const ContinuousConvolution& conv,
                                          const void* output_gradient, void* gradient) {
  WithScheduler(*this, conv, output_gradient,
                [&](auto scheduler) { scheduler.FilterGradient(gradient); });
}

void CpuBackend::ContinuousEdgeGradients(const ContinuousConvolution& conv,
                                         const void* output_gradient, void* of_scales,
                                         void* of_coordinates) {
  WithScheduler(*this, conv, output_gradient,
                [&](auto scheduler) { scheduler.EdgeGradients(of_scales, of_coordinates); });
}

}  // namespace tfsc::cpu
