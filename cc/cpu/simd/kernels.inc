// The vector code, written once. Each instruction set's file includes it in an anonymous
// namespace, after defining kVectorBytes and kBlockVectors.

// clang-format off
#include "cc/cpu/simd/vector.inc"
#include "cc/cpu/simd/epilogue.inc"
#include "cc/cpu/simd/paired_block.inc"
#include "cc/cpu/simd/register_block.inc"
#include "cc/cpu/simd/nonzero_block.inc"
#include "cc/cpu/simd/pairs.inc"
#include "cc/cpu/simd/paired_batch.inc"
#include "cc/cpu/simd/skipping_zeros.inc"
#include "cc/cpu/simd/convolution.inc"
#include "cc/cpu/simd/filter_gradient.inc"
#include "cc/cpu/simd/reduction.inc"
#include "cc/cpu/simd/normalization.inc"
#include "cc/cpu/simd/exponential.inc"
#include "cc/cpu/simd/rowwise.inc"
#include "cc/cpu/simd/attention_block.inc"
#include "cc/cpu/simd/attention.inc"
#include "cc/cpu/simd/search.inc"
#include "cc/cpu/simd/continuous.inc"
// clang-format on

// Each of the layers above implements its own part of the interface.
template <class T>
using MapKernels = ReductionKernels<T, FilterGradientKernels<T, ConvolutionKernels<T>>>;

template <class T>
using VoxelKernels = AttentionKernels<T, RowwiseKernels<T, NormalizationKernels<T, MapKernels<T>>>>;

template <class T>
struct AllKernels final : ContinuousKernels<T, SearchKernels<T, VoxelKernels<T>>> {};

template <class T>
constexpr AllKernels<T> kKernels{};
