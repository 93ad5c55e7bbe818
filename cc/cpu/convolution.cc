// Packs the filter and shares a convolution's tiles among threads.
#include <unistd.h>

#include <atomic>
#include <numeric>

#include "cc/cpu/backend.h"
#include "cc/cpu/bundles.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

// Less work than this is not worth waking another thread for.
constexpr int64_t kProductsPerThread = 1 << 20;
// What finding the zeros costs, as a share of the register block's time.
constexpr double kSkippingOverhead = 0.18;

// Up to this many tiles read the filter where it lies, which is faster than packing it first.
constexpr size_t kMostTilesUnpacked = 8;

// The nonzero block's panel may take three quarters of a 32 KB cache, or two thirds of a larger
// one.
constexpr int64_t kLeastPanelValues = 6144;
int64_t WidePanelValues() {
  static const int64_t values =
      sysconf(_SC_LEVEL1_DCACHE_SIZE) >= 48 << 10 ? 8192 : kLeastPanelValues;
  return values;
}

template <class Wide>
class Scheduler {
 public:
  Scheduler(CpuBackend& backend, const Kernels<Wide>& kernels, const Convolution& conv,
            const void* output_gradient)
      : backend_(backend), kernels_(kernels), plan_(static_cast<const TiledPlan&>(*conv.plan)) {
    static_cast<Convolution&>(job_) = conv;
    job_.tiles = &plan_;
    job_.depth = conv.in_channels / conv.groups;
    job_.depthwise = job_.depth == 1 && conv.out_channels == conv.groups;
    if (job_.depthwise) job_.groups = 1;
    job_.columns = conv.out_channels / job_.groups;
    job_.padded_columns = RoundUp(job_.columns, kernels.lanes());
    job_.width = job_.groups * job_.padded_columns;
    job_.lanes = kernels.lanes();
    job_.output_gradient = output_gradient;
    ChooseRegisterBlock();
  }

  void Convolve(void* output) {
    const int64_t bytes = plan_.outputs * job_.out_channels * SizeOf(job_.type);
    AdviseHugePages(output, bytes);
    job_.stream_output = WorthStreaming(output, bytes, job_.columns, job_.type);
    if (plan_.tiles.empty()) return;
    job_.pair_up = kernels_.can_pair_up() && job_.groups == 1 && job_.depth % 2 == 0;
    // The bits of the inputs that are not zero must be few beside the output, and fit the scratch.
    const int64_t bit_bytes = plan_.inputs * CeilDiv(job_.depth, 32) * sizeof(uint64_t);
    if (!job_.pair_up && 2 * bit_bytes <= std::min(bytes, job_.scratch_bytes)) {
      ChooseBlock(kWidePanelVectors * job_.lanes);
    }
    if (job_.skip_zeros) ChooseLayout();
    if (job_.is_unpacked) {
      job_.packed_filter = static_cast<const Wide*>(job_.filter) + FilterOffset(0);
    } else if (!PackFilter() && job_.skip_zeros) {  // zero times infinity is not zero
      ChooseRegisterBlock();
      PackFilter();
    }
    const Array<uint64_t> bits = job_.skip_zeros ? FindNonzeros() : Array<uint64_t>();
    job_.nonzero_bits = bits.data();
    const std::vector<Wide> then_scale =
        job_.then ? ScaleOf<Wide>(*job_.then) : std::vector<Wide>();
    job_.then_scale = then_scale.data();
    const int64_t spare =
        job_.skip_zeros ? kSuspendedPairs * job_.panel_columns : kBlockRows * job_.in_channels;
    ForTiles(plan_.tile_rows * job_.width + std::max(spare, job_.width),
             [&](int64_t t, Wide* scratch) { kernels_.ConvolveTile(job_, t, scratch, output); });
  }

  void EdgeScaleGradient(int64_t edges, Wide* gradient) {
    std::fill_n(gradient, edges, Wide{0});
    PackFilter();
    ForTiles(
        kBlockRows * (job_.width + job_.in_channels) + job_.width,
        [&](int64_t t, Wide* scratch) { kernels_.EdgeScaleGradient(job_, t, scratch, gradient); });
  }

