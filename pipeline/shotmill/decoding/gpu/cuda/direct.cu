// The direct design: any graph and either check rule, with no layout to speak of.
//
// Sum-product needs it, because its sums must be made in the CPU's order to give the CPU's bits,
// and the other designs reorder a check's edges. So does a variable too heavy for a tile.
//
// As on the CPU, a check boils its messages down to two numbers and a sign, and a variable works
// out each reply from those and from what it sent. The state is in shared memory if it fits.
//
// Variables and checks are both sorted by falling degree, and neighbouring threads read neighbouring
// words: edge j of variable v is message edge_starts[j] + v, and chunk k of check c's edges is
// check_edges[check_starts[c] + k × WARP].
#include "decode.cuh"
#include "degrees.cuh"

template <int J>
constexpr u32 EDGE_START = LIGHT_EDGE_STARTS[J];

template <int TERMS, const float (&COEFFICIENTS)[TERMS]>
INLINE Word polynomial(Word x) {
  Word total = 0;
  unrolled<0, TERMS>([&]<int I>() {
    constexpr float COEFFICIENT = COEFFICIENTS[I];
    total = I ? mul_add(total, x, from_float(COEFFICIENT)) : from_float(COEFFICIENT);
  });
  return total;
}

// The next two are for float32, step for step as shotmill.decoding.odds sets out.

// exp(−size). A sum with WHOLE is rounded to an integer, which is then its low bits.
INLINE Word odds_of(Word size) {
  size = ptx::min_f32(size, from_float(STRONGEST));
  const Word doublings = mul_add(size, from_float(-LOG2_E), from_float(WHOLE));
  const Word rest = mul_add(sub(doublings, from_float(WHOLE)), from_float(-LN2), ptx::neg_f32(size));
  return polynomial<EXP_TERMS, EXP>(rest) + (doublings << 23);
}

INLINE Word log_ratio(Word above, Word below) {
  const int doublings = above - below + (1 << 22) & ALL << 23;  // times 2²³
  below += doublings;
  const Word ratio = mul(sub(above, below), ptx::reciprocal_in_range(add(above, below)));
  return mul_add(from_float(doublings), from_float(LN2 * 0x1p-23f),
                 mul(ratio, polynomial<ATANH_TERMS, ATANH>(mul(ratio, ratio))));
}

// Sum-product's arithmetic takes this for free, as a modifier on an operand.
INLINE Word size_of(Word x) { return SUM_PRODUCT ? ptx::abs_f32(x) : magnitude(x); }

// A message to a check, in the form that the check sums up.
INLINE Word encode(Word message) {
  return SUM_PRODUCT ? odds_of(size_of(message)) | message & SIGNS : message;
}

// Min-sum keeps the two smallest sizes; sum-product, the largest odds and those of the rest.
struct alignas(8) Summary {
  Word first, second;  // `first` carries the sign

  INLINE Word reply(Word encoded) const {
    const Word held = size_of(first), size = size_of(encoded), sign = (first ^ encoded) & SIGNS;
    if constexpr (!SUM_PRODUCT) return blend(equal(size, held), second, held) | sign;
    const Word one = from_float(1), odd = sub(held, size);
    const Word even = odd ? mul_add(ptx::neg_f32(held), size, one) : one;
    return log_ratio(mul_add(second, odd, even), mul_add(second, even, odd)) ^ sign;
  }
};

// A Summary while it grows. For sum-product, `second` is the odd weight until the end.
struct Growing {
  Word sign;
  Word first = SUM_PRODUCT ? from_float(LEAST_ODDS) : CAP, second = SUM_PRODUCT ? 0 : CAP;
  Word even = from_float(1);

  INLINE void absorb(Word encoded) {
    const Word size = size_of(encoded);
    sign ^= ~encoded;
    if constexpr (SUM_PRODUCT) {
      const Word lesser = ptx::min_f32(first, size), odd = second;
      first = ptx::max_f32(first, size);
      second = mul_add(even, lesser, odd), even = mul_add(odd, lesser, even);
    } else {
      second = smaller(second, larger(first, size));
      first = smaller(first, size);
    }
  }

  INLINE Summary finish() const {
    const Word most = from_float(MOST_WEIGHT), signed_first = first | sign & SIGNS;
    if constexpr (!SUM_PRODUCT) return {signed_first, second};
    return {signed_first, mul(smaller(second, most), ptx::reciprocal_in_range(smaller(even, most)))};
  }
};

struct State {
  Summary summaries[CHECKS + 1];
  Word messages[EDGES + 1];  // The last changes no check, and fills up the chunks.
  Word posteriors[VARIABLES + 1];
  Word gammas[MEMORY ? VARIABLES + 1 : 1];
  Word priors[OWN_PRIORS ? VARIABLES + 1 : 1];
};
static_assert(sizeof(State) <= SCRATCH_BYTES + SHARED_BYTES);

class Direct {
 public:
  using Index = Storage<NARROW_INDICES>::Type;

  struct alignas(16) Chunk {
    u32 words[CHUNK * sizeof(Index) / 4];

