// What is computed of one box or of two, on any device.
#pragma once

#include <cfloat>
#include <cmath>

#include "cc/core/boxes.h"

namespace tfsc::boxes {

// Below these, a sine or an IoU is only rounding error.
inline constexpr double kLeastSine = 0x1p-48, kLeastIou = 0x1p-40;

// Unlike fmin and fmax, these are one instruction on a CPU.
TFSC_ANYWHERE inline double Min(double a, double b) { return a < b ? a : b; }
TFSC_ANYWHERE inline double Max(double a, double b) { return a > b ? a : b; }
TFSC_ANYWHERE inline double Clamp(double x, double bound) { return Min(Max(x, -bound), bound); }

// Within float32's range, no volume overflows a float64.
template <class T>
TFSC_ANYWHERE bool IsValid(const T* row) {
  for (int c = 0; c < kBoxColumns; ++c) {
    if (!(std::fabs(row[c]) <= FLT_MAX)) return false;
  }
  return row[3] >= 0 && row[4] >= 0 && row[5] >= 0;
}

TFSC_ANYWHERE inline void SnapToAxes(double& cos, double& sin) {
  if (std::fabs(sin) < kLeastSine) sin = 0, cos = cos < 0 ? -1 : 1;
  if (std::fabs(cos) < kLeastSine) cos = 0, sin = sin < 0 ? -1 : 1;
}

template <class T>
TFSC_ANYWHERE Cuboid CuboidOf(const T* row) {
  Cuboid box;
  for (int d = 0; d < 3; ++d) box.centre[d] = row[d], box.half[d] = 0.5 * row[3 + d];
  box.cos = std::cos(double{row[6]});
  box.sin = std::sin(double{row[6]});
  SnapToAxes(box.cos, box.sin);
  const double cos = std::fabs(box.cos), sin = std::fabs(box.sin);
  const double margin = 1 + kLeastIou;  // so that rounding hides no point from an index
  box.reach[0] = (cos * box.half[0] + sin * box.half[1]) * margin;
  box.reach[1] = (sin * box.half[0] + cos * box.half[1]) * margin;
  box.area = double{row[3]} * row[4];
  box.volume = box.area * row[5];
  return box;
}

// A place as seen from a box's centre, with x along its heading. Subtracting first is what keeps
// boxes far from the origin exact.
struct Local {
  template <class T>
  TFSC_ANYWHERE Local(const Cuboid& box, const T* place) {
    const double dx = place[0] - box.centre[0], dy = place[1] - box.centre[1];
    x = box.cos * dx + box.sin * dy;
    y = box.cos * dy - box.sin * dx;
    z = place[2] - box.centre[2];
  }

  double x, y, z;
};

// Box b as seen from box a.
struct Pose : Local {
  TFSC_ANYWHERE Pose(const Cuboid& a, const Cuboid& b)
      : Local(a, b.centre), cos(a.cos * b.cos + a.sin * b.sin), sin(a.cos * b.sin - a.sin * b.cos) {
    SnapToAxes(cos, sin);
  }

  double cos, sin;
};

// The faces count as inside.
template <class T>
TFSC_ANYWHERE bool Contains(const Cuboid& box, const T* position) {
  const Local p(box, position);
  return (std::fabs(p.x) <= box.half[0]) & (std::fabs(p.y) <= box.half[1]) &
         (std::fabs(p.z) <= box.half[2]);
}

TFSC_ANYWHERE inline bool MayMeet(const Cuboid& a, const Cuboid& b) {
  return (std::fabs(b.centre[0] - a.centre[0]) < a.reach[0] + b.reach[0]) &
         (std::fabs(b.centre[1] - a.centre[1]) < a.reach[1] + b.reach[1]);
}

// The mean of Clamp(y, bound) as y goes evenly from one value to another.
TFSC_ANYWHERE inline double MeanClamped(double from, double to, double bound) {
  const double low = Min(from, to), high = Max(from, to);
  const double first = Clamp(low, bound), last = Clamp(high, bound), middle = (first + last) / 2;
  const double above = Max(high, bound) - Max(low, bound);
  const double below = Min(high, -bound) - Min(low, -bound);
  const double excess = above * (bound - middle) - below * (bound + middle);
  return middle + (high > low ? excess / (high - low) : 0);
}

// Pressing b's outline into a's rectangle leaves a curve that encloses just what the two share.
// Its area is the integral of -y dx. No step asks whether two edges cross, so edges that coincide
// or nearly do are no special case.
TFSC_ANYWHERE inline double SharedArea(const Cuboid& a, const Cuboid& b, const Pose& pose) {
  double xs[4], ys[4], area = 0;
  for (int i = 0; i < 4; ++i) {
    const double along = i % 3 ? -b.half[0] : b.half[0], across = i < 2 ? b.half[1] : -b.half[1];
    xs[i] = pose.x + (pose.cos * along - pose.sin * across);
    ys[i] = pose.y + (pose.sin * along + pose.cos * across);
  }
  for (int i = 0; i < 4; ++i) {
    const int next = (i + 1) % 4;
    const double from = Clamp(xs[i], a.half[0]), to = Clamp(xs[next], a.half[0]);
    const double slope = from != to ? (ys[next] - ys[i]) / (xs[next] - xs[i]) : 0;
    area += (from - to) *
            MeanClamped(ys[i] + slope * (from - xs[i]), ys[i] + slope * (to - xs[i]), a.half[1]);
  }
  return area;
}

struct Overlap {
  TFSC_ANYWHERE Overlap(const Cuboid& a, const Cuboid& b, bool in_3d) : pose(a, b) {
    const double top = Min(a.half[2], pose.z + b.half[2]);
    const double bottom = Max(-a.half[2], pose.z - b.half[2]);
    const double of_a = in_3d ? a.volume : a.area, of_b = in_3d ? b.volume : b.area;
    area = SharedArea(a, b, pose);
    height = in_3d ? Max(top - bottom, 0) : 1;
    const double shared = Min(area * height, Min(of_a, of_b));
    united = of_a + (of_b - shared);
    iou = shared > kLeastIou * united ? shared / united : 0;
  }

