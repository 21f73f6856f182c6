// Ordered-statistics decoding, a block a shot. It gives the same answers as cpu/osd.py.
//
// Gaussian elimination never touches the check matrix. It keeps only the row operations so far,
// as `images`: row c is what they make of a column with a single one, in check c. A variable's
// reduced column is then the sum of its few checks' images. Each warp holds one such column, so
// that a run of dependent variables is passed over in one step.
#include "common.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int STRIDE = CHECK_WORDS | 1;  // odd, so that a column of words spans all banks

struct Graph {
  const u32* edge_starts;
  const u32* edge_checks;
  const i64* weights;
  const u32* observables;
};

// In shared memory if it fits.
struct Elimination {
  union {
    u64 keys[VARIABLES + 1];         // while sorting
    u32 images[CHECKS + 1][STRIDE];  // the last is the syndrome's
  };
  u32 columns[WARPS][STRIDE];
  u32 is_pivot[CHECK_WORDS];  // a bit a check
  union {
    u32 changed[CHECKS + 1];  // while eliminating: the syndrome's row, and then each pivot's
    int change[CHECKS + 1];   // in weight, when a check's pivot variable flips
  };
};

// In device memory.
struct Scratch {
  u32 ranking[VARIABLES + 1];  // from the likeliest variable down; NONE once one is a pivot
  u32 pivots[CHECKS + 1];      // the variable of each check that is a pivot
  u32 paired[ORDER + 1];       // the first variables that are not
  alignas(8) char overflow[SHARED_BYTES ? 8 : sizeof(Elimination)];
};
static_assert(sizeof(Scratch) <= SCRATCH_BYTES && (!SHARED_BYTES || sizeof(Elimination) <= SHARED_BYTES));

class Solver {
 public:
  INLINE Solver(const Graph& graph, Scratch& scratch)
      : graph(graph),
        scratch(scratch),
        work(*reinterpret_cast<Elimination*>(SHARED_BYTES ? static_cast<void*>(shared_memory)
                                                          : scratch.overflow)) {}

  // `own_weights` has a row for each shot, or is null if shots are weighed as the graph says.
  INLINE void solve(const u32* syndrome, const float* posteriors, const i64* own_weights,
                    const Answers& out, u64 shot) {
    weights = own_weights ? own_weights + shot * VARIABLES : graph.weights;
    rank(posteriors);
    begin(syndrome);
    eliminate();
    const bool solved = first_free_bit(work.images[CHECKS]) == NONE;
    if (threadIdx.x == 0) out.converged[shot] = solved;
    if (threadIdx.x == 0 && !solved) out.weight[shot] = NO_SOLUTION;
    if (!solved) return;

    const uint2 extra = ORDER ? sweep() : make_uint2(NONE, NONE);
    if (threadIdx.x < 2) include(threadIdx.x ? extra.y : extra.x, out, shot);
    for (u32 check = threadIdx.x; check < CHECKS; check += THREADS) {
      const u32 word = check / 32;
      if ((work.images[CHECKS][word] ^ column_word(extra.x, word) ^ column_word(extra.y, word)) >> check % 32 & 1)
        include(scratch.pivots[check], out, shot);
    }
  }

 private:
  const Graph& graph;
  Scratch& scratch;
  Elimination& work;
  const i64* weights;  // of the shot in hand
  const u32 warp = threadIdx.x / WARP, member = threadIdx.x % WARP;

