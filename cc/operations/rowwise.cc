// Layer normalisation and GELU.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

RowNormalization JobOn(const Features& x, const Input& gamma, double epsilon) {
  return {x.type,  x.rows, x.channels, x.data, x.Vector(gamma, x.channels, "channels"),
          nullptr, epsilon};
}

}  // namespace

void NormalizeLayer(Backend& backend, const Input& features, const Input& gamma, const Input& beta,
                    double epsilon, const Output& output) {
  const Features x(features);
  RowNormalization job = JobOn(x, gamma, epsilon);
  job.beta = x.Vector(beta, x.channels, "channels");
  backend.NormalizeRows(job, output.AllocateOver(features));
}

void NormalizeLayerGradient(Backend& backend, const Input& features, const Input& gamma,
                            double epsilon, const Input& output_gradient,
                            const Output& features_gradient, const Output& gamma_gradient,
                            const Output& beta_gradient) {
  const Features x(features);
  const RowNormalization job = JobOn(x, gamma, epsilon);
  NormalizationGradient gradient;
  gradient.output_gradient = x.Alike(output_gradient, x.rows, x.channels).data;
  gradient.features = features_gradient.AllocateOver(output_gradient);
  gradient.gamma = gamma_gradient.Allocate(x.wide, {x.channels});
  gradient.beta = beta_gradient.Allocate(x.wide, {x.channels});
  backend.NormalizeRowsBackward(job, gradient);
}

void Gelu(Backend& backend, const Input& features, const Output& output) {
  const Features x(features);
  backend.Gelu(x.type, x.data, nullptr, features.size(), output.AllocateOver(features));
}

void GeluGradient(Backend& backend, const Input& features, const Input& output_gradient,
                  const Output& features_gradient) {
  const Features x(features);
  const Features g = x.Alike(output_gradient, x.rows, x.channels);
  backend.Gelu(x.type, x.data, g.data, features.size(),
               features_gradient.AllocateOver(output_gradient));
}

}  // namespace tfsc::operations