  // Each chunk of tiles has sums of its own, and those are added in chunk order. So neither the
  // number of chunks held at once nor the split of elements among threads changes the result.
  void FilterGradient(Wide* gradient) {
    const int64_t size = job_.kernel_volume * job_.matrix_size();
    std::fill_n(gradient, job_.kernel_volume * job_.depth * job_.out_channels, Wide{0});
    const int64_t tiles = plan_.tiles.size(), chunks = CeilDiv(tiles, kChunkTiles);
    if (chunks == 0) return;

    job_.pair_up = kernels_.can_pair_up() && job_.groups == 1 && !job_.depthwise &&
                   !job_.input_scale && !job_.edge_scale && !job_.output_scale;
    if (!job_.pair_up) ChooseBlock(kLeastPanelValues / kBatchPairs);
    const int64_t gathered = (kBatchPairs + 2) * (job_.in_channels + job_.width + 32);
    const int64_t workers = Workers(2 * gathered);
    const int64_t budget =
        std::min(job_.scratch_bytes / 2, plan_.outputs * job_.out_channels * SizeOf(job_.type) / 2);
    const int64_t held = std::clamp<int64_t>(budget / (size * sizeof(Wide)), 1, chunks);
    const Array<Wide> sums(backend_, held * size);
    Scratch<Wide> scratch(backend_, gathered);

    const int64_t waves = CeilDiv(chunks, held);
    for (int64_t wave = 0; wave < waves; ++wave) {
      const int64_t first = chunks * wave / waves, count = chunks * (wave + 1) / waves - first;
      const std::vector<int32_t> cuts = CutElements(workers > 1 ? CeilDiv(4 * workers, count) : 1);
      const int64_t parts = cuts.size() - 1;
      backend_.ForTasks(count * parts, workers, [&](int64_t task, int worker) {
        const int64_t chunk = first + task / parts;
        const int32_t low = cuts[task % parts], high = cuts[task % parts + 1];
        Wide* const to = sums.data() + task / parts * size;
        std::fill(to + low * job_.matrix_size(), to + high * job_.matrix_size(), Wide{0});
        kernels_.AddFilterGradient(job_, tiles * chunk / chunks, tiles * (chunk + 1) / chunks, low,
                                   high, scratch[worker], to);
      });
      ForElements(count, [&](int64_t element) {
        for (int64_t chunk = 0; chunk < count; ++chunk) {
          AddUnpadded(sums.data() + chunk * size + element * job_.matrix_size(),
                      gradient + FilterOffset(element));
        }
      });
    }
  }

 private:
  void ChooseRegisterBlock() {
    job_.skip_zeros = job_.is_unpacked = false;
    job_.panel_columns = kernels_.panel_columns();
  }

  // Changes to the nonzero block, with panels of at most `panel_columns`, if that is faster.
  void ChooseBlock(int64_t panel_columns) {
    if (!kernels_.can_skip_zeros() || job_.groups > 1 || job_.depth < 32) return;
    const int64_t vectors = job_.width / job_.lanes / CeilDiv(job_.width, panel_columns);
    if (vectors < kLeastWidePanelVectors) return;
    // A nonzero value costs a load for itself and for each vector, and at least an FMA's latency.
    const double cost = kernels_.NonzeroShare(job_.features, plan_.inputs, job_.in_channels) *
                        std::max<int64_t>(vectors + 1, 8) / vectors;
    if (cost + kSkippingOverhead >= 1) return;
    job_.skip_zeros = true;
    job_.panel_columns = panel_columns;
  }

  // For the nonzero block.
  void ChooseLayout() {
    job_.is_unpacked = job_.type != FloatType::kBfloat16 && !job_.transpose_filter &&
                       job_.columns == job_.width && plan_.tiles.size() <= kMostTilesUnpacked;
    const int64_t fitting = WidePanelValues() / job_.PanelColumns(0) / 16 * 16;
    const int64_t runs = CeilDiv(job_.depth, std::clamp<int64_t>(fitting, 32, kMostNonzeroDepth));
    job_.nonzero_depth = RoundUp(CeilDiv(job_.depth, runs), 16);
  }

  Array<uint64_t> FindNonzeros() {
    const Array<uint64_t> bits(backend_, CeilDiv(job_.depth, job_.nonzero_depth) * plan_.inputs);
    backend_.ForRanges(plan_.inputs, CeilDiv(1 << 17, job_.depth),
                       [&](int64_t begin, int64_t end, int) {
                         kernels_.FindNonzeros(job_, begin, end, bits.data());
                       });
    return bits;
  }

  int64_t FilterOffset(int64_t element) const {
    return (job_.mirrored ? job_.kernel_volume - 1 - element : element) * job_.depth *
           job_.out_channels;
  }

