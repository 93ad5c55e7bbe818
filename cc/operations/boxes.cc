// Operations on boxes.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

Array<Cuboid> Cuboids(Backend& backend, const Input& input) {
  if (input.rank() != 2 || input.shape[1] < kBoxColumns) {
    Fail(input.name, ": expected shape [N, 7 or more], which starts with x, y, z, length, width, ",
         "height and heading, but got ", FormatShape(input.shape), ".");
  }
  Require(input.shape[0] <= kMaxBoxes, input.name, ": ", input.shape[0],
          " boxes exceed the limit of ", kMaxBoxes, ".");
  return backend.CheckedBoxes(WideFloatType(input), input.data, input.shape[0], input.shape[1],
                              input.name);
}

BoxPairs CheckedPairs(Backend& backend, const BoxComparison& given) {
  RequireType(given.b, given.a.type);
  const BoxPairs pairs{WideFloatType(given.a), Cuboids(backend, given.a), Cuboids(backend, given.b),
                       given.in_3d, given.aligned};
  Require(!pairs.aligned || pairs.a.size() == pairs.b.size(), given.b.name, ": has ",
          pairs.b.size(), " rows, but aligned=True pairs them with the ", pairs.a.size(), " of ",
          given.a.name, ".");
  return pairs;
}

Shape ShapeOfIou(const BoxPairs& pairs) {
  return pairs.aligned ? Shape{pairs.a.size()} : Shape{pairs.a.size(), pairs.b.size()};
}

void RequireOneForEachBox(const Input& input, int64_t boxes) {
  if (input.shape == Shape{boxes}) return;
  Fail(input.name, ": expected one value for each of the ", boxes, " boxes, but got shape ",
       FormatShape(input.shape), ".");
}

}  // namespace

void BoxIou(Backend& backend, const BoxComparison& given, const Output& iou) {
  const BoxPairs pairs = CheckedPairs(backend, given);
  backend.BoxIou(pairs, iou.Allocate(given.a.type, ShapeOfIou(pairs)));
}

void BoxIouGradient(Backend& backend, const BoxComparison& given, const Input& iou_gradient,
                    const Output& of_a, const Output& of_b) {
  const BoxPairs pairs = CheckedPairs(backend, given);
  RequireType(iou_gradient, given.a.type);
  Require(iou_gradient.shape == ShapeOfIou(pairs), iou_gradient.name, ": expected shape ",
          FormatShape(ShapeOfIou(pairs)), ", but got ", FormatShape(iou_gradient.shape), ".");
  for (const bool is_b : {false, true}) {
    const Input& boxes = is_b ? given.b : given.a;
    backend.BoxIouBackward(pairs, iou_gradient.data, is_b, boxes.shape[1],
                           (is_b ? of_b : of_a).Allocate(boxes.type, boxes.shape));
  }
}

void SuppressBoxes(Backend& backend, const BoxSuppression& given, const Output& kept) {
  Require(given.threshold >= 0 && given.threshold <= 1, "threshold: is ", given.threshold,
          ", but must be an IoU from 0 to 1.");
  Require(given.max_boxes >= 0, "max_boxes: is ", given.max_boxes,
          ", but must be at least 0, or None for no limit.");
  const Array<Cuboid> boxes = Cuboids(backend, given.boxes);
  RequireType(given.scores, given.boxes.type);
  RequireOneForEachBox(given.scores, boxes.size());
  Array<int32_t> classes;
  if (given.classes) {
    RequireOneForEachBox(*given.classes, boxes.size());
    classes = backend.CheckedIndices(Integers(*given.classes, 1),
                                     {given.classes->name, kInt32Min, kInt32Max, "an int32,"});
  }
  Share(backend,
        backend.SuppressBoxes({WideFloatType(given.boxes), boxes, given.scores.data, classes,
                               CloudSplits(backend, given.row_splits, boxes.size()),
                               given.threshold, given.max_boxes}),
        kept);
}

void FindBoxes(Backend& backend, const Input& positions, const Input& boxes,
               const Input& point_splits, const Input& box_splits, const Output& found) {
  RequirePositions(positions);
  Containment job{WideFloatType(positions), positions.data, Cuboids(backend, boxes), {}, {}};
  job.point_splits = CloudSplits(backend, point_splits, positions.shape[0]);
  job.box_splits = CloudSplits(backend, box_splits, job.boxes.size());
  RequireSameClouds(box_splits, job.box_splits, point_splits, job.point_splits);
  const Array<int32_t> rows(backend, positions.shape[0]);
  backend.FindBoxes(job, rows.data());
  Share(backend, rows, found);
}

}  // namespace tfsc::operations