  Pose pose;
  double area, height, united, iou;
};

TFSC_ANYWHERE inline double Iou(const Cuboid& a, const Cuboid& b, bool in_3d) {
  return MayMeet(a, b) ? Overlap(a, b, in_3d).iou : 0;
}

// A face that lies in the other box's face counts half, so that equal boxes get no gradient.
TFSC_ANYWHERE inline double Inside(double offset, double bound) {
  return std::fabs(offset) < bound ? 1 : std::fabs(offset) == bound ? 0.5 : 0;
}

// The part of one of a's sides that lies within b. The side's outward normal is (nx, ny).
struct SideWithin {
  TFSC_ANYWHERE SideWithin(const Cuboid& a, const Cuboid& b, const Pose& pose, int nx, int ny) {
    const double x = nx * a.half[0] - pose.x, y = ny * a.half[1] - pose.y;
    double high = a.half[nx != 0], low = -high, weight = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const double ux = axis ? -pose.sin : pose.cos, uy = axis ? pose.cos : pose.sin;
      const double offset = ux * x + uy * y, slope = uy * nx - ux * ny;
      if (slope == 0) {
        weight *= Inside(offset, b.half[axis]);
        continue;
      }
      const double one = (-b.half[axis] - offset) / slope, other = (b.half[axis] - offset) / slope;
      low = Max(low, Min(one, other));
      high = Min(high, Max(one, other));
    }
    length = weight * Max(high - low, 0);
    middle = (low + high) / 2;
  }

  double length, middle;  // the middle is measured anticlockwise from the side's own
};

// Adds `scale` times the IoU's derivatives by a's columns. What the boxes share grows as fast as
// those parts of a's surface that lie within b move outwards.
TFSC_ANYWHERE inline void AddIouGradient(const Cuboid& a, const Cuboid& b, bool in_3d, double scale,
                                         double* gradient) {
  if (!MayMeet(a, b)) return;
  const Overlap overlap(a, b, in_3d);
  if (overlap.iou == 0) return;
  const double by_shared = scale * (1 + overlap.iou) / overlap.united;
  const double by_own = -scale * overlap.iou / overlap.united;
  for (int side = 0; side < 4; ++side) {
    const int axis = side % 2, sign = side < 2 ? 1 : -1, nx = axis ? 0 : sign, ny = axis ? sign : 0;
    const SideWithin part(a, b, overlap.pose, nx, ny);
    const double rate = by_shared * overlap.height * part.length;
    gradient[0] += rate * (a.cos * nx - a.sin * ny);
    gradient[1] += rate * (a.sin * nx + a.cos * ny);
    gradient[3 + axis] += rate / 2 + by_own * a.half[1 - axis] * (in_3d ? 2 * a.half[2] : 1);
    gradient[6] -= rate * part.middle;
  }
  for (int sign = -1; in_3d && sign <= 1; sign += 2) {
    const double within = Inside(sign * a.half[2] - overlap.pose.z, b.half[2]);
    const double rate = by_shared * overlap.area * within;
    gradient[2] += rate * sign;
    gradient[5] += (rate + by_own * a.area) / 2;
  }
}

}  // namespace tfsc::boxes
