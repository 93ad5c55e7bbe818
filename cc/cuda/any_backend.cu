// Compiles the methods that all back ends share.
#include "cc/core/any_backend/arrays.h"
#include "cc/core/any_backend/box_iou.h"
#include "cc/core/any_backend/box_nms.h"
#include "cc/core/any_backend/checks.h"
#include "cc/core/any_backend/curves.h"
#include "cc/core/any_backend/points.h"
#include "cc/core/any_backend/points_in_boxes.h"
#include "cc/cuda/algorithms.cuh"

template class tfsc::AnyBackend<tfsc::cuda::CudaBackend>;
