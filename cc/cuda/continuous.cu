// Continuous convolution. A "cell" is the sum of what one output row reads through one filter
// element. A row's cells are the input of a dense layer, which the tuned convolution computes.
#include "cc/core/filter_coordinates.h"
#include "cc/cuda/lists.cuh"

namespace tfsc::cuda {
namespace {

constexpr int64_t kMostCellValues = 1 << 26;  // that are held at once

template <class T>
struct Cells : ContinuousConvolution {
  explicit Cells(const ContinuousConvolution& conv)
      : ContinuousConvolution(conv),
        view(*lists),
        row_size(grid.volume() * in_channels),
        most_rows(std::max<int64_t>(1, kMostCellValues / row_size)) {}

  __device__ Stencil<T> StencilOf(int64_t edge) const {
    return {grid, interpolation, static_cast<const T*>(coordinates) + 3 * edge};
  }
  __device__ T Scale(int64_t edge) const {
    return edge_scale ? static_cast<const T*>(edge_scale)[edge] : 1;
  }
  __device__ const T* Features(int64_t entry) const {
    return static_cast<const T*>(features) + view.index[entry] * in_channels;
  }

  ListsView view;
  int64_t row_size, most_rows;
};

// A thread owns one channel of one row's cells, so no sum is shared.
template <class T>
Array<T> SumCells(CudaBackend& backend, const Cells<T>& job, int64_t first, int64_t rows) {
  const Array<T> cells(backend, rows * job.row_size);
  backend.Fill(cells.data(), 0, cells.size() * sizeof(T));
  ForEachCell(backend, rows, job.in_channels, 1,
              [=, all = cells.data()] __device__(int64_t row, int64_t channel) {
                T* const to = all + row * job.row_size + channel;
                const int64_t* const splits = job.view.splits + first + row;
                for (int64_t entry = splits[0]; entry < splits[1]; ++entry) {
                  const int64_t edge = job.view.Edge(entry);
                  const Stencil<T> stencil = job.StencilOf(edge);
                  const T value = job.Features(entry)[channel] * job.Scale(edge);
#pragma unroll
                  for (int corner = 0; corner < 8; ++corner) {
                    to[stencil.Element(corner) * job.in_channels] += value * stencil.Weight(corner);
                  }
                }
              });
  return cells;
}

// [volume * in, out], whichever way it is given.
template <class T>
Array<T> DenseFilter(CudaBackend& backend, const Cells<T>& job) {
  const Array<T> filter(backend, job.row_size * job.out_channels);
  ForEachCell(
      backend, job.row_size, job.out_channels, 1,
      [=, to = filter.data()] __device__(int64_t row, int64_t column) {
        const int64_t element = row / job.in_channels, depth = row % job.in_channels;
        const int64_t place = row * job.out_channels + column;
        const int64_t turned = (element * job.out_channels + column) * job.in_channels + depth;
        to[place] = static_cast<const T*>(job.filter)[job.transpose_filter ? turned : place];
      });
  return filter;
}

// Calls body(the dense layer from cells to outputs, first row, rows) for some rows at a time.
template <class T, class Body>
void ForChunks(CudaBackend& backend, const Cells<T>& job, const T* filter, const Body& body) {
  for (int64_t first = 0; first < job.view.outputs; first += job.most_rows) {
    const int64_t rows = std::min(job.most_rows, job.view.outputs - first);
    const auto plan = backend.IdentityPlan(rows);
    Convolution dense;
    dense.plan = plan.get();
    dense.type = job.type;
    dense.kernel_volume = 1;
    dense.in_channels = job.row_size;
    dense.out_channels = job.out_channels;
    dense.filter = filter;
    body(dense, first, rows);
  }
}

template <class T>
void ConvolveAs(CudaBackend& backend, const Cells<T>& job, void* output) {
  const Array<T> filter = DenseFilter(backend, job);
  ForChunks(backend, job, filter.data(), [&](Convolution dense, int64_t first, int64_t rows) {
    const Array<T> cells = SumCells(backend, job, first, rows);
    dense.features = cells.data();
    backend.Convolve(dense, static_cast<T*>(output) + first * job.out_channels);
  });
}

template <class T>
void AddInto(CudaBackend& backend, const Array<T>& values, T* to) {
  ForEach(backend, values.size(),
          [=, from = values.data()] __device__(int64_t i) { to[i] += from[i]; });
}

template <class T>
void FilterGradientAs(CudaBackend& backend, const Cells<T>& job, const void* upstream, void* to) {
  const Array<T> part(backend, job.row_size * job.out_channels);
  backend.Fill(to, 0, part.size() * sizeof(T));
  ForChunks<T>(backend, job, nullptr, [&](Convolution dense, int64_t first, int64_t rows) {
    const Array<T> cells = SumCells(backend, job, first, rows);
    dense.features = cells.data();
    backend.FilterGradient(dense, static_cast<const T*>(upstream) + first * job.out_channels,
                           part.data());
    AddInto(backend, part, static_cast<T*>(to));
  });
}

// A warp for each row, which takes its entries in turn.
template <class T>
void DifferentiateEdges(CudaBackend& backend, const Cells<T>& job, int64_t first, int64_t rows,
                        const T* of_cells, T* of_scales, T* of_coordinates) {
  ForEachWarp(backend, rows, [=] __device__(int64_t row, int lane) {
    const int64_t* const splits = job.view.splits + first + row;
    for (int64_t entry = splits[0]; entry < splits[1]; ++entry) {
      const int64_t edge = job.view.Edge(entry);
      const Stencil<T> stencil = job.StencilOf(edge);
      T dots[8] = {};
#pragma unroll
      for (int corner = 0; corner < 8; ++corner) {
        const T* const cell =
            of_cells + row * job.row_size + stencil.Element(corner) * job.in_channels;
        for (int64_t c = lane; c < job.in_channels; c += kWarp) {
          dots[corner] += job.Features(entry)[c] * cell[c];
        }
        dots[corner] = WarpSum(dots[corner]);
      }
      if (lane > 0) continue;
      stencil.Differentiate(dots, job.Scale(edge), of_scales + edge, of_coordinates + 3 * edge);
    }
  });
}

template <class T>
void EdgeGradientsAs(CudaBackend& backend, const Cells<T>& job, const void* upstream,
                     void* of_scales, void* of_coordinates) {
  const Array<T> filter = DenseFilter(backend, job);
  ForChunks(backend, job, filter.data(), [&](Convolution dense, int64_t first, int64_t rows) {
    const Array<T> of_cells(backend, rows * job.row_size);
    std::swap(dense.in_channels, dense.out_channels);
    dense.transpose_filter = true;
    dense.features = static_cast<const T*>(upstream) + first * job.out_channels;
    backend.Convolve(dense, of_cells.data());
    DifferentiateEdges(backend, job, first, rows, of_cells.data(), static_cast<T*>(of_scales),
                       static_cast<T*>(of_coordinates));
  });
}

template <class Body>
void WithCells(const ContinuousConvolution& conv, const Body& body) {
  conv.type == FloatType::kFloat64 ? body(Cells<double>(conv)) : body(Cells<float>(conv));
}

}  // namespace

void CudaBackend::PlacePairs(const Placement& job, void* coordinates) {
  PlacePairsOn(*this, job, coordinates);
}

void CudaBackend::PlacePairsBackward(const Placement& job, const PlacementGradient& gradient) {
  PlacePairsBackwardOn(*this, job, gradient);
}

void CudaBackend::ConvolveContinuously(const ContinuousConvolution& conv, void* output) {
  WithCells(conv, [&](const auto& job) { ConvolveAs(*this, job, output); });
}

void CudaBackend::ContinuousFilterGradient(const ContinuousConvolution& conv,
                                           const void* output_gradient, void* gradient) {
  WithCells(conv,
            [&](const auto& job) { FilterGradientAs(*this, job, output_gradient, gradient); });
}

void CudaBackend::ContinuousEdgeGradients(const ContinuousConvolution& conv,
                                          const void* output_gradient, void* of_scales,
                                          void* of_coordinates) {
  WithCells(conv, [&](const auto& job) {
    EdgeGradientsAs(*this, job, output_gradient, of_scales, of_coordinates);
  });
}

}  // namespace tfsc::cuda
