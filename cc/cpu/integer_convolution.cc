// Quantizes the features, packs an int8 filter, and shares the tiles among threads.
#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {

void CpuBackend::ConvolveIntegers(const Convolution& conv, const Kernels<float>& floats,
                                  void* output) {
  const IntegerKernels& kernels = *instruction_set_.int8;
  const auto& plan = static_cast<const TiledPlan&>(*conv.plan);
  if (plan.tiles.empty()) return;
  IntegerJob job{};
  static_cast<Convolution&>(job) = conv;
  job.tiles = &plan;
  job.depth = conv.in_channels;
  job.columns = conv.out_channels;
  job.width = job.padded_columns = RoundUp(job.columns, floats.lanes());
  job.steps = CeilDiv(job.depth, kernels.channels_in_a_word());
  job.row_words = RoundUp(job.depth, floats.lanes()) / kernels.channels_in_a_word();
  const int64_t bytes = plan.outputs * job.columns * SizeOf(job.type);
  AdviseHugePages(output, bytes);
  job.stream_output = WorthStreaming(output, bytes, job.columns, job.type);
  const std::vector<float> then_scale = job.then ? ScaleOf<float>(*job.then) : std::vector<float>();
  job.then_scale = then_scale.data();

  const Array<uint32_t> quantized(*this, plan.inputs * job.row_words);
  const Array<IntegerJob::Row> rows(*this, plan.inputs);
  const Array<uint32_t> packed(*this, job.kernel_volume * job.matrix_words());
  job.quantized = quantized.data();
  job.rows = rows.data();
  job.packed_words = packed.data();
  ForRanges(plan.inputs, CeilDiv(1 << 17, job.depth),
            [&](int64_t begin, int64_t end, int) { kernels.QuantizeRows(job, begin, end); });
  const int64_t matrix_size = job.depth * job.columns, last = job.kernel_volume - 1;
  ForRanges(job.kernel_volume, CeilDiv(1 << 17, matrix_size), [&](int64_t begin, int64_t end, int) {
    for (int64_t k = begin; k < end; ++k) {
      const int64_t from = (job.mirrored ? last - k : k) * matrix_size;
      kernels.Pack(job, static_cast<const int8_t*>(job.filter) + from,
                   &packed[k * job.matrix_words()]);
    }
  });

  Scratch<float> scratch(*this, (plan.tile_rows + 1) * job.width);
  ForTasks(plan.tiles.size(), threads(), [&](int64_t tile, int worker) {
    kernels.SumTile(job, tile, scratch[worker]);
    floats.FinishSums(job, tile, scratch[worker], output);
  });
}

}  // namespace tfsc::cpu
