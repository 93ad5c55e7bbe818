// Layer normalisation and GELU, which act on each row by itself.
#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

constexpr int64_t kValuesPerTask = 1 << 16;

int64_t RowsPerTask(const RowNormalization& job) {
  return std::max<int64_t>(64, kValuesPerTask / (job.channels + 16));
}

template <class Wide>
Scratch<Wide> PaddedRows(CpuBackend& backend, const Kernels<Wide>& kernels, int64_t channels) {
  return {backend, RoundUp(channels, kernels.lanes())};
}

// Each task has sums of its own for gamma and beta. Its rows depend on the shape alone.
template <class Wide>
void Backward(CpuBackend& backend, const Kernels<Wide>& kernels, const RowNormalization& job,
              const NormalizationGradient& gradient) {
  const int64_t piece = RowsPerTask(job), tasks = CeilDiv(job.rows, piece);
  const Array<Wide> gammas(backend, tasks * job.channels), betas(backend, tasks * job.channels);
  auto centered = PaddedRows(backend, kernels, job.channels);
  const int64_t padded = RoundUp(job.channels, kernels.lanes());
  auto sums = PaddedRows(backend, kernels, 2 * padded);  // so that threads share no line
  backend.ForRanges(job.rows, piece, [&](int64_t begin, int64_t end, int worker) {
    Wide *const gamma = sums[worker], *const beta = gamma + padded;
    kernels.NormalizeRowsBackward(job, gradient, begin, end, centered[worker], gamma, beta);
    std::copy_n(gamma, job.channels, &gammas[begin / piece * job.channels]);
    std::copy_n(beta, job.channels, &betas[begin / piece * job.channels]);
  });
  backend.ColumnSums(WideType(job.type), gammas.data(), tasks, job.channels, gradient.gamma);
  backend.ColumnSums(WideType(job.type), betas.data(), tasks, job.channels, gradient.beta);
}

}  // namespace

void CpuBackend::NormalizeRows(const RowNormalization& job, void* output) {
  AdviseHugePages(output, job.rows * job.channels * SizeOf(job.type));
  WithKernels(job.type, [&](const auto& kernels) {
    auto centered = PaddedRows(*this, kernels, job.channels);
    ForRanges(job.rows, RowsPerTask(job), [&](int64_t begin, int64_t end, int worker) {
      kernels.NormalizeRows(job, begin, end, centered[worker], output);
    });
  });
}

void CpuBackend::NormalizeRowsBackward(const RowNormalization& job,
                                       const NormalizationGradient& gradient) {
  AdviseHugePages(gradient.features, job.rows * job.channels * SizeOf(job.type));
  WithKernels(job.type, [&](const auto& kernels) { Backward(*this, kernels, job, gradient); });
}

void CpuBackend::Gelu(FloatType type, const void* features, const void* output_gradient,
                      int64_t count, void* output) {
  AdviseHugePages(output, count * SizeOf(type));
  WithKernels(type, [&](const auto& kernels) {
    ForRanges(count, kValuesPerTask, [&](int64_t begin, int64_t end, int) {
      kernels.Gelu(features, output_gradient, begin, end, output);
    });
  });
}

}  // namespace tfsc::cpu
