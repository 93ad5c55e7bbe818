// Continuous convolution, as a back end is given it. All arrays are float32, or all float64.
#pragma once

#include "cc/core/array.h"

namespace tfsc {

struct Lists;

enum class Mapping { kIdentity, kRadial, kVolumePreserving };
enum class Interpolation { kLinear, kLinearBorder, kNearest };

// A filter is [size[2], size[1], size[0], in, out], for the axes x, y and z.
struct FilterGrid {
  int32_t size[3] = {1, 1, 1};

  TFSC_ANYWHERE int64_t volume() const { return int64_t{size[0]} * size[1] * size[2]; }
};

// Where in the filter each pair lies. The positions, extents and offset are always float64.
struct Placement {
  const Lists* lists = nullptr;  // whose entries are their own edges
  FloatType type = FloatType::kFloat32;
  const double *input_positions = nullptr, *output_positions = nullptr;  // [rows, 3]
  const double* extents = nullptr;              // of the outputs or, if `transposed`, of the inputs
  int64_t extent_rows = 1, extent_columns = 1;  // 1 stands for all
  const double* offset = nullptr;               // [3]
  FilterGrid grid;
  Mapping mapping = Mapping::kIdentity;
  bool align_corners = true, transposed = false;
};

// The results are float64 [rows, 3]. There is a row of extents for each point that owns one.
struct PlacementGradient {
  const Lists* inverted = nullptr;
  const void* coordinates = nullptr;  // the given gradient
  double *input_positions = nullptr, *output_positions = nullptr, *extents = nullptr;
};

// y[o] = sum(edge_scale[e] * x[i] @ W(coordinates[e])) over row o of the lists.
struct ContinuousConvolution {
  const Lists* lists = nullptr;
  FloatType type = FloatType::kFloat32;
  FilterGrid grid;
  Interpolation interpolation = Interpolation::kLinear;
  int64_t in_channels = 0, out_channels = 0;
  const void* coordinates = nullptr;  // [edges, 3]
  const void* edge_scale = nullptr;   // or null
  const void* features = nullptr;
  const void* filter = nullptr;
  bool transpose_filter = false;  // then it is [..., out, in]
};

// The eight filter elements around a pair's coordinates, as two along each axis.
template <class T>
struct Stencil {
  TFSC_ANYWHERE Stencil(const FilterGrid& grid, Interpolation how, const T* coordinates) {
    for (int d = 0, step = 1; d < 3; step *= grid.size[d++]) {
      const int last = grid.size[d] - 1, margin = how == Interpolation::kLinearBorder;
      const T given = coordinates[d];
      // A NaN goes to the lowest element, but stays in the weights.
      const T at = given > -margin ? (given < last + margin ? given : last + margin) : -margin;
      int below = static_cast<int>(at);
      below -= at < below;
      T fraction = given == given ? at - below : given, slope = at == given;
      if (how == Interpolation::kNearest) {
        below += fraction >= T{0.5};
        fraction *= slope = 0;
      }
      const bool has_below = below >= 0 && below <= last, has_above = below < last;
      element[d][0] = (has_below ? below : below < 0 ? 0 : last) * step;
      element[d][1] =
          has_above && how != Interpolation::kNearest ? (below + 1) * step : element[d][0];
      weight[d][0] = has_below ? 1 - fraction : 0;
      weight[d][1] = has_above ? fraction : 0;
      // At the last element itself, a clamped filter is level.
      if (!margin && !has_above) slope = 0;
      rate[d][0] = has_below ? -slope : 0;
      rate[d][1] = has_above ? slope : 0;
    }
  }

  TFSC_ANYWHERE int Element(int corner) const {
    return element[0][corner & 1] + element[1][corner >> 1 & 1] + element[2][corner >> 2];
  }

  TFSC_ANYWHERE T Weight(int corner) const {
    return weight[0][corner & 1] * (weight[1][corner >> 1 & 1] * weight[2][corner >> 2]);
  }

  // From each corner's value, writes the interpolation of those, and `scale` times its slopes.
  TFSC_ANYWHERE void Differentiate(const T* values, T scale, T* value, T* slopes) const {
    T sums[4] = {};
    for (int corner = 0; corner < 8; ++corner) {
      const int x = corner & 1, y = corner >> 1 & 1, z = corner >> 2;
      sums[0] += values[corner] * rate[0][x] * weight[1][y] * weight[2][z];
      sums[1] += values[corner] * weight[0][x] * rate[1][y] * weight[2][z];
      sums[2] += values[corner] * weight[0][x] * weight[1][y] * rate[2][z];
      sums[3] += values[corner] * Weight(corner);
    }
    for (int d = 0; d < 3; ++d) slopes[d] = scale * sums[d];
    *value = sums[3];
  }

  int element[3][2];
  T weight[3][2], rate[3][2];
};

}  // namespace tfsc
