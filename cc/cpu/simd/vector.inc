// Vectors of the wide type, and loads and stores that convert from and to the stored type.

struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

template <class T>
using WideOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T, int kBytes>
struct VectorType {
  typedef T Type __attribute__((vector_size(kBytes)));
};

template <class T>
using Vector = typename VectorType<WideOf<T>, kVectorBytes>::Type;
template <class T>
using MaskOf = decltype(Vector<T>{} == Vector<T>{});
using Words = VectorType<uint32_t, kVectorBytes>::Type;
using HalfWords = VectorType<uint16_t, kVectorBytes / 2>::Type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(WideOf<T>);

#ifndef TFSC_WIDEN_HALVES
#define TFSC_WIDEN_HALVES WidenHalves
#define TFSC_NARROW_TO_HALVES NarrowToHalves

// Neither conversion computes with a subnormal float32, which TensorFlow's threads flush to zero.
TFSC_INLINE Vector<float> WidenHalves(HalfWords halves) {
  const Words bits = __builtin_convertvector(halves, Words), size = bits & 0x7fff;
  const Words normal = (size << 13) + ((127 - 15) << 23);
  const Words subnormal = (Words)((Vector<float>)(size | 0x3f000000) - 0.5f);
  const Words result = size >= 0x7c00 ? normal | 0x7f800000 : size >= 0x0400 ? normal : subnormal;
  return (Vector<float>)(result | (bits & 0x8000) << 16);
}

TFSC_INLINE HalfWords NarrowToHalves(Vector<float> values) {
  const Words bits = (Words)values, size = bits & 0x7fffffff;
  const Words normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // A unit in the last place of 0.5 is the least float16, so the addition does the rounding.
  const Words subnormal = (Words)((Vector<float>)size + 0.5f) - 0x3f000000;
  const Words special = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  const Words result = size >= (127 + 16) << 23   ? special
                       : size >= (127 - 14) << 23 ? normal
                                                  : subnormal;
  return __builtin_convertvector(result | (bits >> 16 & 0x8000), HalfWords);
}
#endif

template <class T>
TFSC_INLINE Vector<T> Load(const T* from) {
  if constexpr (std::is_floating_point_v<T>) {
    Vector<T> values;
    std::memcpy(&values, from, sizeof values);
    return values;
  } else {
    HalfWords bits;
    std::memcpy(&bits, from, sizeof bits);
    if constexpr (std::is_same_v<T, Float16>) return TFSC_WIDEN_HALVES(bits);
    return (Vector<T>)(__builtin_convertvector(bits, Words) << 16);
  }
}

// Rounds to nearest, ties to even.
template <class T>
TFSC_INLINE void Put(Vector<T> values, T* to) {
  if constexpr (std::is_floating_point_v<T>) {
    std::memcpy(to, &values, sizeof values);
  } else if constexpr (std::is_same_v<T, Float16>) {
    const auto bits = TFSC_NARROW_TO_HALVES(values);
    std::memcpy(static_cast<void*>(to), &bits, sizeof bits);
  } else {
    const Words bits = (Words)values;
    const Words rounded = values == values ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
    const HalfWords high = __builtin_convertvector(rounded >> 16, HalfWords);
    std::memcpy(static_cast<void*>(to), &high, sizeof high);
  }
}

// Like Put, for an aligned place that will not be read soon: its old contents are not fetched.
template <class T>
TFSC_INLINE void Stream(Vector<T> values, T* to) {
#ifdef TFSC_STREAM
  if constexpr (std::is_floating_point_v<T>) return TFSC_STREAM((float*)to, (Vector<float>)values);
#endif
  Put(values, to);
}

// Streamed stores are not ordered with the ones that tell other threads that a task is done.
TFSC_INLINE void FinishStreaming() {
#ifdef TFSC_STREAM
  _mm_sfence();
#endif
}

// The two kinds of step along a row: a whole vector, and the few channels after the last of those.
struct Whole {
  template <class T>
  TFSC_INLINE Vector<T> Get(const T* from) const {
    return Load(from);
  }
  template <class T>
  TFSC_INLINE void Set(T* to, Vector<T> values) const {
    Put(values, to);
  }
  template <class V>
  TFSC_INLINE V Trim(V values) const {
    return values;
  }
};

// A load cannot take its value from a recent partial store, but must wait for the cache. So sums
// that are read again soon should lie in padded scratch, and go through Load and Put.
struct Part {
  int count;

