// What every design does for a variable. A design keeps its variables in an order of its own; a
// variable's place in that order is its position.
#include "word.cuh"

struct Schedule {
  int first_iterations, leg_iterations, legs, solutions, quorum, early_exit, adaptive_scale;
  float scale, gamma0, gamma_min, gamma_span;
};

// A variable's checks: the first six here, in one load, and the rest in `Variables::more_checks`.
struct alignas(32) CheckList {
  u32 first[6];  // past the variable's degree, a spare bit: that is quicker than a branch
  u32 more_begin, more_end;
};

// Indexed by position.
struct Variables {
  const u32* index;  // in the graph, or NONE where a position is unused
  const Scalar* priors;
  const i64* weights;
  const u32* observables;  // OBSERVABLE_WORDS each
  const CheckList* checks;
  const u32* more_checks;
};

// One shot's own priors, which are in the graph's order.
struct ShotPriors {
  const Variables& variables;
  const Scalar* row;

  INLINE Scalar operator[](u32 position) const {
    const u32 variable = REORDERED ? __ldg(variables.index + position) : position;
    return variable < VARIABLES ? __ldg(row + variable) : Scalar(from_float(UNUSED_PRIOR));
  }
};

// A bit a check and lane. Convergence is tracked, not recomputed: a variable whose decision
// changes, which is rare, toggles its checks in the residual.
struct Syndromes {
  u32 fired[LANES][CHECK_WORDS];
  u32 residual[LANES][CHECK_WORDS + 1];

  // Sign bits, set in the lanes where the check's detector fired.
  INLINE Word signs(u32 check) const {
    return bit_of(fired[LANES - 1], check) << 31 | (HALF ? bit_of(fired[0], check) << 15 : 0);
  }

  INLINE void flip(const Variables& variables, u32 position, int lane) {
    const CheckList checks = variables.checks[position];
    for (const u32 check : checks.first) toggle_bit(residual[lane], check);
#pragma unroll 1
    for (u32 i = checks.more_begin; i < checks.more_end; i++)
      toggle_bit(residual[lane], variables.more_checks[i]);
  }

  // The set of lanes with no residual. Every thread of a warp must ask.
  INLINE u32 explained() const {
    u32 left[LANES] = {}, lanes = 0;
#pragma unroll 4
    for (int first = 0; first < CHECK_WORDS; first += WARP)
      for (int lane = 0; lane < LANES; lane++)
        left[lane] |= residual[lane][min(first + threadIdx.x % WARP, CHECK_WORDS - 1)];
    for (int lane = 0; lane < LANES; lane++) lanes |= !__any_sync(ALL, left[lane]) << lane;
    return lanes;
  }
};

// Relay's γ in a leg after the first: a hash, the same as the CPU's.
INLINE Word memory_strength(const Schedule& schedule, int leg, u32 variable) {
  const float uniform = (mix(mix(leg) ^ variable) >> 8) * 0x1p-24f;
  return from_float(fmaf(uniform, schedule.gamma_span, schedule.gamma_min));
}

// Where a variable's sum starts: (1 − γ) × prior + γ × the previous posterior.
INLINE Word bias(Word prior, Word previous, Word gamma) {
  if constexpr (!MEMORY) return prior;
  // Where float16 could overflow, an infinite posterior is harmless if it is not remembered.
  if constexpr (LIMIT_MEMORY) previous = min_sum(previous, from_float(MEMORY_LIMIT));
  return mul_add(gamma, sub(previous, prior), prior);
}

INLINE Word scaled(Word message, Word scale) { return SCALED ? mul(message, scale) : message; }
