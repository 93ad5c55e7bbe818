#include "ort/maps.h"

#include <algorithm>
#include <stdexcept>

namespace tfsc::ort {
namespace {

using namespace operations;
using Inputs = std::vector<Input>;

constexpr size_t kKernelInputs = 5, kTableInputs = 3;
// Each input is stored as its rank, its sizes and its values, or as this alone.
constexpr int64_t kSameAsBefore = -1;

const int64_t* ValuesOf(const Input& input) { return static_cast<const int64_t*>(input.data); }

bool IsSame(const Input& a, const Input& b) { return a.data == b.data && a.shape == b.shape; }

HeldMap MakeMap(Call& call, const Inputs& given) {
  const auto named = [&](size_t index, const char* name) {
    return Input{name, given[index].type, given[index].shape, given[index].data};
  };
  if (given.size() == kTableInputs) {
    return {MakeTableMap(call.backend, named(0, "rows"), AsInteger(named(1, "inputs"))),
            AsInteger(named(2, "reverse")) != 0};
  }
  const Stride in_stride = AsStride(given[2]), out_stride = AsStride(given[3]);
  const auto in = call.ManagerOf(named(0, "coordinates"), in_stride);
  const bool is_one_set = IsSame(given[0], given[1]) && in_stride == out_stride;
  const auto out = is_one_set ? in : call.ManagerOf(named(1, "coordinates"), out_stride);
  const int64_t* const offsets = ValuesOf(given[4]);
  return {MakeKernelMap(call.backend, *in, in_stride, *out, out_stride,
                        {offsets, offsets + given[4].size()})};
}

void Store(const Inputs& given, const Output& output) {
  const auto repeats = [&](size_t i) { return i > 0 && IsSame(given[i], given[i - 1]); };
  int64_t size = given.size();
  for (size_t i = 0; i < given.size(); ++i)
    size += repeats(i) ? 0 : given[i].rank() + given[i].size();
  auto* next = static_cast<int64_t*>(output.Allocate(ElementType::kInt64, {size}));
  for (size_t i = 0; i < given.size(); ++i) {
    *next++ = repeats(i) ? kSameAsBefore : given[i].rank();
    if (repeats(i)) continue;
    next = std::copy(given[i].shape.begin(), given[i].shape.end(), next);
    next = std::copy_n(ValuesOf(given[i]), given[i].size(), next);
  }
}

Inputs Restore(const Input& stored) {
  const auto require = [](bool holds) {
    if (!holds) throw std::invalid_argument("map: was not made by this library.");
  };
  Inputs given;
  const int64_t *next = ValuesOf(stored), *const end = next + stored.size();
  while (next != end) {
    const int64_t rank = *next++;
    require(given.size() < kKernelInputs);
    if (rank == kSameAsBefore && !given.empty()) {
      given.push_back(Input(given.back()));
      continue;
    }
    require(rank >= 0 && rank <= 2 && rank <= end - next);
    given.push_back({"map", ElementType::kInt64, {next, next + rank}, next + rank});
    for (int axis = 0; axis < rank; ++axis, ++next) require(*next >= 0 && *next <= kInt32Max);
    require(given.back().size() <= end - next);
    next += given.back().size();
  }
  require(given.size() == kKernelInputs || given.size() == kTableInputs);
  return given;
}

void GiveMap(Call& call, size_t inputs) {
  Inputs given;
  while (given.size() < inputs) given.push_back(call.Next("map"));
  auto* const token = static_cast<int64_t*>(call.Out(0).Allocate(ElementType::kInt64, {1}));
  *token = call.kept.maps.Open(token);
  KeptMaps::Fill(*token, MakeMap(call, given));
  Store(given, call.Out(1));
  for (size_t i = 2; i < 5; ++i) {
    call.Out(i).Allocate(ElementType::kInt64, i == 3 ? Shape{0, 3} : Shape{0});
  }
}

}  // namespace

void KernelMap(Call& call) { GiveMap(call, kKernelInputs); }

void TableMap(Call& call) { GiveMap(call, kTableInputs); }

HeldMap NextMap(Call& call) {
  const int64_t token = call.NextInteger("map");
  HeldMap held = KeptMaps::Read(token);
  if (!held.map) KeptMaps::Fill(token, held = MakeMap(call, Restore(call.Next("map"))));
  return held;
}

}  // namespace tfsc::ort
