// The resident design: min-sum with every message in shared memory.
//
// Shared memory holds a Word for each edge, in rows. An iteration rewrites it twice, in place:
// a thread takes a row and turns its messages into the check's replies; then a thread takes a
// variable, gathers its replies, and scatters its new messages back.
//
// Rows. Checks are sorted by falling degree, and the warps that take them fall into classes of
// equal shape: ROW_WIDTH slots a thread, ROW_SPLIT neighbouring threads a check, and ROW_STRIDE
// words from one thread's slots to the next's. A stride of 4 mod 8 keeps 128-bit loads free of
// bank conflicts. Slots without an edge are padding, and are set to ABSENT in every iteration.
//
// Variables. Thread t has the positions t, t + THREADS, ...: one a round. Degrees fall with
// position, and every thread handles as many edges as the round's first. Those that a variable
// lacks have spare slots, which are given ZERO as their reply: that is quicker than a branch.
// Posteriors, memory strengths and, where there is room, the slots of the edges all stay in
// registers, which is why every loop here is unrolled over constants.
#include "decode.cuh"

constexpr int ROUNDS = ceil_div(VARIABLES, THREADS);
constexpr int DECISION_WORDS = ceil_div(ROUNDS, 16);
constexpr int PRIORS_PER_WORD = OWN_PRIORS ? 1 : LANES;  // packed, where the lanes share them

// A thread's edges are numbered through all its rounds.
template <int ROUND>
constexpr int FIRST_EDGE = ROUND_FIRST_EDGE[ROUND];
constexpr int THREAD_EDGES = FIRST_EDGE<ROUNDS>;

// Replaces each of a row's messages by the min-sum of `seed` and all the others.
template <int WIDTH, int SPLIT>
INLINE void update_row(uint4* row, Word seed, Word scale) {
  constexpr int QUADS = WIDTH / 4;
  uint4 in[QUADS];
  Word low[QUADS], high[QUADS], before[QUADS];
#pragma unroll
  for (int q = 0; q < QUADS; q++) in[q] = row[q];
  Word total = CAP;
#pragma unroll
  for (int q = 0; q < QUADS; q++) {
    low[q] = min_sum(in[q].x, in[q].y);
    high[q] = min_sum(in[q].z, in[q].w);
    before[q] = total;
    total = q ? min_sum(total, min_sum(low[q], high[q])) : min_sum(low[q], high[q]);
  }
#pragma unroll
  for (int step = 1; step < SPLIT; step *= 2) {
    const Word neighbours = __shfl_xor_sync(ALL, total, step);
    seed = min_sum(seed, neighbours);
    total = min_sum(total, neighbours);
  }
  Word after = seed;
#pragma unroll
  for (int q = QUADS - 1; q >= 0; q--) {
    const Word outside = q ? min_sum(before[q], after) : after;
    const Word for_low = min_sum(outside, high[q]), for_high = min_sum(outside, low[q]);
    row[q] = make_uint4(
        scaled(min_sum(for_low, in[q].y), scale), scaled(min_sum(for_low, in[q].x), scale),
        scaled(min_sum(for_high, in[q].w), scale), scaled(min_sum(for_high, in[q].z), scale));
    after = min_sum(after, min_sum(low[q], high[q]));
  }
}

class Resident {
 public:
  // 16-bit slots, two to a word; thread t's word w is at w × THREADS + t.
  struct Tables {
    const u32* edges;
    const u32* padding;
  };

  INLINE Resident(const Tables& tables, const Context& context) : tables(tables), context(context) {
    __builtin_assume(threadIdx.x < THREADS);  // so only the last round has bounds to check
    if constexpr (EDGES_IN_REGISTERS) {
#pragma unroll
      for (int w = 0; w < ceil_div(THREAD_EDGES, 2); w++) edges[w] = tables.edges[position(w)];
    }
#pragma unroll
    for (int r = 0; r < ROUNDS; r++)
      priors[r / PRIORS_PER_WORD] |= Word(context.variables.priors[position(r)]) << r % PRIORS_PER_WORD * 16;
    reset_padding();
  }

