// The decoding loop, which every design shares.
//
// A block is persistent and decodes a shot in each lane. It runs every iteration and leg of those
// shots, and when a lane finishes it takes the next shot from a queue while the other goes on.
//
// A design holds the messages, and offers:
//   restart(lane, leg)                  make the priors the lane's messages; in leg 0, forget all
//   take_priors(lane, priors)           with OWN_PRIORS, after that: the new shot's ShotPriors,
//                                       for all but the messages that a leg starts with
//   iterate(scale)                      one iteration of every lane, ending in a barrier
//   for_each_present(lane, body)        body(position) for the variables decided present
//   for_each_posterior(body)            body(position, posterior)
// Every thread of the block makes each call, and handles its own share.
#include "variables.cuh"

struct Batch {
  const u32* syndromes;  // CHECK_WORDS a shot
  const Scalar* priors;  // with OWN_PRIORS, VARIABLES a shot
  u32* queue;            // the next shot to take; starts at 0
  Syndromes* overflow;   // one a block, used when they are too large for shared memory
  char* scratch;         // the design's own, SCRATCH_BYTES a block
  u32 shots;
};

// What a design is made from.
struct Context {
  const Variables& variables;
  const Schedule& schedule;
  Syndromes& syndromes;
  char* scratch;
};

struct Progress {
  i64 best_weight;
  u32 shot;
  int leg, solutions, iterations;
};

template <class Design>
class Decoder {
 public:
  INLINE Decoder(Design& design, const Context& context, const Batch& batch, const Answers& out)
      : design(design), context(context), schedule(context.schedule), batch(batch), out(out) {}

