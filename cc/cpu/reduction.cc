// Shares reductions over neighbour lists among threads.
#include <cmath>

#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

// A longer row, such as a whole cloud's, is reduced in pieces of this many entries. Threads can
// share those, and rounding errors do not pile up.
constexpr int64_t kPieceEntries = 1024;

int64_t RowsPerTask(const Lists& lists, int64_t channels) {
  const int64_t entries_per_row = 1 + lists.index.size() / (1 + lists.outputs());
  return CeilDiv(1 << 17, entries_per_row * (channels + 8));
}

template <class Wide>
void ReduceLongRows(CpuBackend& backend, const Kernels<Wide>& kernels, const Reduction& job,
                    void* output) {
  struct Piece {
    int64_t row, begin, end;
  };
  const Array<int64_t>& splits = job.lists->row_splits;
  std::vector<Piece> pieces;
  for (int64_t row = 0; row < job.lists->outputs(); ++row) {
    if (splits[row + 1] - splits[row] <= kPieceEntries) continue;
    for (int64_t begin = splits[row]; begin < splits[row + 1]; begin += kPieceEntries) {
      pieces.push_back({row, begin, std::min(begin + kPieceEntries, splits[row + 1])});
    }
  }
  const int64_t channels = job.channels, step = RoundUp(channels, 16);  // whole cache lines
  const Array<Wide> parts(backend, pieces.size() * step);
  backend.ForTasks(pieces.size(), backend.threads(), [&](int64_t i, int) {
    kernels.ReduceEntries(job, pieces[i].begin, pieces[i].end, parts.data() + i * step);
  });

  for (size_t i = 0; i < pieces.size();) {
    const int64_t row = pieces[i].row;
    Wide* const result = parts.data() + i * step;
    std::vector<double> totals(result, result + channels);
    while (++i < pieces.size() && pieces[i].row == row) {
      for (int64_t c = 0; c < channels; ++c) {
        const double part = parts[i * step + c];
        if (job.reducer != Reducer::kMax) {
          totals[c] += part;
        } else if (part > totals[c] || std::isnan(part)) {
          totals[c] = part;
        }
      }
    }
    const double divisor = job.reducer == Reducer::kMean ? splits[row + 1] - splits[row] : 1;
    for (int64_t c = 0; c < channels; ++c) result[c] = totals[c] / divisor;
    kernels.Store(result, channels, output, row * channels);
  }
}

template <class Wide>
Scratch<Wide> RowScratch(CpuBackend& backend, const Kernels<Wide>&, int64_t channels,
                         int rows = 1) {
  return {backend, rows * RoundUp(channels, 16)};
}

}  // namespace

void CpuBackend::Reduce(const Reduction& job, void* output) {
  const int64_t rows = job.lists->outputs();
  const int64_t bytes = rows * job.channels * SizeOf(job.type);
  AdviseHugePages(output, bytes);
  const bool stream = WorthStreaming(output, bytes, job.channels, job.type);
  WithKernels(job.type, [&](const auto& kernels) {
    auto scratch = RowScratch(*this, kernels, job.channels);
    ForRanges(rows, RowsPerTask(*job.lists, job.channels), [&](int64_t begin, int64_t end, int w) {
      kernels.ReduceRows(job, begin, end, kPieceEntries, stream, scratch[w], output);
    });
    ReduceLongRows(*this, kernels, job, output);
  });
}

void CpuBackend::Combine(const std::vector<Term>& terms, int64_t channels, void* output) {
  const Reduction& first = terms.front().sum;
  const int64_t rows = first.lists->outputs();
  AdviseHugePages(output, rows * channels * SizeOf(first.type));
  WithKernels(first.type, [&](const auto& kernels) {
    auto scratch = RowScratch(*this, kernels, channels, 2);
    ForRanges(rows, RowsPerTask(*first.lists, channels), [&](int64_t begin, int64_t end, int w) {
      kernels.CombineRows(terms, channels, begin, end, scratch[w], output);
    });
  });
}

void CpuBackend::EdgeDots(const Reduction& job, const void* output_gradient, int64_t edges,
                          void* dots) {
  WithKernels(job.type, [&](const auto& kernels) {
    std::fill_n(AsWide(kernels, dots), edges, 0);
    ForRanges(job.lists->outputs(), RowsPerTask(*job.lists, job.channels),
              [&](int64_t begin, int64_t end, int) {
                kernels.EdgeDots(job, output_gradient, begin, end, AsWide(kernels, dots));
              });
  });
}

void CpuBackend::RouteByMax(const Reduction& job, const Lists* inverted, const void* values,
                            void* output) {
  const Lists& lists = *job.lists;
  const int64_t channels = job.channels;
  AdviseHugePages(output, (inverted ? *inverted : lists).outputs() * channels * SizeOf(job.type));
  WithKernels(job.type, [&](const auto& kernels) {
    auto scratch = RowScratch(*this, kernels, channels, 2);
    const Array<int32_t> winners(*this, lists.outputs() * channels + kernels.lanes());
    std::fill(winners.end() - kernels.lanes(), winners.end(), -1);
    ForRanges(lists.outputs(), RowsPerTask(lists, channels),
              [&](int64_t begin, int64_t end, int w) {
                kernels.FindWinners(job, begin, end, scratch[w], winners.data());
                if (!inverted)
                  return kernels.TakeWinners(job, winners.data(), values, begin, end, output);
                for (int64_t i = begin * channels; !lists.edge.empty() && i < end * channels; ++i) {
                  if (winners[i] >= 0) winners[i] = lists.edge[winners[i]];
                }
              });
    if (!inverted) return;
    ForRanges(inverted->outputs(), RowsPerTask(*inverted, channels),
              [&](int64_t begin, int64_t end, int w) {
                kernels.ReturnToWinners(*inverted, channels, winners.data(), values, begin, end,
                                        scratch[w], output);
              });
  });
}

}  // namespace tfsc::cpu
