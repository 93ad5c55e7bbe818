// Conversions between a plan's layouts.
#include "cc/cuda/plan.cuh"

namespace tfsc::cuda {
namespace {

std::optional<Table> TableFromLists(CudaBackend& backend, const Lists& lists, int64_t volume) {
  const ListsView given(lists);
  if (!Table::Fits(volume, given.outputs)) return std::nullopt;
  const UnsortedTable entries(backend, volume, given.outputs);
  const int64_t repeat =
      FindFirst(backend, given.outputs, [=, to = entries.view()] __device__(int64_t row) {
        for (int element = 0; element < volume; ++element) to.Cell(element, row) = -1;
        uint32_t bits = 0;
        for (int64_t entry = given.splits[row]; entry < given.splits[row + 1]; ++entry) {
          int32_t& cell = to.Cell(given.Element(entry), row);
          if (cell >= 0) return true;
          cell = entry;
          bits |= to.BitOf(given.Element(entry));
        }
        to.Start(row);
        to.Mark(row, bits);
        return false;
      });
  if (repeat >= 0) return std::nullopt;

  Table table = entries.Sort(backend, {});
  table.edges = Array<int32_t>(backend, table.inputs.size());
  int32_t *const inputs = table.inputs.data(), *const edges = table.edges.data();
  ForEach(backend, table.inputs.size(), [=] __device__(int64_t place) {
    const int32_t entry = inputs[place];
    inputs[place] = entry < 0 ? -1 : given.index[entry];
    edges[place] = entry < 0 ? -1 : given.Edge(entry);
  });
  return table;
}

Lists ListsFromTable(CudaBackend& backend, const Table& table, int64_t volume, int64_t inputs,
                     int64_t outputs) {
  const int64_t slots = table.slots();
  const int32_t *const cells = table.inputs.data(), *const rows = table.rows.data();
  const Array<int64_t> counts(backend, outputs + 1);
  int64_t* const splits = counts.data();
  ForEach(backend, outputs, [=] __device__(int64_t slot) {
    int count = 0;
    for (int element = 0; element < volume; ++element) count += cells[element * slots + slot] >= 0;
    splits[rows[slot]] = count;
  });
  const Lists lists = ListsOfLengths(backend, counts, inputs);
  int32_t *const index = lists.index.data(), *const elements = lists.element.data();
  ForEach(backend, outputs, [=] __device__(int64_t slot) {
    int64_t entry = splits[rows[slot]];
    for (int element = 0; element < volume; ++element) {
      const int32_t input = cells[element * slots + slot];
      if (input < 0) continue;
      index[entry] = input;
      elements[entry++] = element;
    }
  });
  return lists;
}

// An element pairs each row at most once, and there are `rows` on the side that has fewer.
Pairs PairsFromTable(CudaBackend& backend, const Table& table, int64_t volume, int64_t rows) {
  const int64_t slots = table.slots();
  if (slots == 0) return {};
  const Selection selection{table.present, {backend, table.present_counts.size()}};
  ExclusiveSum(backend, table.present_counts, selection.totals);
  // Room for all that there could be saves a wait, which only a large map is worth.
  constexpr int64_t kMostUncounted = 1 << 24;
  const int64_t room = volume * rows <= kMostUncounted ? volume * rows : selection.Size(backend);
  const Pairs pairs{{backend, volume + 1}, {backend, room}, {backend, room}, {}};
  const Selection::View present = selection.view();
  const int32_t *const cells = table.inputs.data(), *const row_of = table.rows.data();
  int32_t *const inputs = pairs.inputs.data(), *const outputs = pairs.outputs.data();
  ForEach(backend, volume * slots, [=, splits = pairs.splits.data()] __device__(int64_t place) {
    if (place <= volume) splits[place] = present.Before(place * slots);
    if (!present.Has(place)) return;
    const int64_t pair = present.Before(place);
    inputs[pair] = cells[place];
    outputs[pair] = row_of[place % slots];
  });
  return pairs;
}

Pairs PairsFromLists(CudaBackend& backend, const Lists& lists, int64_t volume) {
  const ListsView given(lists);
  const int64_t count = given.entries;
  const Buckets by_element =
      volume == 1 ? Buckets{backend.Upload(std::vector<int64_t>{0, count}), Iota(backend, count)}
                  : SortIntoBuckets(backend, lists.element, volume);
  const Pairs pairs{by_element.splits, {backend, count}, {backend, count}, {backend, count}};
  int32_t *const inputs = pairs.inputs.data(), *const outputs = pairs.outputs.data();
  int32_t* const edges = pairs.edges.data();
  ForEach(backend, count, [=, entries = by_element.places.data()] __device__(int64_t pair) {
    inputs[pair] = given.index[entries[pair]];
    outputs[pair] = given.Row(entries[pair]);
    edges[pair] = given.Edge(entries[pair]);
  });
  return pairs;
}

}  // namespace

Plan::Plan(Table table, int64_t volume, int64_t inputs, int64_t outputs)
    : volume_(volume), inputs_(inputs), outputs_(outputs), began_as_table_(true) {
  table_.Get([&] { return std::make_shared<const std::optional<Table>>(std::move(table)); });
}

Plan::Plan(Lists lists, int64_t volume)
    : volume_(volume), inputs_(lists.inputs), outputs_(lists.outputs()), began_as_table_(false) {
  lists_.Get([&] { return std::make_shared<const Lists>(std::move(lists)); });
}

Plan::Plan(Table table, Pairs pairs, int64_t rows) : Plan(std::move(table), 1, rows, rows) {
  pairs_.Get([&] { return std::make_shared<const Pairs>(std::move(pairs)); });
}

const Lists& Plan::GetLists(CudaBackend& backend) const {
  return *lists_.Get([&] {
    return std::make_shared<const Lists>(
        ListsFromTable(backend, *GetTable(backend), volume_, inputs_, outputs_));
  });
}

const Table* Plan::GetTable(CudaBackend& backend) const {
  const std::optional<Table>& table = *table_.Get([&] {
    return std::make_shared<const std::optional<Table>>(
        TableFromLists(backend, GetLists(backend), volume_));
  });
  return table ? &*table : nullptr;
}

const Pairs& Plan::GetPairs(CudaBackend& backend) const {
  return *pairs_.Get([&] {
    return std::make_shared<const Pairs>(
        began_as_table_
            ? PairsFromTable(backend, *GetTable(backend), volume_, std::min(inputs_, outputs_))
            : PairsFromLists(backend, GetLists(backend), volume_));
  });
}

std::shared_ptr<const ConvPlan> CudaBackend::PlanFromLists(const Lists& given,
                                                           int64_t kernel_volume, bool mirrored) {
  Lists lists = given;
  if (mirrored) {
    lists.element = Array<int32_t>(*this, given.element.size());
    ForEach(*this, lists.element.size(),
            [=, from = given.element.data(), to = lists.element.data()] __device__(int64_t entry) {
              to[entry] = kernel_volume - 1 - from[entry];
            });
  }
  return std::make_shared<Plan>(std::move(lists), kernel_volume);
}

std::shared_ptr<const ConvPlan> CudaBackend::IdentityPlan(int64_t rows) {
  if (!Table::Fits(1, rows)) return Backend::IdentityPlan(rows);
  const int64_t tiles = CeilDiv(rows, kTileRows);
  const Array<int32_t> slots(*this, tiles * kTileRows), own_rows(slots.block(), rows);
  const Table table{slots, slots, {}, {*this, tiles}, {*this, tiles}, {}, {}};
  const Pairs pairs{{*this, 2}, own_rows, own_rows, {}};
  int32_t* const active = table.active.data();
  int32_t *const row_of = slots.data(), *const active_counts = table.active_counts.data();
  ForEach(*this, slots.size(), [=, splits = pairs.splits.data()] __device__(int64_t slot) {
    row_of[slot] = slot < rows ? slot : -1;
    if (slot < 2) splits[slot] = slot * rows;
    if (slot % kTileRows != 0) return;
    active[slot / kTileRows] = 0;
    active_counts[slot / kTileRows] = 1;
  });
  return std::make_shared<Plan>(table, pairs, rows);
}

Lists CudaBackend::ListsFromPlan(const ConvPlan& plan) {
  return static_cast<const Plan&>(plan).GetLists(*this);
}

}  // namespace tfsc::cuda
