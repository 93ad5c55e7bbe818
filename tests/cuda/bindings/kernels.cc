// The back ends' interface as it is, so that tests and benchmarks can run it without TensorFlow.
// Nothing here checks a size, so the module is never installed.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "benchmarks/gpu/benchmark_parts.h"
#include "cc/core/point_cloud.h"
#include "cc/core/segments.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"
#include "cc/cuda/backend.h"
#include "cc/operations.h"
#include "tests/cuda/bindings/instructions.h"

namespace tfsc {
namespace {

namespace py = pybind11;

template <class T>
using Shared = py::class_<T, std::shared_ptr<T>>;

std::shared_ptr<Backend> MakeCpu(int threads) {
  struct Parts {
    cpu::PlainThreads pool;
    cpu::HeapAllocator allocator{};
    cpu::CpuBackend backend{allocator, pool};
  };
  const std::shared_ptr<Parts> parts(new Parts{cpu::PlainThreads(threads)});
  return {parts, &parts->backend};
}

// Only the emulator takes a number for a stream. A new one makes it a GPU that is not yet set up.
std::shared_ptr<cuda::CudaBackend> MakeCuda(bool allow_tf32, uintptr_t stream) {
  struct Parts {
    bool allow_tf32;
    void* stream;
    cuda::PoolAllocator allocator{};
    cuda::CudaBackend backend{allocator, stream, allow_tf32};
  };
  const std::shared_ptr<Parts> parts(new Parts{allow_tf32, reinterpret_cast<void*>(stream)});
  return {parts, &parts->backend};
}

template <class T>
void BindArray(py::module_& module, const char* name, const char* dtype) {
  py::class_<Array<T>>(module, name)
      .def(py::init<Backend&, int64_t>())
      .def_property_readonly("size", &Array<T>::size)
      .def_property_readonly("dtype", [=](const Array<T>&) { return py::dtype(dtype); })
      .def("at", [](const Array<T>& array, int64_t i) -> void* { return array.data() + i; });
}

#define FIELD(name) def_readwrite(#name, &Job::name)

void BindJobs(py::module_& module) {
  py::enum_<FloatType>(module, "FloatType")
      .value("float16", FloatType::kFloat16)
      .value("bfloat16", FloatType::kBfloat16)
      .value("float32", FloatType::kFloat32)
      .value("float64", FloatType::kFloat64);
  using operations::ElementType;
  py::enum_<ElementType>(module, "ElementType")
      .value("float16", ElementType::kFloat16)
      .value("bfloat16", ElementType::kBfloat16)
      .value("float32", ElementType::kFloat32)
      .value("float64", ElementType::kFloat64);
  py::enum_<NumberType>(module, "NumberType")
      .value("int32", NumberType::kInt32)
      .value("int64", NumberType::kInt64)
      .value("float32", NumberType::kFloat32)
      .value("float64", NumberType::kFloat64);
  py::enum_<IntType>(module, "IntType")
      .value("uint8", IntType::kUint8)
      .value("int16", IntType::kInt16)
      .value("int32", IntType::kInt32)
      .value("int64", IntType::kInt64);
  py::enum_<Reducer>(module, "Reducer")
      .value("sum", Reducer::kSum)
      .value("mean", Reducer::kMean)
      .value("max", Reducer::kMax);
  py::class_<IntView>(module, "IntView").def(py::init<const void*, int64_t, IntType>());
  py::class_<Term>(module, "Term").def(py::init<Reduction, int64_t, bool>());
  // clang-format off
  {
    using Job = Lists;
    py::class_<Job>(module, "Lists").FIELD(row_splits).FIELD(index).FIELD(element).FIELD(edge);
  }
  {
    using Job = Convolution;
    py::class_<Job>(module, "Convolution").FIELD(type).FIELD(in_channels).FIELD(out_channels)
        .FIELD(groups).FIELD(features).FIELD(filter).FIELD(transpose_filter).FIELD(filter_scale)
        .FIELD(input_scale).FIELD(edge_scale).FIELD(output_scale).FIELD(bias).FIELD(relu).FIELD(then)
        .FIELD(scratch_bytes);
  }
  {
    using Job = Reduction;
    py::class_<Job>(module, "Reduction").def(py::init()).FIELD(lists).FIELD(type).FIELD(channels)
        .FIELD(features).FIELD(reducer).FIELD(edge_scale).FIELD(readers);
  }
  {
    using Job = Normalization;
    py::class_<Job>(module, "Normalization").def(py::init()).FIELD(type).FIELD(rows)
        .FIELD(channels).FIELD(features).FIELD(mean).FIELD(variance).FIELD(gamma).FIELD(beta)
        .FIELD(residual).FIELD(epsilon).FIELD(relu);
  }
  {
    using Job = NormalizationGradient;
    py::class_<Job>(module, "NormalizationGradient").def(py::init()).FIELD(output_gradient)
        .FIELD(through_statistics).FIELD(features).FIELD(gamma).FIELD(beta);
  }
  {
    using Job = RowNormalization;
    py::class_<Job>(module, "RowNormalization").def(py::init()).FIELD(type).FIELD(rows)
        .FIELD(channels).FIELD(features).FIELD(gamma).FIELD(beta).FIELD(epsilon);
  }
  {
    using Job = Attention;
    py::class_<Job>(module, "Attention").FIELD(type).FIELD(heads).FIELD(width).FIELD(qkv)
        .FIELD(scale);
  }
  {
    using Job = AttentionGradient;
    py::class_<Job>(module, "AttentionGradient").def(py::init()).FIELD(output).FIELD(log_sums)
        .FIELD(output_gradient).FIELD(qkv);
  }
  // clang-format on
}

void BindPointJobs(py::module_& module) {
  py::enum_<Metric>(module, "Metric")
      .value("L1", Metric::kL1)
      .value("L2", Metric::kL2)
      .value("Linf", Metric::kLinf);
  py::enum_<Mapping>(module, "Mapping")
      .value("identity", Mapping::kIdentity)
      .value("ball_to_cube_radial", Mapping::kRadial)
      .value("ball_to_cube_volume_preserving", Mapping::kVolumePreserving);
  py::enum_<Interpolation>(module, "Interpolation")
      .value("linear", Interpolation::kLinear)
      .value("linear_border", Interpolation::kLinearBorder)
      .value("nearest_neighbor", Interpolation::kNearest);
  py::class_<FilterGrid>(module, "grid").def(py::init([](int x, int y, int z) {
    return FilterGrid{{x, y, z}};
  }));
  // clang-format off
  {
    using Job = Search;
    py::class_<Job>(module, "Search").def(py::init()).FIELD(type).FIELD(points).FIELD(queries)
        .FIELD(point_splits).FIELD(query_splits).FIELD(metric).FIELD(ignore_query_point)
        .FIELD(wants_distances).FIELD(most_pairs).FIELD(nearest).FIELD(radii).FIELD(radius_count)
        .FIELD(includes_radius);
  }
  {
    using Job = Neighbors;
    py::class_<Job>(module, "Neighbors").FIELD(index).FIELD(row_splits)
        .def_property_readonly("distances", [](const Job& job) { return job.distances.get(); });
  }
  {
    using Job = Placement;
    py::class_<Job>(module, "Placement").def(py::init()).FIELD(lists).FIELD(type).FIELD(grid)
        .FIELD(extent_rows).FIELD(extent_columns).FIELD(mapping).FIELD(transposed)
        .def("locate", [](Job& job, void* inputs, void* outputs, void* extents) {
          job.input_positions = static_cast<double*>(inputs);
          job.output_positions = static_cast<double*>(outputs);
          job.extents = static_cast<double*>(extents);
        });
  }
  {
    using Job = ContinuousConvolution;
    py::class_<Job>(module, "ContinuousConvolution").def(py::init()).FIELD(lists).FIELD(type)
        .FIELD(grid).FIELD(interpolation).FIELD(in_channels).FIELD(out_channels).FIELD(coordinates)
        .FIELD(edge_scale).FIELD(features).FIELD(filter).FIELD(transpose_filter);
  }
  // clang-format on
}

void BindBoxJobs(py::module_& module) {
  using Boxes = Array<Cuboid>;
  using Splits = std::vector<int64_t>;
  py::class_<Boxes>(module, "Cuboids");
  py::class_<BoxPairs>(module, "BoxPairs").def(py::init<FloatType, Boxes, Boxes, bool, bool>());
  py::class_<Suppression>(module, "Suppression")
      .def(py::init<FloatType, Boxes, const void*, Array<int32_t>, Splits, double, int64_t>());
  py::class_<Containment>(module, "Containment")
      .def(py::init<FloatType, const void*, Boxes, Splits, Splits>());
}

// Its spans come from the checked operation. Gives the output and the two gradients.
std::vector<py::bytes> AttendAcross(Backend& backend, operations::ElementType type,
                                    const std::vector<void*>& arrays,
                                    const std::vector<int64_t>& splits,
                                    const std::vector<int64_t>& key_splits, int64_t heads,
                                    int64_t width) {
  using namespace operations;
  const Array<int64_t> both[] = {backend.Upload(splits), backend.Upload(key_splits)};
  const auto ranges = [&](int i) {
    return Input{"", ElementType::kInt64, {both[i].size()}, both[i].data()};
  };
  const Shape shape{splits.back(), heads * width};
  const CrossAttention attention{{"", type, shape, arrays[0]},
                                 {"", type, {key_splits.back(), 2 * shape[1]}, arrays[1]},
                                 ranges(0),
                                 ranges(1),
                                 heads,
                                 {}};
  const OwnedOutput output(backend), log_sums(backend), of_query(backend), of_keys(backend);
  Attend(backend, attention, output, log_sums);
  AttendGradient(backend, attention, output.tensor(), log_sums.tensor(),
                 {"", type, shape, arrays[2]}, of_query, of_keys);
  std::vector<py::bytes> results;
  for (const Input& each : {output.tensor(), of_query.tensor(), of_keys.tensor()}) {
    const auto bytes =
        backend.Download(static_cast<const char*>(each.data), BytesOf(type, each.shape));
    results.emplace_back(std::string(bytes.begin(), bytes.end()));
  }
  return results;
}

void BindBackend(py::module_& module) {
  Shared<Backend>(module, "Backend")
      .def_static("cpu", MakeCpu)
      .def_static("cuda", MakeCuda, py::arg("allow_tf32"), py::arg("stream") = 0)
      .def("write", [](Backend& backend, const py::array& from,
                       void* to) { backend.CopyFromHost(from.data(), from.nbytes(), to); })
      .def("read", [](Backend& backend, const void* from,
                      py::array to) { backend.CopyToHost(from, to.nbytes(), to.mutable_data()); })
      .def("sum_ranges", &Backend::SumRanges)
      .def("reciprocals",
           [](Backend& backend, FloatType type, const void* divisors, const Array<int64_t>& splits,
              void* to) {
             backend.Reciprocals(type, divisors, splits.data(), splits.size() - 1, to);
           })
      .def("gather_rows", &Backend::GatherRows)
      .def("widen_indices", [](Backend& backend, const Array<int32_t>& from,
                               const Array<int64_t>& to) { backend.WidenIndices(from, to.data()); })
      .def("convolve", &Backend::Convolve)
      .def("convolve_with_moments", &Backend::ConvolveWithMoments)
      .def("filter_gradient", &Backend::FilterGradient)
      .def("edge_scale_gradient", &Backend::EdgeScaleGradient)
      .def("reduce", &Backend::Reduce)
      .def("combine", &Backend::Combine)
      .def("edge_dots", &Backend::EdgeDots)
      .def("route_by_max", &Backend::RouteByMax)
      .def("column_sums", &Backend::ColumnSums)
      .def("moments", &Backend::Moments)
      .def("normalize", &Backend::Normalize)
      .def("normalize_backward", &Backend::NormalizeBackward)
      .def("normalize_rows", &Backend::NormalizeRows)
      .def("normalize_rows_backward", &Backend::NormalizeRowsBackward)
      .def("gelu", &Backend::Gelu)
      .def("attend", &Backend::Attend)
      .def("attend_backward", &Backend::AttendBackward)
      .def("attend_across", AttendAcross)
      .def("find_neighbors", &Backend::FindNeighbors)
      .def("farthest_points",
           [](Backend& backend, FloatType type, const void* positions, std::vector<int64_t> splits,
              int64_t count) { return backend.FarthestPoints({type, positions, splits, count}); })
      .def("place_pairs", &Backend::PlacePairs)
      .def("place_pairs_backward",
           [](Backend& backend, const Placement& job, const Lists& inverted, void* upstream,
              void* inputs, void* outputs, void* extents) {
             backend.PlacePairsBackward(
                 job, {&inverted, upstream, static_cast<double*>(inputs),
                       static_cast<double*>(outputs), static_cast<double*>(extents)});
           })
      .def("convolve_continuously", &Backend::ConvolveContinuously)
      .def("continuous_filter_gradient", &Backend::ContinuousFilterGradient)
      .def("continuous_edge_gradients", &Backend::ContinuousEdgeGradients)
      .def("checked_boxes", &Backend::CheckedBoxes)
      .def("box_iou", &Backend::BoxIou)
      .def("box_iou_backward", &Backend::BoxIouBackward)
      .def("suppress_boxes", &Backend::SuppressBoxes)
      .def("find_boxes", [](Backend& backend, const Containment& job, void* found) {
        backend.FindBoxes(job, static_cast<int32_t*>(found));
      });
}

void BindBenchmarkParts(py::module_& module) {
  using cuda::CudaBackend, cuda::Instruction;
  py::enum_<Instruction>(module, "Instruction")
      .value("m16n8k16_f16", Instruction::kFloat16)
      .value("m16n8k8_f16", Instruction::kShallowFloat16)
      .value("m16n8k16_bf16", Instruction::kBfloat16)
      .value("m16n8k8_tf32", Instruction::kTf32)
      .value("ldmatrix", Instruction::kLoadMatrices)
      .value("ldmatrix_trans", Instruction::kLoadMatricesTransposed)
      .value("load_word", Instruction::kLoadWord);
  py::class_<CudaBackend, Backend, std::shared_ptr<CudaBackend>>(module, "CudaBackend")
      .def("tile_multiply_adds", &CudaBackend::TileMultiplyAdds)
      .def("target", &CudaBackend::target)
      .def("run_instruction", cuda::RunInstruction)
      .def("copy_columns", cuda::CopyColumns)
      .def("relu_gradient", cuda::ReluGradient)
      .def("cross_entropy_gradient", cuda::CrossEntropyGradient)
      .def("blend", cuda::Blend);
  py::class_<cuda::KernelTimer>(module, "KernelTimer")
      .def(py::init<CudaBackend&>(), py::keep_alive<1, 2>())
      .def("times", &cuda::KernelTimer::Times);
}

void BindGeometry(py::module_& module) {
  constexpr auto kPart = py::return_value_policy::reference_internal;
  Shared<Map>(module, "Map")
      .def(py::init([](Backend& backend, IntView index, IntView element,
                       const Array<int64_t>& splits, int64_t inputs, int64_t volume) {
        const UncheckedLists lists{index, element, splits.data(), splits.size()};
        return std::make_shared<Map>(backend.place(), CheckLists(backend, lists, inputs, volume),
                                     volume, index.size);
      }))
      .def_static("from_table", &Map::FromTable)
      .def("on", &Map::On<Backend>, kPart)
      .def("outputs", &Map::outputs)
      .def("lists", &Map::GetLists, kPart)
      .def("start_convolution", &Map::StartConvolution);
  Shared<Manager>(module, "Manager")
      .def_static("create",
                  [](Backend& backend, const Array<int32_t>& coordinates, const Stride& stride,
                     bool merge) {
                    const auto made = Manager::Create(backend, coordinates, stride, -1, merge);
                    return std::pair(made.manager, made.rows);
                  })
      .def_static("union", &Manager::Union)
      .def("on", &Manager::On<Backend>, kPart)
      .def("batch_size", &Manager::batch_size)
      .def("coordinates",
           [](Manager& self, Backend& backend, const Stride& stride) {
             return self.Set(backend, stride)->coordinates;
           })
      .def("find",
           [](Manager& self, Backend& backend, const Array<int32_t>& coordinates) {
             return backend.Find(self.root(), coordinates, /*containing=*/false);
           })
      .def("parent_rows", &Manager::ParentRows)
      .def("kernel_map", &Manager::KernelMap)
      .def("batch_map", &Manager::BatchMap)
      .def("expand", &Manager::Expand);
  Shared<PointCloud>(module, "PointCloud")
      .def(py::init<Backend&, Array<double>, Array<int32_t>, std::vector<double>>())
      .def("on", &PointCloud::On<Backend>, kPart)
      .def("manager", &PointCloud::manager)
      .def("voxel_map", &PointCloud::VoxelMap)
      .def("corner_weights", &PointCloud::CornerWeights);
  py::class_<CurveRule>(module, "CurveRule").def(py::init<bool, bool, int64_t, int64_t>());
  Shared<Segments>(module, "Segments")
      .def_static("patches", &Segments::Patches)
      .def_static("windows", &Segments::Windows)
      .def("rows", &Segments::rows)
      .def("start_attention", &Segments::StartAttention);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  BindArray<char>(module, "Bytes", "uint8");
  BindArray<int32_t>(module, "Int32s", "int32");
  BindArray<int64_t>(module, "Int64s", "int64");
  BindArray<double>(module, "Float64s", "float64");
  BindJobs(module);
  BindPointJobs(module);
  BindBoxJobs(module);
  BindBackend(module);
  BindBenchmarkParts(module);
  BindGeometry(module);
}

}  // namespace tfsc
