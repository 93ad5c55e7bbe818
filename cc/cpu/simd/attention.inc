// One head of attention: gathers its rows into the wide type, and writes the results back.

template <class T, class Base>
class AttentionKernels : public Base {
  using Wide = WideOf<T>;
  using Scratch = AttentionScratch<Wide>;
  using Many = QueryBlock<Wide, kQueryVectors>;
  using Few = QueryBlock<Wide, 1>;

 public:
  void Attend(const Attention& job, Span span, int64_t head, int64_t begin, int64_t end,
              const Scratch& at, void* output, Wide* log_sums) const override {
    Gather(job, head, span.first_key, span.end, at);
    for (int64_t first = begin, lanes; first < end; first += lanes) {
      lanes = LanesFor(end - first);
      const int64_t count = std::min(lanes, end - first);
      GatherPart(job, 0, head, first, count, job.scale * kLog2OfE, at.padded, at.query_rows);
      Transpose(at, at.query_rows, count, lanes, at.query_columns);
      (lanes == Few::kQueries ? Few::Forward : Many::Forward)(at, span.end - span.first_key);
      for (int64_t i = 0; i < count; ++i) {
        PutColumn(at, i, lanes, 1, static_cast<T*>(output) + job.OutputAt(first + i, head));
      }
      std::copy_n(at.log_sums, count, log_sums + job.LogSumAt(first, head));
    }
  }

  void AttendBackward(const Attention& job, const AttentionGradient& gradient,
                      int64_t first_segment, int64_t last_segment, int64_t head,
                      const Scratch& at) const override {
    const int64_t origin = job.KeysOf(first_segment).first_key;
    const int64_t keys = job.KeysOf(last_segment).end - origin;
    Gather(job, head, origin, origin + keys, at);
    for (Wide* sums : {at.key_gradients, at.value_gradients}) {
      std::fill_n(sums, (keys + Scratch::kKeyMultiple) * at.padded, Wide{0});
    }
    T* const of_queries = static_cast<T*>(gradient.qkv);
    T* const of_keys = static_cast<T*>(gradient.OfKeys());
    for (int64_t segment = first_segment; segment <= last_segment; ++segment) {
      const Span span = job.spans[segment], read = job.KeysOf(segment);
      for (int64_t first = span.begin, lanes; first < span.end; first += lanes) {
        lanes = LanesFor(span.end - first);
        const int64_t queries = std::min<int64_t>(lanes, span.end - first);
        GatherQueries(job, gradient, head, first, queries, lanes, at);
        (lanes == Few::kQueries ? Few::Backward : Many::Backward)(
            at, queries, read.first_key - origin, read.end - origin);
        for (int64_t i = 0; i < queries; ++i) {
          PutColumn(at, i, lanes, job.scale, of_queries + job.PartAt(0, first + i, head));
        }
      }
    }
    for (int64_t key = 0; key < keys; ++key) {
      // The queries that these were summed from had the scale, and a factor for base two.
      ScaleRow(at.key_gradients + key * at.padded, at.width, 1 / kLog2OfE,
               of_keys + job.PartAt(1, origin + key, head));
      ScaleRow(at.value_gradients + key * at.padded, at.width, 1,
               of_keys + job.PartAt(2, origin + key, head));
    }
  }

 private:
  static int64_t LanesFor(int64_t queries) {
    return queries > Many::kQueries / 2 ? Many::kQueries : Few::kQueries;
  }

  template <class From, class To>
  static __attribute__((noinline)) void ScaleRow(const From* from, int64_t count, Wide factor,
                                                 To* to) {
    TFSC_FOR_CHANNELS(T, count, step.Set(to + c, step.Get(from + c) * factor));
  }

  static void GatherPart(const Attention& job, int part, int64_t head, int64_t first, int64_t count,
                         Wide factor, int64_t padded, Wide* to) {
    constexpr int kAhead = 8;
    const T* const from = static_cast<const T*>(job.ArrayOf(part));
    const int64_t last = job.RowsOf(part) - 1;
    for (int64_t i = 0; i < count; ++i) {
      PrefetchRow(from + job.PartAt(part, std::min(first + i + kAhead, last), head), job.width);
      ScaleRow(from + job.PartAt(part, first + i, head), job.width, factor, to + i * padded);
    }
  }

  static void Gather(const Attention& job, int64_t head, int64_t begin, int64_t end,
                     const Scratch& at) {
    GatherPart(job, 1, head, begin, end - begin, 1, at.padded, at.keys);
    GatherPart(job, 2, head, begin, end - begin, 1, at.padded, at.values);
  }

  static void GatherQueries(const Attention& job, const AttentionGradient& gradient, int64_t head,
                            int64_t first, int64_t count, int64_t lanes, const Scratch& at) {
    GatherPart(job, 0, head, first, count, job.scale * kLog2OfE, at.padded, at.query_rows);
    std::fill_n(at.dots, lanes, Wide{0});
    std::fill_n(at.log_sums, lanes, Wide{0});
    std::copy_n(static_cast<const Wide*>(gradient.log_sums) + job.LogSumAt(first, head), count,
                at.log_sums);
    const T* const upstream = static_cast<const T*>(gradient.output_gradient);
    const T* const output = static_cast<const T*>(gradient.output);
    for (int64_t i = 0; i < count; ++i) {
      PrefetchRow(upstream + job.OutputAt(first + i, head), job.width);
      PrefetchRow(output + job.OutputAt(first + i, head), job.width);
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = job.OutputAt(first + i, head);
      ScaleRow(upstream + place, job.width, 1, at.gradient_rows + i * at.padded);
      at.dots[i] = Dot(upstream + place, output + place, job.width);
    }
    Transpose(at, at.query_rows, count, lanes, at.query_columns);
    Transpose(at, at.gradient_rows, count, lanes, at.gradient_columns);
  }

  // Lanes without a query get zeros.
  static __attribute__((noinline)) void Transpose(const Scratch& at, const Wide* rows,
                                                  int64_t count, int64_t lanes, Wide* columns) {
    const int64_t width = at.width, padded = at.padded;
    if (count < lanes) std::fill_n(columns, width * lanes, Wide{0});
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t d = 0; d < width; ++d) columns[d * lanes + i] = rows[i * padded + d];
    }
  }

  // The queries' rows have been read by now, so one of them serves as a buffer.
  static void PutColumn(const Scratch& at, int64_t query, int64_t lanes, Wide factor, T* to) {
    Wide* const row = at.query_rows + query * at.padded;
    for (int64_t d = 0; d < at.width; ++d) row[d] = at.sum_columns[d * lanes + query];
    ScaleRow(row, at.width, factor, to);
  }
};
