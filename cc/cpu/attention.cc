// Shares attention among threads. Each value is one task's work, so the bits never change.
#include "cc/cpu/backend.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

constexpr int64_t kQueriesPerPiece = 768;  // a multiple of every instruction set's block
constexpr int64_t kScoresPerTask = 1 << 17;

// Some consecutive segments, and the queries [begin, end) of theirs.
struct Piece {
  int64_t first, last, begin, end;
};

// Calls body(piece, head, scratch).
template <class Wide, class Body>
void ForPieces(CpuBackend& backend, const Kernels<Wide>& kernels, const Attention& job,
               const std::vector<Piece>& pieces, bool backward, const Body& body) {
  int64_t most_keys = 0, scores = 0;
  std::vector<size_t> starts{0};  // small pieces share a task
  for (size_t i = 0; i < pieces.size(); ++i) {
    const int64_t keys = job.KeysOf(pieces[i].last).end - job.KeysOf(pieces[i].first).first_key;
    most_keys = std::max(most_keys, keys);
    scores += keys * (pieces[i].end - pieces[i].begin + 16);
    if (scores < kScoresPerTask && i + 1 < pieces.size()) continue;
    starts.push_back(i + 1);
    scores = 0;
  }
  const AttentionScratch<Wide> layout(job.width, kernels.lanes(), most_keys, backward);
  Scratch<Wide> memory(backend, layout.size());
  const int64_t tasks = (starts.size() - 1) * job.heads;
  backend.ForTasks(tasks, backend.threads(), [&](int64_t task, int worker) {
    const AttentionScratch<Wide> scratch = layout.In(memory[worker]);
    for (size_t i = starts[task / job.heads]; i < starts[task / job.heads + 1]; ++i) {
      body(pieces[i], task % job.heads, scratch);
    }
  });
}

}  // namespace

void CpuBackend::Attend(const Attention& job, void* output, void* log_sums) {
  AdviseHugePages(output, job.rows * job.heads * job.width * SizeOf(job.type));
  std::vector<Piece> pieces;
  for (int64_t s = 0; s < job.segments; ++s) {
    for (int64_t begin = job.spans[s].begin, end; begin < job.spans[s].end; begin = end) {
      const int64_t left = job.spans[s].end - begin;
      end = begin + (left < 2 * kQueriesPerPiece ? left : kQueriesPerPiece);
      pieces.push_back({s, s, begin, end});
    }
  }
  WithKernels(job.type, [&](const auto& kernels) {
    ForPieces(*this, kernels, job, pieces, false, [&](Piece piece, int64_t head, const auto& at) {
      kernels.Attend(job, job.KeysOf(piece.first), head, piece.begin, piece.end, at, output,
                     AsWide(kernels, log_sums));
    });
  });
}

// All the queries that read a key are in one piece, so a borrower goes with its lender.
void CpuBackend::AttendBackward(const Attention& job, const AttentionGradient& gradient) {
  const int parts = job.key_spans ? 1 : 3;
  AdviseHugePages(gradient.qkv, parts * job.rows * job.heads * job.width * SizeOf(job.type));
  std::vector<Piece> pieces;
  for (int64_t s = 0; s < job.segments; ++s) {
    const Span span = job.spans[s];
    if (span.begin == span.end) continue;
    if (span.first_key == span.begin) pieces.push_back({s, s, span.begin, span.end});
    pieces.back().last = s;
    pieces.back().end = span.end;
  }
  WithKernels(job.type, [&](const auto& kernels) {
    ForPieces(*this, kernels, job, pieces, true, [&](Piece piece, int64_t head, const auto& at) {
      kernels.AttendBackward(job, gradient, piece.first, piece.last, head, at);
    });
  });
}

}  // namespace tfsc::cpu
