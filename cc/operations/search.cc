// Neighbour search and farthest-point sampling.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

Search CheckedSearch(Backend& backend, const PointSearch& given) {
  Search job;
  job.type = WideFloatType(given.points);
  RequireType(given.queries, given.points.type);
  RequirePositions(given.points);
  RequirePositions(given.queries);
  job.points = given.points.data;
  job.queries = given.queries.data;
  job.point_splits = CloudSplits(backend, given.point_splits, given.points.shape[0]);
  job.query_splits = CloudSplits(backend, given.query_splits, given.queries.shape[0]);
  RequireSameClouds(given.query_splits, job.query_splits, given.point_splits, job.point_splits);
  job.metric = given.metric;
  job.ignore_query_point = given.ignore_query_point;
  job.wants_distances = given.return_distances;
  return job;
}

void Find(Backend& backend, const Search& job, ElementType type, const FoundLists& to) {
  const Neighbors found = backend.FindNeighbors(job);
  Share(backend, found.index, to.index);
  Share(backend, found.row_splits, to.row_splits);
  to.distances.Share(backend, type, {job.wants_distances ? found.index.size() : 0},
                     found.distances);
}

}  // namespace

void SearchRadius(Backend& backend, const PointSearch& given, const Radii& radii,
                  const FoundLists& to) {
  Search job = CheckedSearch(backend, given);
  const Input& values = radii.values;
  RequireType(values, given.points.type);
  if (values.rank() != 0 && values.shape != Shape{job.query_splits.back()}) {
    Fail(values.name, ": expected one value for each of the ", job.query_splits.back(),
         " queries, but got shape ", FormatShape(values.shape), ".");
  }
  job.radii = values.data;
  job.radius_count = values.size();
  job.radii_name = values.name;
  job.includes_radius = radii.inclusive;
  job.normalize_distances = radii.normalize_distances;
  Find(backend, job, given.points.type, to);
}

void SearchNearest(Backend& backend, const PointSearch& given, int64_t k, const FoundLists& to) {
  Require(k >= 1, "k: must be at least 1, but is ", k, ".");
  Search job = CheckedSearch(backend, given);
  job.nearest = k;
  Find(backend, job, given.points.type, to);
}

void FarthestPoints(Backend& backend, const Input& positions, int64_t count,
                    const Input& row_splits, const Output& rows) {
  Require(count >= 0, "count: must be at least 0, but is ", count, ".");
  RequirePositions(positions);
  const Sampling job{WideFloatType(positions), positions.data,
                     CloudSplits(backend, row_splits, positions.shape[0]), count};
  Share(backend, backend.FarthestPoints(job), rows);
}

}  // namespace tfsc::operations