  template <class T>
  TFSC_INLINE Vector<T> Get(const T* from) const {
#ifdef TFSC_LOAD_BYTES
    const auto bytes = TFSC_LOAD_BYTES(from, count * sizeof(T));
    return Load(reinterpret_cast<const T*>(&bytes));
#else
#ifdef TFSC_LOAD_WORDS
    if constexpr (std::is_floating_point_v<T>) return (Vector<T>)TFSC_LOAD_WORDS(from, Mask<T>());
#endif
    T padded[kLanes<T>] = {};
    TFSC_UNROLL
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i < count) padded[i] = from[i];
    }
    return Load(padded);
#endif
  }
  template <class T>
  TFSC_INLINE void Set(T* to, Vector<T> values) const {
#ifdef TFSC_STORE_BYTES
    Words bytes{};
    Put(values, reinterpret_cast<T*>(&bytes));
    TFSC_STORE_BYTES(to, count * sizeof(T), bytes);
#else
    T padded[kLanes<T>];
    Put(values, padded);
    TFSC_UNROLL
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i < count) to[i] = padded[i];
    }
#endif
  }
  // With zeros past the row's end.
  template <class V>
  TFSC_INLINE V Trim(V values) const {
    return Mask<std::decay_t<decltype(values[0])>>() ? values : V{};
  }

  template <class Wide>
  TFSC_INLINE MaskOf<Wide> Mask() const {
    static constexpr Wide kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Load(kNumbers) < static_cast<Wide>(count);
  }
};

// Runs the statements for each step along a row of `length` channels, with `c` as its first channel
// and `step` to load and store. A macro, since compilers differ on a lambda's instruction set.
#define TFSC_FOR_CHANNELS(T, length, ...)                                 \
  do {                                                                    \
    const int64_t row_end = (length);                                     \
    int64_t c = 0;                                                        \
    for (const Whole step{}; c + kLanes<T> <= row_end; c += kLanes<T>) {  \
      __VA_ARGS__;                                                        \
    }                                                                     \
    if (const Part step{static_cast<int>(row_end - c)}; step.count > 0) { \
      __VA_ARGS__;                                                        \
    }                                                                     \
  } while (false)

template <class Step, class T>
TFSC_INLINE void Emit(Step step, bool stream, T* to, Vector<T> values) {
  stream ? Stream(values, to) : step.Set(to, values);
}

template <class From, class To>
TFSC_INLINE void CopyRow(const From* from, int64_t count, To* to) {
  TFSC_FOR_CHANNELS(From, count, step.Set(to + c, step.Get(from + c)));
}

// a * b + c, with one rounding where the instruction set has that. Left to itself, a compiler fuses
// the product in one copy of an inlined function and not in another.
template <class V>
TFSC_INLINE V MultiplyAdd(V a, V b, V c) {
#ifdef TFSC_FUSED_FLOATS
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    return TFSC_FUSED_FLOATS(a, b, c);
  } else {
    return TFSC_FUSED_DOUBLES(a, b, c);
  }
#else
  return a * b + c;
#endif
}

template <class Wide>
TFSC_INLINE Vector<Wide> Broadcast(Wide value) {
  return value - Vector<Wide>{};
}

// A NaN passes through, so that a diverged network shows it.
template <class V>
TFSC_INLINE V Relu(V values) {
  return values < 0 ? V{} : values;
}

template <class T>
TFSC_INLINE WideOf<T> Dot(const T* a, const T* b, int64_t count) {
  Vector<T> sums{};
  TFSC_FOR_CHANNELS(T, count, sums += step.Get(a + c) * step.Get(b + c));
  WideOf<T> total = 0;
  for (int i = 0; i < kLanes<T>; ++i) total += sums[i];
  return total;
}

// By halves, which takes fewer steps than lane by lane.
template <class Wide, int kBytes = kVectorBytes>
TFSC_INLINE Wide SumOfLanes(typename VectorType<Wide, kBytes>::Type values) {
  if constexpr (kBytes == 2 * sizeof(Wide)) {
    return values[0] + values[1];
  } else {
    typename VectorType<Wide, kBytes / 2>::Type halves[2];
    std::memcpy(halves, &values, kBytes);
    return SumOfLanes<Wide, kBytes / 2>(halves[0] + halves[1]);
  }
}

constexpr int kNearestCache = 3, kSecondCache = 2;

template <int kForWriting = 0, int kCache = kNearestCache, class T>
TFSC_INLINE void PrefetchRow(const T* row, int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(T);
  for (int64_t c = 0; c < count; c += kLine) __builtin_prefetch(row + c, kForWriting, kCache);
}
