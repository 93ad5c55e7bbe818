// One tile of a continuous convolution, or of one of its gradients.

template <class T>
class CellsOfTile {
 public:
  CellsOfTile(const CellJob<T>& job, const CellTile<T>& tile)
      : job_(job), tile_(tile), sums_(tile.scratch + job.tile_rows * job.row_size) {}

  void Convolve(T* output) {
    SumCells();
    for (int64_t element = 0; element < job_.volume; ++element) {
      const T* const matrix = job_.packed_filter + element * job_.in_channels * job_.width;
      const int count = FindCells(element);
      MultiplyEach(count, cells_, matrix, job_.in_channels, row_sums_, job_.width);
      Clear(count, element);
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      CopyRow(Sums(row), job_.out_channels, output + (tile_.first_row + row) * job_.out_channels);
    }
    std::fill_n(sums_, tile_.rows * job_.width, T{0});
  }

  // `gradient` is [volume, in_channels, width].
  void AddFilterGradient(T* gradient) {
    SumCells();
    CopyOutputGradient();
    RowQueue nothing{{}, {}, 0, 0};
    BlockSums<T> to;
    std::fill_n(to.scale, kBlockRows, T{1});
    for (int64_t element = 0; element < job_.volume; ++element) {
      const int count = FindCells(element);
      for (int64_t d = 0; count > 0 && d < job_.in_channels;) {
        const ChannelsTimesRows<T> operands{cells_, row_sums_, d, 0, count, &nothing};
        const int channels = NextBlockRows(job_.in_channels - d);
        for (int r = 0; r < channels; ++r, ++d) {
          to.sums[r] = gradient + (element * job_.in_channels + d) * job_.width;
        }
        Multiply(channels, operands, job_.width, to);
      }
      Clear(count, element);
    }
    std::fill_n(sums_, tile_.rows * job_.width, T{0});
  }

