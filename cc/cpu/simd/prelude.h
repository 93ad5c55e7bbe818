// Every header that the vector code uses. They are included before a file turns on its instruction
// set: an inline function compiled with it could be the copy that the linker keeps for everyone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cc/cpu/instruction_set.h"
#include "cc/cpu/short_sort.h"

#define TFSC_INLINE inline __attribute__((always_inline))
#define TFSC_PRAGMA(text) _Pragma(#text)
#define TFSC_UNROLL TFSC_PRAGMA(GCC unroll 12)

#ifdef __clang__
#define TFSC_BEGIN_TARGET(features) \
  TFSC_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TFSC_END_TARGET TFSC_PRAGMA(clang attribute pop)
#else
#define TFSC_BEGIN_TARGET(features) TFSC_PRAGMA(GCC push_options) TFSC_PRAGMA(GCC target(features))
#define TFSC_END_TARGET TFSC_PRAGMA(GCC pop_options)
#endif