    INLINE u32 operator[](int i) const {
      return NARROW_INDICES ? words[i / 2] >> i % 2 * 16 & 0xffff : words[i];
    }
  };

  struct Tables {
    const u32* degrees;
    const u32* edge_starts;
    const Index* edge_checks;
    const u32* check_degrees;
    const u32* check_starts;
    const Chunk* check_edges;  // with room for a look past the last
  };

  INLINE Direct(const Tables& tables, const Context& context)
      : tables(tables),
        context(context),
        state(*reinterpret_cast<State*>(SHARED_BYTES ? static_cast<void*>(shared_memory)
                                                     : context.scratch)) {
    state.messages[EDGES] = SUM_PRODUCT ? ZERO : ABSENT;
  }

  INLINE void restart(int lane, int leg) {
    const Word mask = mask_of(1 << lane);
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) {
      const Word prior = from_scalar(context.variables.priors[v]), opening = encode(prior);
      for (u32 j = 0, degree = __ldg(tables.degrees + v); j < degree; j++) {
        Word& message = state.messages[start_of(j) + v];
        message = blend(mask, opening, message);
      }
      if (leg == 0) state.posteriors[v] = blend(mask, prior, state.posteriors[v]);
      if constexpr (MEMORY) {
        const Schedule& schedule = context.schedule;
        const Word gamma = leg ? memory_strength(schedule, leg, v) : from_float(schedule.gamma0);
        state.gammas[v] = blend(mask, gamma, state.gammas[v]);
      }
    }
  }

  INLINE void take_priors(int lane, ShotPriors own) {
    const Word mask = mask_of(1 << lane);
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) {
      state.priors[v] = blend(mask, from_scalar(own[v]), state.priors[v]);
      state.posteriors[v] = blend(mask, state.priors[v], state.posteriors[v]);
    }
  }

  INLINE void iterate(Word scale) {
    for (u32 check = threadIdx.x; check < CHECKS; check += THREADS) {
      Growing summary{context.syndromes.signs(check)};
      const u32 degree = __ldg(tables.check_degrees + check);
      const Chunk* chunks = tables.check_edges + __ldg(tables.check_starts + check);
      Chunk next = *chunks;
#pragma unroll 1
      for (int left = degree; left > 0; left -= CHUNK) {
        Word messages[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; i++) messages[i] = state.messages[next[i]];
        next = *(chunks += WARP);
        for (const Word message : messages) summary.absorb(message);
      }
      state.summaries[check] = summary.finish();
    }
    __syncthreads();
    // Degrees fall, so a thread meets each of them in turn.
    u32 v = threadIdx.x;
    if constexpr (HAS_HEAVY)
      for (; v < HEAVY_END; v += THREADS) update_variable<HEAVY>(v, scale);
    unrolled<0, LIGHT_DEGREES>([&]<int I>() {
      constexpr int DEGREE = LIGHT_DEGREE[LIGHT_DEGREES - 1 - I], END = HAVING_EDGE[DEGREE - 1];
#pragma unroll 1
      for (; v < END; v += THREADS) update_variable<DEGREE>(v, scale);
    });
    __syncthreads();
  }

  template <class Body>
  INLINE void for_each_present(int lane, Body body) const {
    for_each_posterior([&](u32 v, Word posterior) {
      if (is_present(posterior, lane)) body(v);
    });
  }

  template <class Body>
  INLINE void for_each_posterior(Body body) const {
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) body(v, state.posteriors[v]);
  }

 private:
  const Tables& tables;
  const Context& context;
  State& state;

  INLINE u32 start_of(u32 j) const { return __ldg(tables.edge_starts + j); }

  template <int DEGREE>
  INLINE void update_variable(u32 v, Word scale) const {
    Word* messages = state.messages + v;
    const Index* checks = tables.edge_checks + v;
    const auto reply = [&](u32 start) {
      return scaled(state.summaries[__ldg(checks + start)].reply(messages[start]), scale);
    };
    const Word previous = state.posteriors[v];
    const Word prior = OWN_PRIORS ? state.priors[v] : from_scalar(__ldg(context.variables.priors + v));
    Word sum = bias(prior, previous, state.gammas[MEMORY * v]);
    if constexpr (DEGREE == HEAVY) {  // the replies wait in the messages' places
      const u32 degree = __ldg(tables.degrees + v);
      for (u32 j = 0; j < degree; j++) sum = add(sum, messages[start_of(j)] = reply(start_of(j)));
      for (u32 j = 0; j < degree; j++) messages[start_of(j)] = encode(sub(sum, messages[start_of(j)]));
    } else {
      Word replies[DEGREE];
      unrolled<0, DEGREE>([&]<int J>() { sum = add(sum, replies[J] = reply(EDGE_START<J>)); });
      unrolled<0, DEGREE>([&]<int J>() { messages[EDGE_START<J>] = encode(sub(sum, replies[J])); });
    }
    state.posteriors[v] = sum;
    for_each_bit((sum ^ previous) & SIGNS, [&](int bit) {
      context.syndromes.flip(context.variables, v, lane_of_bit(bit));
    });
  }
};

DECODE_KERNEL(Direct)