  INLINE void restart(int lane, int leg) {
    const Word mask = mask_of(1 << lane), forget = leg ? 0 : mask;
    unrolled<0, ROUNDS>([&]<int ROUND>() {
      fetch<ROUND>();
      const Word start =
          OWN_PRIORS ? from_scalar(context.variables.priors[position(ROUND)]) : prior<ROUND>();
      for_each_edge<ROUND>([&](int, auto slot) { slot.lane(lane) = start; });
      posteriors[ROUND] = blend(forget, start, posteriors[ROUND]);
    });
    for (Word& present : decisions) present &= ~forget;
    if constexpr (MEMORY && LATER_LEGS) {
      if (leg) {
#pragma unroll
        for (int r = 0; r < ROUNDS; r++)
          gammas[r] = blend(mask, memory_strength(context.schedule, leg, position(r)), gammas[r]);
      } else {
        const Word gamma = from_float(context.schedule.gamma0);
#pragma unroll
        for (int r = 0; r < ROUNDS; r++) gammas[r] = blend(mask, gamma, gammas[r]);
      }
    }
  }

  INLINE void take_priors(int lane, ShotPriors own) {
    const Word mask = mask_of(1 << lane);
#pragma unroll
    for (int r = 0; r < ROUNDS; r++) {
      priors[r] = blend(mask, from_scalar(own[position(r)]), priors[r]);
      posteriors[r] = blend(mask, priors[r], posteriors[r]);
    }
  }

  INLINE void iterate(Word scale) {
    update_checks(scale);
    __syncthreads();
    update_variables();
    __syncthreads();
  }

  template <class Body>
  INLINE void for_each_present(int lane, Body body) const {
    Word present[DECISION_WORDS];
#pragma unroll
    for (int w = 0; w < DECISION_WORDS; w++) present[w] = decisions[w] & mask_of(1 << lane);
    for_each_bit(present, [&](int bit) { body(decided_by(bit)); });
  }

  template <class Body>
  INLINE void for_each_posterior(Body body) const {
#pragma unroll
    for (int r = 0; r < ROUNDS; r++) body(position(r), posteriors[r]);
  }

 private:
  const Tables& tables;
  const Context& context;
  u32 edges[ceil_div(THREAD_EDGES, 2)];
  Word priors[ceil_div(ROUNDS, PRIORS_PER_WORD)] = {};
  Word posteriors[ROUNDS] = {}, gammas[ROUNDS] = {};
  Word decisions[DECISION_WORDS] = {};  // a bit a round and lane, from the sign bit down

  INLINE static u32 position(int round) { return round * THREADS + threadIdx.x; }
  INLINE static u32 decided_by(u32 bit) { return position(bit / 32 * 16 + 15 - bit % 16); }

  template <int ROUND>
  INLINE Word prior() {
    if constexpr (PRIORS_PER_WORD == 1) return priors[ROUND];
    ptx::forget_value(priors[ROUND / 2]);
    return __byte_perm(priors[ROUND / 2], 0, ROUND % 2 ? 0x3232 : 0x1010);
  }

  // Readies the words of `edges` that a round is the first to use.
  template <int ROUND>
  INLINE void fetch() {
#pragma unroll
    for (int w = ceil_div(FIRST_EDGE<ROUND>, 2); w < ceil_div(FIRST_EDGE<ROUND + 1>, 2); w++) {
      if constexpr (EDGES_IN_REGISTERS) ptx::forget_value(edges[w]);
      else edges[w] = ptx::load_again(tables.edges + position(w));
    }
  }

  // body(the edge's number in this thread, its Slot), for this thread's variable in a round.
  template <int ROUND, class Body>
  INLINE void for_each_edge(Body body) const {
    unrolled<FIRST_EDGE<ROUND>, FIRST_EDGE<ROUND + 1>>(
        [&]<int EDGE>() { body(EDGE, Slot<EDGE % 2>{edges[EDGE / 2]}); });
  }

