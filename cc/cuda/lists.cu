// Making and inverting neighbour lists.
#include "cc/cuda/lists.cuh"

#include "cc/core/faults.h"

namespace tfsc::cuda {
namespace {

Lists EvenLists(CudaBackend& backend, const Array<int32_t>& table, int64_t width, int64_t inputs) {
  const Array<int64_t> splits(backend, table.size() / width + 1);
  ForEach(backend, splits.size(),
          [=, to = splits.data()] __device__(int64_t row) { to[row] = row * width; });
  return {inputs, splits, table, {}, {}};
}

}  // namespace

Lists ListsOfLengths(CudaBackend& backend, const Array<int64_t>& counts, int64_t inputs) {
  backend.Fill(counts.data() + counts.size() - 1, 0, sizeof(int64_t));
  ExclusiveSum(backend, counts, counts);
  const int64_t entries = Last(backend, counts);
  RequirePairCount(entries);
  return {inputs, counts, {backend, entries}, {backend, entries}, {}};
}

Lists CudaBackend::ListsFromTable(const Array<int32_t>& table, int64_t width, int64_t inputs) {
  const int32_t* const cells = table.data();
  const Selection selection =
      Select(*this, table.size(), [=] __device__(int64_t place) { return cells[place] != -1; });
  const int64_t entries = selection.Size(*this);
  if (entries == table.size()) return EvenLists(*this, table, width, inputs);

  const Lists lists{
      inputs, {*this, table.size() / width + 1}, {*this, entries}, {}, {*this, entries}};
  const Selection::View present = selection.view();
  int32_t *const index = lists.index.data(), *const edges = lists.edge.data();
  ForEach(*this, lists.row_splits.size(),
          [=, to = lists.row_splits.data()] __device__(int64_t row) {
            to[row] = present.Before(row * width);
          });
  ForEach(*this, table.size(), [=] __device__(int64_t place) {
    if (!present.Has(place)) return;
    const int64_t entry = present.Before(place);
    index[entry] = cells[place];
    edges[entry] = place;
  });
  return lists;
}

Lists CudaBackend::IdentityLists(int64_t rows) {
  return EvenLists(*this, Iota(*this, rows), 1, rows);
}

Lists CudaBackend::Invert(const Lists& lists) {
  const ListsView given(lists);
  const Buckets by_input = SortIntoBuckets(*this, lists.index, lists.inputs);
  const Lists inverted{given.outputs,
                       by_input.splits,
                       {*this, given.entries},
                       {*this, lists.element.size()},
                       {*this, given.entries}};
  int32_t *const index = inverted.index.data(), *const edges = inverted.edge.data();
  int32_t* const elements = inverted.element.data();
  ForEach(*this, given.entries, [=, sources = by_input.places.data()] __device__(int64_t entry) {
    const int32_t source = sources[entry];
    index[entry] = given.Row(source);
    edges[entry] = given.Edge(source);
    if (elements) elements[entry] = given.Element(source);
  });
  return inverted;
}

Array<int32_t> CudaBackend::Tabulate(const Lists& lists, const Array<int32_t>& rows,
                                     int64_t width) {
  const ListsView given(lists);
  const Array<int32_t> table(*this, rows.size() * width);
  Fill(table.data(), 0xFF, table.size() * sizeof(int32_t));
  ForEach(*this, rows.size(), [=, chosen = rows.data(), to = table.data()] __device__(int64_t n) {
    for (int64_t e = given.splits[chosen[n]]; e < given.splits[chosen[n] + 1]; ++e) {
      to[n * width + given.Element(e)] = given.index[e];
    }
  });
  return table;
}

}  // namespace tfsc::cuda