  // A bitonic sort in which every comparison points the same way, so it needs no padding.
  INLINE void rank(const float* posteriors) {
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) {
      const u32 bits = __float_as_uint(posteriors[v]) == 1u << 31 ? 0 : __float_as_uint(posteriors[v]);
      work.keys[v] = u64(bits >> 31 ? bits : bits ^ ALL >> 1) << 32 | v;
    }
    __syncthreads();
    for (u32 run = 1; run < VARIABLES; run *= 2)
      for (u32 gap = run; gap; gap /= 2) {
        for (u32 i = threadIdx.x;; i += THREADS) {
          const u32 low = 2 * i - (i & gap - 1), high = low ^ (gap == run ? 2 * gap - 1 : gap);
          if (low >= VARIABLES) break;
          if (high >= VARIABLES) continue;
          const u64 a = work.keys[low], b = work.keys[high];
          if (a > b) work.keys[low] = b, work.keys[high] = a;
        }
        __syncthreads();
      }
    for (u32 i = threadIdx.x; i < VARIABLES; i += THREADS) scratch.ranking[i] = work.keys[i];
    __syncthreads();
  }

  INLINE void begin(const u32* syndrome) {
    for (u32 check = warp; check < CHECKS; check += WARPS)
      for (u32 word = member; word < CHECK_WORDS; word += WARP)
        work.images[check][word] = word == check / 32 ? 1u << check % 32 : 0;
    for (u32 word = threadIdx.x; word < CHECK_WORDS; word += THREADS) {
      work.images[CHECKS][word] = syndrome[word];
      work.is_pivot[word] = 0;
    }
    if (threadIdx.x == 0) work.changed[0] = CHECKS;
    __syncthreads();
  }

  INLINE u32 column_word(u32 variable, u32 word) const {
    u32 bits = 0;
    if (variable != NONE)
      for (u32 edge = graph.edge_starts[variable]; edge < graph.edge_starts[variable + 1]; edge++)
        bits ^= work.images[graph.edge_checks[edge]][word];
    return bits;
  }

  // The first check of a column that is not yet a pivot, or NONE. A whole warp must ask.
  INLINE u32 first_free_bit(const u32* column) const {
    for (u32 base = 0; base < CHECK_WORDS; base += WARP) {
      const u32 word = base + member;
      const u32 bits = word < CHECK_WORDS ? column[word] & ~work.is_pivot[word] : 0;
      if (const u32 having = __ballot_sync(ALL, bits))
        return __shfl_sync(ALL, 32 * word + __ffs(bits) - 1, __ffs(having) - 1);
    }
    return NONE;
  }

  // Gives each check the first variable that is independent of those before it. Past the
  // SWEPT likeliest variables, this stops once they span the syndrome.
  INLINE void eliminate() {
    __shared__ u32 offers[WARPS];
    for (u32 next = 0, rank = 0; next < VARIABLES && rank < CHECKS; next += WARPS) {
      if (next >= SWEPT && first_free_bit(work.images[CHECKS]) == NONE) return;
      u32 variable = next + warp < VARIABLES ? scratch.ranking[next + warp] : NONE;
      u32* column = work.columns[warp];
      for (u32 word = member; word < CHECK_WORDS; word += WARP)
        column[word] = column_word(variable, word);
      while (true) {
        const u32 offer = variable == NONE ? NONE : first_free_bit(column);
        if (offer == NONE) variable = NONE;  // dependent, and so for good
        if (member == 0) offers[warp] = offer;
        __syncthreads();
        const u32 offering = __ballot_sync(ALL, member < WARPS && offers[member] != NONE);
        if (!offering) break;
        const u32 winner = __ffs(offering) - 1, pivot = offers[winner];
        rank++;
        if (warp == winner) {
          if (member == 0) {
            work.changed[rank] = pivot;
            scratch.pivots[pivot] = variable;
            scratch.ranking[next + warp] = NONE;
            work.is_pivot[pivot / 32] |= 1u << pivot % 32;
          }
          variable = NONE;
        }
        clear_column(work.columns[winner], pivot, rank, variable == NONE ? nullptr : column);
        __syncthreads();
      }
      __syncthreads();
    }
  }

  // The row operations that leave `source` with a single one, at `pivot`: applied to this warp's
  // share of the images, and to its own column if that is still in the running. An image is its
  // own check until that is a pivot, so only the `rank` pivots' and the syndrome's can change.
  INLINE void clear_column(const u32* source, u32 pivot, u32 rank, u32* own) {
    const auto apply = [&](u32* target) {
      for (u32 word = member; word < CHECK_WORDS; word += WARP)
        target[word] ^= source[word] ^ (word == pivot / 32 ? 1u << pivot % 32 : 0);
    };
    if (own && __any_sync(ALL, bit_of(own, pivot))) apply(own);
    // The list is dealt to warps along diagonals, which spreads both its banks and their work.
    for (u32 base = 0; base <= rank; base += THREADS) {
      const u32 place = base + member * WARPS + (warp + member) % WARPS;
      const u32 row = place < rank ? work.changed[place] : pivot;
      const bool hit = place <= rank && bit_of(work.images[row], pivot);
      for_each_bit(__ballot_sync(ALL, hit),
                   [&](int holder) { apply(work.images[__shfl_sync(ALL, row, holder)]); });
    }
  }

  // The one or two other variables that lighten the solution most; the earliest on a tie.
  INLINE uint2 sweep() {
    __shared__ u32 paired, first_best;
    __shared__ i64 least;
    for (u32 check = threadIdx.x; check < CHECKS; check += THREADS) {
      const int weight = bit_of(work.is_pivot, check) ? weights[scratch.pivots[check]] : 0;
      work.change[check] = bit_of(work.images[CHECKS], check) ? -weight : weight;
    }
    if (warp == 0) {
      u32 count = 0;
      for (u32 base = 0; base < SWEPT && count < ORDER; base += WARP) {
        const u32 variable = base + member < SWEPT ? scratch.ranking[base + member] : NONE;
        const u32 others = __ballot_sync(ALL, variable != NONE);
        const u32 place = count + __popc(others & (1u << member) - 1);
        if (variable != NONE && place < ORDER) scratch.paired[place] = variable;
        count += __popc(others);
      }
      if (member == 0) paired = min(count, ORDER), first_best = NONE, least = 0;
    }
    __syncthreads();

    const auto candidate = [&](u32 index) {
      if (index < SWEPT) return make_uint2(scratch.ranking[index], NONE);
      const u32 a = (index - SWEPT) / paired, b = (index - SWEPT) % paired;
      return a < b ? make_uint2(scratch.paired[a], scratch.paired[b]) : make_uint2(NONE, NONE);
    };
    i64 own_least = 0;
    u32 own_best = NONE;
    for (u32 index = threadIdx.x; index < SWEPT + paired * paired; index += THREADS)
      if (const i64 cost = cost_of(candidate(index)); cost < own_least)
        own_least = cost, own_best = index;
    if (own_least < 0) atomicMin(&least, own_least);
    __syncthreads();
    if (own_least == least) atomicMin(&first_best, own_best);
    __syncthreads();
    return first_best == NONE ? make_uint2(NONE, NONE) : candidate(first_best);
  }

  INLINE i64 cost_of(uint2 pair) const {
    if (pair.x == NONE) return 0;
    i64 cost = weights[pair.x] + (pair.y == NONE ? 0 : weights[pair.y]);
    for (u32 word = 0; word < CHECK_WORDS; word++)
      for_each_bit(column_word(pair.x, word) ^ column_word(pair.y, word),
                   [&](int bit) { cost += work.change[32 * word + bit]; });
    return cost;
  }

  INLINE void include(u64 variable, const Answers& out, u64 shot) const {
    if (variable == NONE) return;
    add_weight(out.weight + shot, weights[variable]);
    for (int word = 0; word < OBSERVABLE_WORDS; word++)
      if (const u32 flips = graph.observables[variable * OBSERVABLE_WORDS + word])
        atomicXor(out.observables + shot * OBSERVABLE_WORDS + word, flips);
    if constexpr (CORRECTION_WORDS > 0)
      toggle_bit(out.corrections + shot * CORRECTION_WORDS, variable);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    solve(const Graph graph, const u32* syndromes, const float* posteriors, const i64* own_weights,
          u32 shots, u32* queue, char* scratch, const Answers out) {
  __shared__ u32 shot;
  Solver solver(graph, *reinterpret_cast<Scratch*>(scratch + u64(blockIdx.x) * SCRATCH_BYTES));
  while (true) {
    __syncthreads();
    if (threadIdx.x == 0) shot = atomicAdd(queue, 1);
    __syncthreads();
    if (shot >= shots) return;
    solver.solve(syndromes + u64(shot) * CHECK_WORDS, posteriors + u64(shot) * VARIABLES, own_weights,
                 out, shot);
  }
}