  int64_t Workers(int64_t scratch_each) const {
    double products = plan_.outputs * job_.width;
    for (const Tile& tile : plan_.tiles) products += 1.0 * tile.input.size() * job_.matrix_size();
    const double affordable = job_.scratch_bytes / (scratch_each * sizeof(Wide));
    return std::clamp<double>(std::min(products / kProductsPerThread, affordable), 1,
                              backend_.threads());
  }

  // For a pass over `copies` of each element's matrix.
  template <class Body>
  void ForElements(int64_t copies, const Body& body) {
    backend_.ForRanges(job_.kernel_volume, CeilDiv(1 << 16, copies * job_.matrix_size()),
                       [&](int64_t begin, int64_t end, int) {
                         for (int64_t element = begin; element < end; ++element) body(element);
                       });
  }

  template <class Body>
  void ForTiles(int64_t scratch_size, const Body& body) {
    Scratch<Wide> scratch(backend_, scratch_size);
    backend_.ForTasks(plan_.tiles.size(), Workers(scratch_size),
                      [&](int64_t t, int worker) { body(t, scratch[worker]); });
  }

  // Gives whether all of it is finite.
  bool PackFilter() {
    packed_filter_ = Array<Wide>(backend_, job_.kernel_volume * job_.matrix_size());
    job_.packed_filter = packed_filter_.data();
    std::atomic<bool> finite = true;
    ForElements(1, [&](int64_t element) {
      const Wide* const matrix = static_cast<const Wide*>(job_.filter) + FilterOffset(element);
      if (!kernels_.Pack(job_, matrix, packed_filter_.data() + element * job_.matrix_size()))
        finite = false;
    });
    return finite;
  }

  void AddUnpadded(const Wide* from, Wide* to) const {
    for (int64_t piece = 0; piece < job_.depth * job_.groups; ++piece) {
      for (int64_t c = 0; c < job_.columns; ++c) to[c] += from[c];
      from += job_.padded_columns;
      to += job_.columns;
    }
  }

  // The bounds of at most `parts` ranges of elements with about equal numbers of pairs.
  std::vector<int32_t> CutElements(int64_t parts) const {
    std::vector<int64_t> pairs(job_.kernel_volume);
    for (const Tile& tile : plan_.tiles) {
      int32_t begin = 0;
      for (const auto& [element, end] : tile.segments) {
        pairs[element] += end - begin;
        begin = end;
      }
    }
    std::partial_sum(pairs.begin(), pairs.end(), pairs.begin());
    std::vector<int32_t> cuts{0};
    for (int64_t part = 1; part < parts; ++part) {
      const auto cut = std::upper_bound(pairs.begin(), pairs.end(), pairs.back() * part / parts);
      cuts.push_back(cut - pairs.begin());
    }
    cuts.push_back(job_.kernel_volume);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    return cuts;
  }

  CpuBackend& backend_;
  const Kernels<Wide>& kernels_;
  const TiledPlan& plan_;
  ConvJob<Wide> job_{};
  Array<Wide> packed_filter_;
};

}  // namespace

void CpuBackend::Convolve(const Convolution& conv, void* output) {
  WithKernels(conv.type, [&](const auto& kernels) {
    if constexpr (std::is_same_v<decltype(kernels), const Kernels<float>&>) {
      if (conv.filter_scale) return ConvolveIntegers(conv, kernels, output);
    }
    Bundles bundles(*this, kernels, conv);
    Scheduler(*this, kernels, bundles.WithFilter(), nullptr).Convolve(output);
  });
}

void CpuBackend::FilterGradient(const Convolution& conv, const void* output_gradient,
                                void* filter_gradient) {
  WithKernels(conv.type, [&](const auto& kernels) {
    const Bundles bundles(*this, kernels, conv);
    bundles.FilterGradient(AsWide(kernels, filter_gradient), [&](const Convolution& job, auto* to) {
      Scheduler(*this, kernels, job, output_gradient).FilterGradient(to);
    });
  });
}

void CpuBackend::EdgeScaleGradient(const Convolution& conv, const void* output_gradient,
                                   int64_t edges, void* edge_gradient) {
  WithKernels(conv.type, [&](const auto& kernels) {
    Bundles bundles(*this, kernels, conv);
    Scheduler(*this, kernels, bundles.WithFilter(), output_gradient)
        .EdgeScaleGradient(edges, AsWide(kernels, edge_gradient));
  });
}

}  // namespace tfsc::cpu
