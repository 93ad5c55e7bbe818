// Batch normalisation, and the residual addition that often follows it.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

Normalization JobOn(const Features& x, const BatchNorm* norm, const Ending& ending) {
  Normalization job = CheckNormalization(x, x.rows, x.channels, norm, ending);
  job.features = x.data;
  return job;
}

}  // namespace

void Normalize(Backend& backend, const Input& features, const BatchNorm& norm, bool training,
               const Ending& ending, const Output& output, const Output& used_mean,
               const Output& used_variance) {
  const Features x(features);
  Normalization job = JobOn(x, &norm, ending);
  if (training && x.rows > 0) {
    void* const mean = used_mean.Allocate(x.wide, {x.channels});
    void* const variance = used_variance.Allocate(x.wide, {x.channels});
    backend.Moments(job, mean, variance);
    job.mean = mean;
    job.variance = variance;
  } else {
    used_mean.Repeat(backend, norm.mean);
    used_variance.Repeat(backend, norm.variance);
  }
  backend.Normalize(job, output.AllocateOver(features));
}

void NormalizeGradient(Backend& backend, const Input& features, const BatchNorm& norm,
                       bool training, bool relu, const Input& output_gradient,
                       const Output& features_gradient, const Output& gamma_gradient,
                       const Output& beta_gradient) {
  const Features x(features);
  const Normalization job = JobOn(x, &norm, {std::nullopt, relu});
  NormalizationGradient gradient;
  gradient.output_gradient = x.Alike(output_gradient, x.rows, x.channels).data;
  gradient.through_statistics = training;
  gradient.features = features_gradient.AllocateOver(output_gradient);
  gradient.gamma = gamma_gradient.Allocate(x.wide, {x.channels});
  gradient.beta = beta_gradient.Allocate(x.wide, {x.channels});
  backend.NormalizeBackward(job, gradient);
}

void Add(Backend& backend, const Input& features, const Input& residual, const Output& output) {
  const Normalization job = JobOn(Features(features), nullptr, {residual});
  backend.Normalize(job, output.AllocateOver(features));
}

}  // namespace tfsc::operations
