// The front end for NumPy, with no TensorFlow in it: the quantizer for data loaders.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"
#include "cc/operations.h"

namespace tfsc {
namespace {

namespace py = pybind11;
using namespace operations;

using Positions = py::array_t<double, py::array::c_style | py::array::forcecast>;

py::array_t<int32_t> ToNumPy(const Input& tensor) {
  return py::array_t<int32_t>(tensor.shape, static_cast<const int32_t*>(tensor.data));
}

// The voxels, in order of first appearance and with a batch column, and each point's row.
py::tuple Quantize(const Positions& positions, const std::vector<double>& voxel_size) {
  cpu::HeapAllocator allocator;
  cpu::PlainThreads pool(1);
  cpu::CpuBackend backend(allocator, pool);
  const Shape shape(positions.shape(), positions.shape() + positions.ndim());
  const Input given{"positions", ElementType::kFloat64, shape, positions.data()};
  const OwnedOutput voxels(backend), rows(backend);
  {
    py::gil_scoped_release release;
    const auto cloud = MakePointCloud(backend, given, std::nullopt, voxel_size);
    GetCoordinates(backend, *VoxelsOf(*cloud), Stride(voxel_size.size(), 1), voxels);
    GetVoxelRows(backend, *cloud, rows);
  }
  return py::make_tuple(ToNumPy(voxels.tensor()), ToNumPy(rows.tensor()));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_KERNEL_VOLUME") = kMaxKernelVolume;
  module.def("instruction_set", [] { return cpu::DefaultInstructionSet().name; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto* set : cpu::AvailableInstructionSets()) names.push_back(set->name);
    return names;
  });
  module.def("quantize", &Quantize, py::arg("positions"), py::arg("voxel_size"));
}

}  // namespace tfsc
