// Kernel maps, by one binary search in the sorted input keys for each run of offsets.
#include "cc/core/lattice.h"
#include "cc/cuda/plan.cuh"

namespace tfsc::cuda {
namespace {

template <class Key>
struct KeyedRun {
  Key step;
  Run run;
};

template <class Key>
struct Search {
  // Calls visit(element, input row or -1) for each offset of a run, from the nth sorted output.
  template <class Visit>
  __device__ void operator()(int64_t n, const KeyedRun<Key> keyed, const Visit& visit) const {
    Key query = out_packer.Pack(out_cells + n * columns) + keyed.step;
    int64_t at = PartitionPoint(inputs, [&](int64_t i) { return in_keys[i] < query; });
    for (int i = 0; i < keyed.run.length; ++i, ++query) {
      const bool found = at < inputs && in_keys[at] == query;
      visit(keyed.run.first_element + i, !found ? -1 : in_rows ? in_rows[at] : int32_t(at));
      at += found;
    }
  }

  int64_t inputs, outputs, columns;
  const Key* in_keys;
  const int32_t *in_rows, *out_cells;
  KeyPacker<Key> out_packer;
};

// As many runs as a launch takes among its arguments.
template <class Key>
struct SomeRuns {
  static constexpr int kMost = 64;
  KeyedRun<Key> runs[kMost];
};

// The same launch starts the table's columns.
template <class Key>
Array<Key> SortedKeys(CudaBackend& backend, const CoordinateSet& set, const KeyPacker<Key>& packer,
                      const UnsortedTable::View& table) {
  const Array<Key> keys(backend, set.size);
  const int64_t size = set.size, columns = set.columns();
  ForEach(backend, std::max(size, table.count),
          [=, cells = set.sorted_cells.data(), to = keys.data()] __device__(int64_t i) {
            if (i < size) to[i] = packer.Pack(cells + i * columns);
            if (i < table.count) table.Start(i);
          });
  return keys;
}

template <class Key>
void SearchIntoTable(CudaBackend& backend, const Search<Key>& search,
                     const std::vector<KeyedRun<Key>>& runs, const UnsortedTable::View& table) {
  for (size_t first = 0; first < runs.size(); first += SomeRuns<Key>::kMost) {
    SomeRuns<Key> some{};
    const int64_t count = std::min<size_t>(runs.size() - first, SomeRuns<Key>::kMost);
    std::copy_n(runs.begin() + first, count, some.runs);
    ForEachCell(backend, count, search.outputs, 1, [=] __device__(int64_t run, int64_t n) {
      uint32_t bits = 0;
      search(n, some.runs[run], [&](int element, int32_t input) {
        table.Cell(element, n) = input;
        if (input >= 0) bits |= table.BitOf(element);
      });
      table.Mark(n, bits);
    });
  }
}

// Searches twice, so that memory follows the pairs and not the kernel's volume.
template <class Key>
Lists SearchIntoLists(CudaBackend& backend, const Search<Key>& search,
                      const std::vector<KeyedRun<Key>>& given, const int32_t* out_rows) {
  const Array<KeyedRun<Key>> uploaded = backend.Upload(given);
  const KeyedRun<Key>* const runs = uploaded.data();
  const int64_t run_count = uploaded.size();
  const Array<int64_t> counts(backend, search.outputs + 1);
  int64_t* const splits = counts.data();
  ForEach(backend, search.outputs, [=] __device__(int64_t n) {
    int64_t count = 0;
    for (int64_t run = 0; run < run_count; ++run) {
      search(n, runs[run], [&](int, int32_t input) { count += input >= 0; });
    }
    splits[out_rows ? out_rows[n] : n] = count;
  });
  const Lists lists = ListsOfLengths(backend, counts, search.inputs);
  int32_t *const index = lists.index.data(), *const elements = lists.element.data();
  ForEach(backend, search.outputs, [=] __device__(int64_t n) {
    int64_t entry = splits[out_rows ? out_rows[n] : n];
    for (int64_t run = 0; run < run_count; ++run) {
      search(n, runs[run], [&](int element, int32_t input) {
        if (input < 0) return;
        index[entry] = input;
        elements[entry++] = element;
      });
    }
  });
  return lists;
}

template <class Key>
std::shared_ptr<const ConvPlan> MatchKeys(CudaBackend& backend, const CoordinateSet& in,
                                          const CoordinateSet& out, const Offsets& offsets,
                                          const Lattice& lattice) {
  const int64_t volume = offsets.size() / in.rank();
  const KeyPacker<Key> packer(lattice.box);
  std::vector<KeyedRun<Key>> runs;
  for (const Run& run : FindRuns(offsets, volume, in.rank())) {
    runs.push_back({packer.Step(&offsets[run.first_element * in.rank()]), run});
  }
  const bool fits = Table::Fits(volume, out.size);
  const UnsortedTable table(backend, volume, fits ? out.size : 0);
  const Array<Key> in_keys =
      SortedKeys(backend, in, packer.Scaled(lattice.in_factor), table.view());
  const Search<Key> search{in.size,
                           out.size,
                           in.columns(),
                           in_keys.data(),
                           in.sorted_rows.data(),
                           out.sorted_cells.data(),
                           packer.Scaled(lattice.out_factor)};
  if (!fits) {
    return std::make_shared<Plan>(SearchIntoLists(backend, search, runs, out.sorted_rows.data()),
                                  volume);
  }
  SearchIntoTable(backend, search, runs, table.view());
  return std::make_shared<Plan>(table.Sort(backend, out.sorted_rows), volume, in.size, out.size);
}

}  // namespace

std::shared_ptr<const ConvPlan> CudaBackend::Match(const CoordinateSet& in,
                                                   const CoordinateSet& out,
                                                   const Offsets& offsets) {
  const Lattice lattice(in, out, offsets);
  // With an empty set nothing is found, whatever the keys, and its box means nothing.
  const bool long_keys = in.size > 0 && out.size > 0 && lattice.NeedsLongKeys();
  return long_keys ? MatchKeys<Key128>(*this, in, out, offsets, lattice)
                   : MatchKeys<uint64_t>(*this, in, out, offsets, lattice);
}

}  // namespace tfsc::cuda
