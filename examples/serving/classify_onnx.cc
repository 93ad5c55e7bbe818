// Classifies points with an ONNX file from sc.serving.export, on ONNX Runtime with our library.
//
//   classify_onnx ONNX_LIBRARY MODEL.onnx < points.txt > classes.txt
//
// Each line of input holds x, y, z and the model's features. docs/deployment.md says how to build
// it.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <iterator>
#include <stdexcept>
#include <vector>

namespace {

constexpr int64_t kAxes = 3;

struct Cloud {
  std::vector<double> positions;
  std::vector<float> features;
};

Cloud ReadCloud(int64_t channels) {
  const std::vector<double> numbers{std::istream_iterator<double>(std::cin), {}};
  if (!std::cin.eof()) throw std::runtime_error("the input holds something that is not a number");
  const int64_t width = kAxes + channels;
  if (numbers.size() % width) {
    throw std::runtime_error("each point needs " + std::to_string(width) + " numbers");
  }
  Cloud cloud;
  for (auto row = numbers.begin(); row != numbers.end(); row += width) {
    cloud.positions.insert(cloud.positions.end(), row, row + kAxes);
    cloud.features.insert(cloud.features.end(), row + kAxes, row + width);
  }
  return cloud;
}

int64_t ChannelsOf(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    if (session.GetInputNameAllocated(i, allocator).get() != std::string("features")) continue;
    return session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetShape().at(1);
  }
  throw std::runtime_error("the model was not written by sc.serving.export");
}

template <class T>
Ort::Value Matrix(std::vector<T>& values, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(memory, values.data(), values.size(), shape, 2);
}

void Classify(const char* library, const char* model) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);  // without this line it still runs, but more slowly
  Ort::Session session(environment, model, options);

  const int64_t channels = ChannelsOf(session);
  Cloud cloud = ReadCloud(channels);
  const int64_t points = cloud.positions.size() / kAxes;
  const char *input_names[] = {"positions", "features"}, *output_name = "classes";
  const Ort::Value inputs[] = {Matrix(cloud.positions, points, kAxes),
                               Matrix(cloud.features, points, channels)};
  const auto outputs = session.Run({}, input_names, inputs, 2, &output_name, 1);
  std::copy_n(outputs[0].GetTensorData<int32_t>(), points,
              std::ostream_iterator<int32_t>(std::cout, "\n"));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("expected the arguments ONNX_LIBRARY MODEL.onnx");
    Classify(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "classify_onnx: " << error.what() << "\n";
    return 1;
  }
}
