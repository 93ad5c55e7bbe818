// Compiles the methods that all back ends share.
#include "cc/core/any_backend/arrays.h"
#include "cc/core/any_backend/checks.h"
#include "cc/core/any_backend/curves.h"
#include "cc/core/any_backend/points.h"
#include "cc/cuda/algorithms.cuh"

template class tfsc::AnyBackend<tfsc::cuda::CudaBackend>;
