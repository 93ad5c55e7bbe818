// Chooses a convolution's kernels. The plain ones, which take any type and shape, are here too.
#include "cc/cuda/convolution.cuh"

namespace tfsc::cuda {
namespace {

template <class T>
void ConvolvePlainly(T, CudaBackend& backend, const Convolution& given, void* output) {
  using Wide = WideOf<T>;
  const Conv<T> conv(given);
  const ListsView lists(conv.Layouts().GetLists(backend));
  ForEachCell(backend, lists.outputs, conv.out_channels, 1,
              [=] __device__(int64_t row, int64_t column) {
                Wide sum = 0;
                for (int64_t e = lists.splits[row]; e < lists.splits[row + 1]; ++e) {
                  sum += conv.PairScale(lists.index[e], lists.edges, e) *
                         conv.Dot(lists.index[e], lists.Element(e), column);
                }
                conv.Write(row, column, Pack<Wide, 1>{{sum}}, output);
              });
}

template <class T, int N>
void ConvolveDepthwise(Pack<T, N>, CudaBackend& backend, const Convolution& given, void* output) {
  using Wide = WideOf<T>;
  const Conv<T> conv(given);
  const ListsView lists(conv.Layouts().GetLists(backend));
  const int64_t channels = conv.out_channels;
  ForEachCell(backend, lists.outputs, channels, N, [=] __device__(int64_t row, int64_t c) {
    Pack<Wide, N> sums{};
    for (int64_t e = lists.splits[row]; e < lists.splits[row + 1]; ++e) {
      const auto x = Load<N>(conv.Row(lists.index[e]) + c);
      const auto w = Load<N>(static_cast<const Wide*>(conv.filter) +
                             conv.FirstWeight(lists.Element(e), 0) + c);
      const Wide scale = conv.PairScale(lists.index[e], lists.edges, e);
      for (int i = 0; i < N; ++i) sums[i] += scale * x[i] * conv.Rounded(w[i]);
    }
    conv.Write(row, c, sums, output);
  });
}

template <class T>
void SumPiecesPlainly(CudaBackend& backend, const Conv<T>& conv, const Wave& wave) {
  using Wide = WideOf<T>;
  const int64_t size = conv.depth * conv.out_channels;
  ForEachCell(backend, wave.count, size, 1, [=] __device__(int64_t held, int64_t at) {
    const Pieces& pairs = wave.pieces;
    const int64_t column = at % conv.out_channels;
    const int64_t channel = column / conv.columns * conv.depth + at / conv.out_channels;
    const T* const g = static_cast<const T*>(wave.output_gradient) + column;
    const Pieces::Piece piece = pairs[wave.first + held];
    Wide sum = 0;
    for (int64_t pair = piece.begin; pair < piece.end; ++pair) {
      const int64_t input = pairs.inputs[pair], row = pairs.outputs[pair];
      sum += conv.PairScale(input, pairs.edges, pair) * conv.ScaleAt(conv.output_scale, row) *
             Wide(conv.Row(input)[channel]) * Wide(g[row * conv.out_channels]);
    }
    static_cast<Wide*>(wave.sums)[held * size + at] = sum;
  });
}

// Each piece has sums of its own, which are added in the pieces' order. So the number of pieces
// held at once does not change the result.
template <class T>
void FilterGradientAs(T, CudaBackend& backend, const Convolution& given,
                      const void* output_gradient, void* gradient) {
  using Wide = WideOf<T>;
  const Conv<T> conv(given);
  const Pairs& pairs = conv.Layouts().GetPairs(backend);
  const int64_t size = conv.depth * conv.out_channels, room = pairs.inputs.size();
  if (room == 0) return backend.Fill(gradient, 0, conv.kernel_volume * size * sizeof(Wide));

  // Longer chunks would pile up rounding errors.
  constexpr int64_t kLongestChunk = 16384;
  const bool tiled = SuitsTiles(conv);
  const int64_t chunks =
      std::clamp(tiled ? PiecesForTiles(conv) : CeilDiv(1 << 18, size),
                 CeilDiv(room, kLongestChunk), CeilDiv(room, Pieces::kLeastChunk));
  const int64_t total = chunks + conv.kernel_volume - 1;
  const int64_t budget = std::min<int64_t>(conv.scratch_bytes, 256 << 20);
  const int64_t held = std::clamp<int64_t>(budget / (size * sizeof(Wide)), 1, total);
  const Array<Wide> sums(backend, held * size);
  const Pieces pieces{conv.kernel_volume,  uint32_t(chunks),     pairs.splits.data(),
                      pairs.inputs.data(), pairs.outputs.data(), pairs.edges.data()};
  Array<char> copies[2];
  AlignedRows x{}, g{};
  if (tiled) {
    const Plan& plan = conv.Layouts();
    x = Align(backend, conv.type, conv.features, plan.inputs(), conv.groups, conv.depth, copies[0]);
    g = Align(backend, conv.type, output_gradient, plan.outputs(), conv.groups, conv.columns,
              copies[1]);
  }
  for (int64_t first = 0; first < total; first += held) {
    const Wave wave{pieces, first, std::min(held, total - first), sums.data(), output_gradient};
    tiled ? SumPiecesByTiles(backend, conv, wave, x, g) : SumPiecesPlainly(backend, conv, wave);
    ForEachCell(backend, conv.kernel_volume, size, 1, [=] __device__(int64_t element, int64_t at) {
      const uint32_t chunk = pieces.Chunk();
      const int64_t begin = std::max(pieces.First(element, chunk) - first, int64_t{0});
      const int64_t end = std::min(pieces.End(element, chunk) - first, wave.count);
      if (first > 0 && begin >= end) return;
      Wide* const to = static_cast<Wide*>(gradient) + conv.FilterElement(element) * size + at;
      Wide sum = first > 0 ? *to : 0;
      for (int64_t i = begin; i < end; ++i)
        sum += static_cast<const Wide*>(wave.sums)[i * size + at];
      *to = sum;
    });
  }
}

template <class T>
void EdgeScaleGradientAs(T, CudaBackend& backend, const Convolution& given,
                         const void* output_gradient, int64_t edges, void* gradient) {
  using Wide = WideOf<T>;
  const Conv<T> conv(given);
  const ListsView lists(conv.Layouts().GetLists(backend));
  backend.Fill(gradient, 0, edges * sizeof(Wide));
  ForEachWarp(backend, lists.entries, [=] __device__(int64_t entry, int lane) {
    const int64_t input = lists.index[entry], row = lists.Row(entry);
    const T* const g = static_cast<const T*>(output_gradient) + row * conv.out_channels;
    Wide sum = 0;
    for (int64_t column = lane; column < conv.out_channels; column += kWarp) {
      sum += conv.Dot(input, lists.Element(entry), column) * Wide(g[column]);
    }
    sum =
        WarpSum(sum) * conv.ScaleAt(conv.input_scale, input) * conv.ScaleAt(conv.output_scale, row);
    if (lane == 0) static_cast<Wide*>(gradient)[lists.Edge(entry)] = sum;
  });
}

bool IsDepthwise(const Convolution& conv) {
  return conv.in_channels == conv.groups && conv.out_channels == conv.groups && !conv.filter_scale;
}

// Null unless the tiles take this convolution.
const Table* TableFor(CudaBackend& backend, const Convolution& conv) {
  const Plan& plan = static_cast<const Plan&>(*conv.plan);
  const bool tiled = plan.outputs() > 0 && !IsDepthwise(conv) && SuitsTiles(conv);
  return tiled ? plan.GetTable(backend) : nullptr;
}

}  // namespace

void CudaBackend::Convolve(const Convolution& conv, void* output) {
  if (static_cast<const Plan&>(*conv.plan).outputs() == 0) return;
  if (const Table* table = TableFor(*this, conv)) {
    ConvolveByTiles(*this, conv, *table, output, nullptr, nullptr);
  } else if (IsDepthwise(conv)) {
    WithPack(conv.type,
             CanPackOutput(conv, output) && CanPack(conv.groups, {conv.features, conv.filter}),
             [&](auto pack) { ConvolveDepthwise(pack, *this, conv, output); });
  } else {
    WithType(conv.type, [&](auto zero) { ConvolvePlainly(zero, *this, conv, output); });
  }
}

void CudaBackend::ConvolveWithMoments(const Convolution& conv, int64_t rows, void* output,
                                      void* mean, void* variance) {
  const Table* const table = TableFor(*this, conv);
  table ? ConvolveByTiles(*this, conv, *table, output, mean, variance)
        : Backend::ConvolveWithMoments(conv, rows, output, mean, variance);
}

int64_t CudaBackend::TileMultiplyAdds(const Convolution& conv) {
  const Table* const table = TableFor(*this, conv);
  return table ? MultiplyAddsOfTiles(*this, conv, *table) : 0;
}

void CudaBackend::FilterGradient(const Convolution& conv, const void* output_gradient,
                                 void* filter_gradient) {
  WithType(conv.type, [&](auto zero) {
    FilterGradientAs(zero, *this, conv, output_gradient, filter_gradient);
  });
}

void CudaBackend::EdgeScaleGradient(const Convolution& conv, const void* output_gradient,
                                    int64_t edges, void* edge_gradient) {
  WithType(conv.type, [&](auto zero) {
    EdgeScaleGradientAs(zero, *this, conv, output_gradient, edges, edge_gradient);
  });
}

}  // namespace tfsc::cuda