  INLINE void run() {
    u32 ended = EVERY_LANE, solved = 0;
    while (true) {
      // Not a lambda: were one this large left out of line, a design's registers would go to memory.
      for (; ended; ended &= ended - 1) {
        const int lane = __ffs(ended) - 1;
        next_leg(lane, solved >> lane & 1);
      }
      if (!live) return;
      do {
        if constexpr (SILENT_START) design.iterate(scale() & ~mask_of(silent));
        else design.iterate(scale());
        const u32 counting = SILENT_START ? live & ~silent : live;
        solved = context.syndromes.explained() & counting;
        ended = schedule.early_exit ? solved : 0;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
          const u32 counts = counting >> lane & 1;
          if (PEAK_POSTERIORS && counts) write_posteriors(lane, progress(lane).shot, age(lane) > 0);
          left[lane] -= counts;
          ended |= (counts & left[lane] == 0) << lane;
        }
        if constexpr (SILENT_START) silent = 0;
      } while (!ended);
    }
  }

 private:
  Design& design;
  const Context& context;
  const Schedule& schedule;
  const Batch& batch;
  const Answers& out;
  u32 live = 0;
  u32 silent = 0;        // with SILENT_START, the lanes whose next iteration has a scale of 0
  int left[LANES] = {};  // iterations, in the present leg

  INLINE static Progress& progress(int lane) {
    __shared__ Progress lanes[LANES];
    return lanes[lane];
  }

  INLINE int leg_length(int leg) const {
    return leg ? schedule.leg_iterations : schedule.first_iterations;
  }

  // The iterations done in the present leg. Indexing `left` would move it out of registers.
  INLINE int age(int lane, int leg = 0) const {
    return leg_length(leg) - (lane ? left[LANES - 1] : left[0]);
  }

  INLINE Word scale() const {
    if (!SCALED || !schedule.adaptive_scale) return from_float(schedule.scale);
    const auto adaptive = [&](int lane) {
      return from_float(1 - 1.0f / (2u << min(age(lane), 30)));
    };
    return blend(mask_of(1), adaptive(0), adaptive(LANES - 1));
  }

  // Closes the lane's leg, if it has one, and starts its next leg or its next shot.
  INLINE void next_leg(int lane, bool solved) {
    Progress now = progress(lane);
    const bool busy = live >> lane & 1;
    const bool finished =
        !busy || now.solutions + solved == schedule.solutions || now.leg == schedule.legs;

    // The new shot's number and syndrome are asked for early, to arrive during the other work.
    u32 shot = 0, first_word = 0;
    if (finished && threadIdx.x == 0) shot = atomicAdd(batch.queue, 1);
    if (busy) close_leg(lane, now, solved, finished);
    now.leg++;
    if (finished) now = Progress{};
    if (finished && threadIdx.x < WARP) {
      now.shot = __shfl_sync(ALL, shot, 0);
      first_word = syndrome_word(now.shot, threadIdx.x);
    }
    design.restart(lane, LATER_LEGS ? now.leg : 0);

    __syncthreads();  // every warp has read the old progress and residual
    if (threadIdx.x == 0) progress(lane) = now;
    if (finished && threadIdx.x < WARP) {
      Syndromes& syndromes = context.syndromes;
      for (int word = threadIdx.x; word < CHECK_WORDS; word += WARP)
        syndromes.fired[lane][word] = syndromes.residual[lane][word] =
            word < WARP ? first_word : syndrome_word(now.shot, word);
    }
    __syncthreads();

    live = live & ~(1 << lane) | (progress(lane).shot < batch.shots) << lane;
#pragma unroll
    for (int each = 0; each < LANES; each++)
      if (each == lane) left[each] = leg_length(now.leg);
    if constexpr (SILENT_START) silent |= 1 << lane;
    if constexpr (OWN_PRIORS)
      if (finished) design.take_priors(lane, priors_of(lane));
  }

  INLINE ShotPriors priors_of(int lane) const {
    const u64 shot = min(progress(lane).shot, batch.shots - 1);  // an idle lane takes any
    return {context.variables, batch.priors + shot * VARIABLES};
  }

  // An idle lane is given an empty syndrome, which costs the least to go on decoding.
  INLINE u32 syndrome_word(u32 shot, int word) const {
    const bool exists = shot < batch.shots && word < CHECK_WORDS;
    return exists ? batch.syndromes[u64(shot) * CHECK_WORDS + word] : 0;
  }

  // The answer is the lightest solution, the earliest on a tie; or the first leg's, if none.
  INLINE void close_leg(int lane, Progress& now, bool solved, bool finished) {
    bool keep = solved || now.leg == 0;
    if (solved && schedule.solutions > 1) {
      const i64 weight = answer_weight(lane);
      keep = now.solutions == 0 || weight < now.best_weight;
      if (keep) now.best_weight = weight;
    }
    if (keep) write_answer(lane, now.shot, now.leg > 0, solved && schedule.solutions == 1);
    now.solutions += solved;
    now.iterations += age(lane, now.leg);
    if (finished && threadIdx.x == 0) {
      out.converged[now.shot] = now.solutions >= schedule.quorum;
      out.iterations[now.shot] = now.iterations;
      if (now.solutions == 0) out.weight[now.shot] = NO_SOLUTION;
      else if (schedule.solutions > 1) out.weight[now.shot] = now.best_weight;
    }
  }

  INLINE i64 weight_of(int lane, u32 position) const {
    if constexpr (OWN_PRIORS) return -i64(to_float(priors_of(lane)[position], 0) / WEIGHT_UNIT);
    else return context.variables.weights[position];
  }

  INLINE i64 answer_weight(int lane) {
    __shared__ i64 of_warp[THREADS / WARP];
    i64 weight = 0;
    design.for_each_present(lane, [&](u32 position) { weight += weight_of(lane, position); });
    for (int step = WARP / 2; step; step /= 2) weight += __shfl_xor_sync(ALL, weight, step);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = weight;
    __syncthreads();
    weight = 0;
    for (const i64 part : of_warp) weight += part;
    return weight;
  }

  // A lone solution is compared with no other, so its weight is added up here, with no barrier.
  INLINE void write_answer(int lane, u64 shot, bool replacing, bool weighing) {
    u32* observables = out.observables + shot * OBSERVABLE_WORDS;
    u32* corrections = out.corrections + shot * CORRECTION_WORDS;
    if (replacing) {
      for (int word = threadIdx.x; word < OBSERVABLE_WORDS; word += THREADS) observables[word] = 0;
      for (int word = threadIdx.x; word < CORRECTION_WORDS; word += THREADS) corrections[word] = 0;
      __syncthreads();
    }
    design.for_each_present(lane, [&](u64 position) {
      if (weighing) add_weight(out.weight + shot, weight_of(lane, position));
      for (int word = 0; word < OBSERVABLE_WORDS; word++)
        if (const u32 flips = context.variables.observables[position * OBSERVABLE_WORDS + word])
          atomicXor(observables + word, flips);
      if constexpr (CORRECTION_WORDS > 0)
        toggle_bit(corrections, context.variables.index[position]);
    });
    if constexpr (ANSWER_POSTERIORS) write_posteriors(lane, shot, false);
  }

  INLINE void write_posteriors(int lane, u64 shot, bool keep_peak) {
    float* row = out.posteriors + shot * VARIABLES;
    design.for_each_posterior([&](u32 position, Word posterior) {
      const u32 variable = context.variables.index[position];
      const float value = to_float(posterior, lane);
      if (variable != NONE && !(keep_peak && row[variable] >= value)) row[variable] = value;
    });
  }
};

template <class Design>
INLINE void decode_batch(const typename Design::Tables& tables, const Variables& variables,
                         const Schedule& schedule, const Batch& batch, const Answers& out) {
  Syndromes* syndromes = batch.overflow + blockIdx.x;
  if constexpr (SYNDROMES_IN_SHARED) {
    __shared__ Syndromes on_chip;
    syndromes = &on_chip;
  }
  const Context context{variables, schedule, *syndromes,
                        batch.scratch + u64(blockIdx.x) * SCRATCH_BYTES};
  Design design(tables, context);
  Decoder<Design>(design, context, batch, out).run();
}

#define DECODE_KERNEL(Design)                                                              \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)                     \
      decode(const Design::Tables tables, const Variables variables, const Schedule schedule, \
             const Batch batch, const Answers out) {                                       \
    decode_batch<Design>(tables, variables, schedule, batch, out);                         \
  }