  // The filter is packed transposed, and the cells get their own gradients.
  void EdgeGradients(T* of_scales, T* of_coordinates) {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      for (int64_t entry = Split(row); entry < Split(row + 1); ++entry) {
        const Stencil<T> stencil = StencilOf(Edge(entry));
        for (int corner = 0; corner < 8; ++corner) Marks(row)[stencil.Element(corner)] = 1;
      }
    }
    CopyOutputGradient();
    for (int64_t element = 0; element < job_.volume; ++element) {
      const T* const matrix = job_.packed_filter + element * job_.out_channels * job_.cell_size;
      MultiplyEach(FindCells(element), row_sums_, matrix, job_.out_channels, cells_,
                   job_.cell_size);
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      for (int64_t entry = Split(row); entry < Split(row + 1); ++entry) {
        const int64_t edge = Edge(entry);
        const Stencil<T> stencil = StencilOf(edge);
        const T* const x = Features(entry);
        T dots[8];
        for (int corner = 0; corner < 8; ++corner) {
          const T* const cell = Cell(row, stencil.Element(corner));
          Vector<T> products{};
          TFSC_FOR_CHANNELS(T, job_.in_channels, products += step.Get(x + c) * Load(cell + c));
          dots[corner] = SumOfLanes<T>(products);
        }
        stencil.Differentiate(dots, Scale(edge), of_scales + edge, of_coordinates + 3 * edge);
      }
    }
    for (int64_t element = 0; element < job_.volume; ++element) Clear(FindCells(element), element);
    std::fill_n(sums_, tile_.rows * job_.width, T{0});
  }

 private:
  TFSC_INLINE int64_t Split(int64_t row) const { return splits_[tile_.first_row + row]; }
  TFSC_INLINE int64_t Edge(int64_t entry) const { return edges_ ? edges_[entry] : entry; }
  TFSC_INLINE T* Sums(int64_t row) const { return sums_ + row * job_.width; }
  TFSC_INLINE uint16_t* Marks(int64_t row) const { return tile_.marks + row * job_.volume; }
  TFSC_INLINE T* Cell(int64_t row, int64_t element) const {
    return tile_.scratch + row * job_.row_size + element * job_.cell_size;
  }
  TFSC_INLINE const T* Features(int64_t entry) const {
    return static_cast<const T*>(job_.features) + index_[entry] * job_.in_channels;
  }
  TFSC_INLINE const T* Coordinates(int64_t edge) const {
    return static_cast<const T*>(job_.coordinates) + 3 * edge;
  }
  TFSC_INLINE T Scale(int64_t edge) const {
    return job_.edge_scale ? static_cast<const T*>(job_.edge_scale)[edge] : 1;
  }
  TFSC_INLINE Stencil<T> StencilOf(int64_t edge) const {
    return {job_.grid, job_.interpolation, Coordinates(edge)};
  }

  // The stencils of a vector's worth of entries.
  struct Corners {
    int32_t element[8][kLanes<T>];
    T weight[8][kLanes<T>];
  };

  // What Stencil does, in each lane.
  __attribute__((noinline)) void FindCorners(int64_t first, int count, Corners& corners) const {
    using V = Vector<T>;
    using Integers = typename VectorType<int32_t, 4 * kLanes<T>>::Type;
    T given[3][kLanes<T>] = {}, scales[kLanes<T>] = {};
    for (int lane = 0; lane < count; ++lane) {
      const int64_t edge = Edge(first + lane);
      for (int d = 0; d < 3; ++d) given[d][lane] = Coordinates(edge)[d];
      scales[lane] = Scale(edge);
      PrefetchRow(Features(first + lane), job_.in_channels);
    }
    const T margin = job_.interpolation == Interpolation::kLinearBorder;
    V elements[3][2], weights[3][2];
    T step = 1;
    for (int d = 0; d < 3; step *= job_.grid.size[d++]) {
      const V x = Load(given[d]), last = Broadcast<T>(job_.grid.size[d] - 1);
      V at = x > -margin ? x : Broadcast(-margin);
      at = at < last + margin ? at : last + margin;
      V below = __builtin_convertvector(__builtin_convertvector(at, Integers), V);
      below = at < below ? below - 1 : below;
      V fraction = x == x ? at - below : x;
      if (job_.interpolation == Interpolation::kNearest) {
        below = fraction >= T{0.5} ? below + 1 : below;
        fraction *= 0;
      }
      V kept = below > 0 ? below : V{};
      kept = kept < last ? kept : last;
      elements[d][0] = kept * step;
      elements[d][1] = below < last ? (below + 1) * step : elements[d][0];
      weights[d][0] = kept == below ? 1 - fraction : V{};
      weights[d][1] = below < last ? fraction : V{};
    }
    for (V& each : weights[2]) each *= Load(scales);
    TFSC_UNROLL
    for (int corner = 0; corner < 8; ++corner) {
      const int x = corner & 1, y = corner >> 1 & 1, z = corner >> 2;
      const Integers element =
          __builtin_convertvector(elements[0][x] + elements[1][y] + elements[2][z], Integers);
      std::memcpy(corners.element[corner], &element, sizeof element);
      Put(weights[0][x] * (weights[1][y] * weights[2][z]), corners.weight[corner]);
    }
  }

  void SumCells() { job_.interpolation == Interpolation::kNearest ? SumCells<1>() : SumCells<8>(); }

  template <int kCorners>
  __attribute__((noinline)) void SumCells() {
    const int64_t channels = job_.in_channels, cell_size = job_.cell_size, end = Split(tile_.rows);
    Corners corners;
    for (int64_t first = Split(0), row = 0; first < end; first += kLanes<T>) {
      const int count = std::min<int64_t>(kLanes<T>, end - first);
      FindCorners(first, count, corners);
      for (int lane = 0; lane < count; ++lane) {
        while (first + lane >= Split(row + 1)) ++row;
        const T* const x = Features(first + lane);
        T *const row_cells = Cell(row, 0), *cells[kCorners];
        uint16_t* const marks = Marks(row);
        Vector<T> weights[kCorners];
        TFSC_UNROLL
        for (int corner = 0; corner < kCorners; ++corner) {
          const int64_t element = corners.element[corner][lane];
          marks[element] = 1;
          cells[corner] = row_cells + element * cell_size;
          weights[corner] = Broadcast(corners.weight[corner][lane]);
        }
        TFSC_FOR_CHANNELS(T, channels, AddToCells<kCorners>(step.Get(x + c), weights, cells, c));
      }
    }
  }

  template <int kCorners>
  static TFSC_INLINE void AddToCells(Vector<T> values, const Vector<T>* weights, T* const* cells,
                                     int64_t c) {
    TFSC_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      Put(MultiplyAdd(values, weights[corner], Load(cells[corner] + c)), cells[corner] + c);
    }
  }

  // Lists the element's cells that are in use, with their rows' sums.
  int FindCells(int64_t element) {
    int count = 0;
    for (int64_t row = 0; row < tile_.rows; ++row) {
      cells_[count] = Cell(row, element);
      row_sums_[count] = Sums(row);
      count += Marks(row)[element];
    }
    return count;
  }

  void Clear(int count, int64_t element) {
    const int64_t cell_size = job_.cell_size;
    for (int64_t c = 0; c < cell_size; c += kLanes<T>) {
      for (int i = 0; i < count; ++i) Put(Vector<T>{}, cells_[i] + c);
    }
    for (int64_t row = 0; row < tile_.rows; ++row) Marks(row)[element] = 0;
  }

  void CopyOutputGradient() {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      CopyRow(job_.output_gradient + (tile_.first_row + row) * job_.out_channels, job_.out_channels,
              Sums(row));
    }
  }

  // to[i] += from[i] @ matrix
  static void MultiplyEach(int count, T* const* from, const T* matrix, int64_t depth, T* const* to,
                           int64_t columns) {
    RowsTimesPanels<T> operands{{}, matrix, depth};
    BlockSums<T> block;
    std::fill_n(block.scale, kBlockRows, T{1});
    for (int i = 0; i < count;) {
      const int rows = NextBlockRows(count - i);
      for (int r = 0; r < rows; ++r, ++i) {
        operands.rows[r] = from[i];
        block.sums[r] = to[i];
      }
      Multiply(rows, operands, columns, block);
    }
  }

  const CellJob<T> job_;
  const CellTile<T> tile_;
  T* const sums_;
  const int64_t* const splits_ = job_.lists->row_splits.data();
  const int32_t *const index_ = job_.lists->index.data(), *const edges_ = job_.lists->edge.data();
  T *cells_[CellJob<T>::kMostRows], *row_sums_[CellJob<T>::kMostRows];
};

template <class T, class Base>
class ContinuousKernels : public Base {
  using Wide = WideOf<T>;

 public:
  void ConvolveCells(const CellJob<Wide>& job, const CellTile<Wide>& tile,
                     Wide* output) const override {
    CellsOfTile<Wide>(job, tile).Convolve(output);
  }
  void AddCellFilterGradient(const CellJob<Wide>& job, const CellTile<Wide>& tile,
                             Wide* sums) const override {
    CellsOfTile<Wide>(job, tile).AddFilterGradient(sums);
  }
  void CellEdgeGradients(const CellJob<Wide>& job, const CellTile<Wide>& tile, Wide* of_scales,
                         Wide* of_coordinates) const override {
    CellsOfTile<Wide>(job, tile).EdgeGradients(of_scales, of_coordinates);
  }
};
