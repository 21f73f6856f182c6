// The direct design: any graph and either check rule, with no layout to speak of.
//
// Sum-product needs it, because its sums must be made in the CPU's order to give the CPU's bits,
// and the other designs reorder a check's edges. So does a variable too heavy for a tile.
//
// As on the CPU, a check boils its messages down to two numbers and a sign, and a variable works
// out each reply from those and from what it sent. The state is in shared memory if it fits.
//
// Variables and checks are both sorted by falling degree, so their edges are stored as jagged
// diagonals, which neighbouring threads read from neighbouring words: edge j of variable v is
// message edge_starts[j] + v, and edge k of check c is message check_edges[check_starts[k] + c].
#include "decode.cuh"
#include "degrees.cuh"

template <int TERMS, const float (&COEFFICIENTS)[TERMS]>
INLINE Word polynomial(Word x) {
  Word total = 0;
  unrolled<0, TERMS>([&]<int I>() {
    constexpr float COEFFICIENT = COEFFICIENTS[I];
    total = I ? mul_add(total, x, from_float(COEFFICIENT)) : from_float(COEFFICIENT);
  });
  return total;
}

// ln(1 + 2 / (eˣ − 1)) in float32, step for step as shotmill.decoding.phi sets out. Conversions
// are slow, so an integer passes to and from a float as the low bits of a sum with WHOLE.
INLINE Word phi(Word x) {
  constexpr float WHOLE = 0x1.8p23f;
  const Word one = from_float(1);
  x = smaller(larger(x, from_float(PHI_LEAST)), from_float(PHI_MOST));
  const Word doublings = add(mul(x, from_float(LOG2_E)), from_float(WHOLE + 127 + 1));
  const Word rest = mul_add(sub(doublings, from_float(WHOLE + 127 + 1)), from_float(-LN2), x);
  Word power = doublings - 2 << 23;  // halved, and with it all of eˣ − 1
  const Word half_expm1 =
      mul_add(power, mul(rest, polynomial<EXPM1_TERMS, EXPM1>(rest)), sub(power, from_float(0.5f)));

  const Word y = ptx::reciprocal_in_range(half_expm1);
  const u32 exponent = mul(add(y, one), from_float(SQRT2)) >> 23;
  const Word halvings = sub(from_float(WHOLE) + exponent, from_float(WHOLE + 127));
  power = 254 - exponent << 23;
  const Word excess = mul_add(y, power, sub(power, one));
  const Word ratio = ptx::divide_in_range(excess, add(excess, from_float(2)));
  return mul_add(halvings, from_float(LN2),
                 mul(ratio, polynomial<ATANH_TERMS, ATANH>(mul(ratio, ratio))));
}

// A message to a check, in the form that the check sums up.
INLINE Word encode(Word message) {
  return SUM_PRODUCT ? phi(magnitude(message)) | message & SIGNS : message;
}

// Min-sum keeps the two smallest sizes; sum-product, the largest and the sum of the rest.
struct alignas(8) Summary {
  Word first, second;  // `first` carries the sign

  INLINE void absorb(Word encoded) {
    const Word held = magnitude(first), size = magnitude(encoded);
    second = SUM_PRODUCT ? add(second, smaller(held, size)) : smaller(second, larger(held, size));
    first = (SUM_PRODUCT ? larger(held, size) : smaller(held, size)) | (first ^ ~encoded) & SIGNS;
  }

  INLINE Word reply(Word encoded) const {
    const Word held = magnitude(first), size = magnitude(encoded);
    const Word others = SUM_PRODUCT ? add(sub(second, size), held) : held;
    const Word total = blend(equal(size, held), second, others);
    return (SUM_PRODUCT ? phi(total) : total) | (first ^ encoded) & SIGNS;
  }
};

struct State {
  Summary summaries[CHECKS + 1];
  Word messages[EDGES + 1];
  Word posteriors[VARIABLES + 1];
  Word gammas[MEMORY ? VARIABLES + 1 : 1];
  Word priors[OWN_PRIORS ? VARIABLES + 1 : 1];
};
static_assert(sizeof(State) <= SCRATCH_BYTES + SHARED_BYTES);

class Direct {
 public:
  struct Tables {
    const u32* degrees;
    const u32* edge_starts;
    const u32* edge_checks;
    const u32* check_degrees;
    const u32* check_starts;
    const u32* check_edges;
  };

  INLINE Direct(const Tables& tables, const Context& context)
      : tables(tables),
        context(context),
        state(*reinterpret_cast<State*>(SHARED_BYTES ? static_cast<void*>(shared_memory)
                                                     : context.scratch)) {}

  INLINE void restart(int lane, int leg) {
    const Word mask = mask_of(1 << lane);
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) {
      const Word prior = from_scalar(context.variables.priors[v]), opening = encode(prior);
      for (u32 j = 0, degree = __ldg(tables.degrees + v); j < degree; j++)
        state.messages[edge_of(v, j)] = blend(mask, opening, state.messages[edge_of(v, j)]);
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
      constexpr Word EMPTY = SUM_PRODUCT ? 0 : CAP;
      Summary summary{EMPTY | context.syndromes.signs(check), EMPTY};
      const u32 degree = __ldg(tables.check_degrees + check);
#pragma unroll 8
      for (u32 k = 0; k < degree; k++)
        summary.absorb(state.messages[__ldg(tables.check_edges + __ldg(tables.check_starts + k) + check)]);
      state.summaries[check] = summary;
    }
    __syncthreads();
    for (u32 v = threadIdx.x; v < VARIABLES; v += THREADS) {
      const Word previous = state.posteriors[v];
      const Word prior = OWN_PRIORS ? state.priors[v] : from_scalar(context.variables.priors[v]);
      Word sum = bias(prior, previous, state.gammas[MEMORY * v]);
      const u32 degree = __ldg(tables.degrees + v);
      with_degree(degree, [&]<int DEGREE>() { sum = update_variable<DEGREE>(v, degree, sum, scale); });
      state.posteriors[v] = sum;
      for_each_bit((sum ^ previous) & SIGNS, [&](int bit) {
        context.syndromes.flip(context.variables, v, lane_of_bit(bit));
      });
    }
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

  INLINE u32 edge_of(u32 v, u32 j) const { return __ldg(tables.edge_starts + j) + v; }

  template <int DEGREE>
  INLINE Word update_variable(u32 v, u32 degree, Word sum, Word scale) const {
    const auto reply = [&](u32 edge) {
      const Summary summary = state.summaries[__ldg(tables.edge_checks + edge)];
      return scaled(summary.reply(state.messages[edge]), scale);
    };
    if constexpr (DEGREE == HEAVY) {  // the replies wait in the messages' places
      for (u32 j = 0; j < degree; j++)
        sum = add(sum, state.messages[edge_of(v, j)] = reply(edge_of(v, j)));
      for (u32 j = 0; j < degree; j++)
        state.messages[edge_of(v, j)] = encode(sub(sum, state.messages[edge_of(v, j)]));
    } else {
      Word replies[DEGREE];
#pragma unroll
      for (int j = 0; j < DEGREE; j++) sum = add(sum, replies[j] = reply(edge_of(v, j)));
#pragma unroll
      for (int j = 0; j < DEGREE; j++) state.messages[edge_of(v, j)] = encode(sub(sum, replies[j]));
    }
    return sum;
  }
};

DECODE_KERNEL(Direct)