  // The last pass, whose rows are uneven, comes first. That puts the warps out of step, so that
  // some use shared memory while others compute.
  INLINE void update_checks(Word scale) const {
#pragma unroll
    for (int first = 0; first < SPARE_QUADS; first += THREADS)
      if (const u32 quad = first + THREADS - 1 - threadIdx.x; quad < SPARE_QUADS)
        shared_memory[FIRST_SPARE_QUAD + quad] = make_uint4(ZERO, ZERO, ZERO, ZERO);
    constexpr int PASSES = ceil_div(ROW_THREADS, THREADS);
    unrolled<0, PASSES>([&]<int TURN>() {
      constexpr int PASS = PASSES - 1 - TURN;
      unrolled<0, ROW_CLASSES>([&]<int CLASS>() {
        constexpr int BEGIN = ROW_FIRST_THREAD[CLASS] - PASS * THREADS;
        constexpr int END = ROW_FIRST_THREAD[CLASS + 1] - PASS * THREADS;
        if constexpr (BEGIN < THREADS && END > 0) {
          constexpr int FIRST_CHECK = ROW_FIRST_CHECK[CLASS], FIRST_SLOT = ROW_FIRST_SLOT[CLASS];
          constexpr int SPLIT = ROW_SPLIT[CLASS], STRIDE = ROW_STRIDE[CLASS];
          const u32 row = int(threadIdx.x) - BEGIN;
          if ((BEGIN > 0 || END < THREADS) && row >= END - BEGIN) return;
          // Starting from ±CAP applies the detector, and caps the replies.
          const Word seed = CAP | context.syndromes.signs(FIRST_CHECK + row / SPLIT);
          uint4* slots = shared_memory + FIRST_SLOT / 4 + row * (STRIDE / 4);
          update_row<ROW_WIDTH[CLASS], SPLIT>(slots, seed, scale);
        }
      });
    });
  }

  // The compiler cannot know that rounds touch different slots, so it will not overlap them.
  // This does: it loads each round's replies LOOKAHEAD rounds before it uses them.
  INLINE void update_variables() {
    Word replies[THREAD_EDGES], decided[DECISION_WORDS] = {};
    unrolled<-2 * LOOKAHEAD, ROUNDS>([&]<int ROUND>() {
      constexpr int FETCHED = ROUND + 2 * LOOKAHEAD, LOADED = ROUND + LOOKAHEAD;
      if constexpr (FETCHED < ROUNDS) fetch<FETCHED>();
      if constexpr (LOADED >= 0 && LOADED < ROUNDS)
        for_each_edge<LOADED>([&](int edge, auto slot) { replies[edge] = slot.word(); });
      if constexpr (ROUND >= 0) {
        const Word gamma = LATER_LEGS ? gammas[ROUND] : from_float(context.schedule.gamma0);
        Word sum = bias(prior<ROUND>(), posteriors[ROUND], gamma);
#pragma unroll
        for (int edge = FIRST_EDGE<ROUND>; edge < FIRST_EDGE<ROUND + 1>; edge++)
          sum = add(sum, replies[edge]);
        for_each_edge<ROUND>([&](int edge, auto slot) { slot.word() = sub(sum, replies[edge]); });
        posteriors[ROUND] = sum;
        decided[ROUND / 16] |= (~sum & SIGNS) >> ROUND % 16;
      }
    });
    reset_padding();
    Word changed[DECISION_WORDS];
#pragma unroll
    for (int w = 0; w < DECISION_WORDS; w++) {
      changed[w] = decided[w] ^ decisions[w];
      decisions[w] = decided[w];
    }
    for_each_bit(changed, [&](int bit) {
      context.syndromes.flip(context.variables, decided_by(bit), lane_of_bit(bit));
    });
  }

  INLINE void reset_padding() const {
#pragma unroll
    for (int w = 0; w < PADDING_WORDS; w++) {
      const u32 pair = __ldg(tables.padding + position(w));
      shared_word<0>(pair) = shared_word<1>(pair) = ABSENT;
    }
  }
};

DECODE_KERNEL(Resident)
