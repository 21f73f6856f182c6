// The tiled design: min-sum for models too large for shared memory.
//
// Variables are cut into tiles, and the edges that a check has in a tile into segments of 16
// slots. A thread takes a few neighbouring segments, and those of one check are a run. A min-sum
// check replies with just two magnitudes, so between iterations a segment need keep only its signs,
// and a run its Row: the two smallest magnitudes and where the smallest was. That is a byte an edge.
//
// An iteration first joins the rows of each check's runs. Then, tile by tile, it expands the
// checks' replies into shared memory, updates the tile's variables there as the resident design
// does, and compresses their messages again. Checks are sorted by their number of runs, and run k
// of check c is run_starts[k] + c, so that neighbouring threads join neighbouring rows.
//
// A warp takes a group of 64 variables of one degree at a time: two neighbouring positions a
// thread, which halves the bookkeeping and doubles the loads in flight. Slots without an edge must
// hold ABSENT when they are compressed, and each tile has a list of them.
#include "decode.cuh"
#include "degrees.cuh"

constexpr int SEGMENT = 16;
constexpr int TILE_SEGMENTS = SEGMENT_ROUNDS * THREADS;
constexpr int SEGMENTS = TILES * TILE_SEGMENTS;
constexpr int WARPS = THREADS / WARP;
constexpr int GROUP = 2 * WARP;
constexpr int JOINED = 4;  // runs that a check asks device memory for at once

template <class T>
struct alignas(2 * sizeof(T)) Two {
  T of[2];
};

// What some messages of one check boil down to. Joined and scaled, it is what the check replies.
struct alignas(16) Row {
  Word least = CAP;    // the smallest magnitude, with the product of the signs
  Word second = CAP;   // what the edge that sent the smallest is told instead
  u32 holder[2] = {};  // that edge in each lane, as segment × SEGMENT + its place in the segment

  INLINE void absorb(Word message) {
    second = smaller(second, larger(magnitude(least), magnitude(message)));
    least = min_sum(least, message);
  }

  INLINE void join(const Row& other) {
    absorb(other.least);
    second = smaller(second, other.second);
    const Word wins = equal(magnitude(least), magnitude(other.least));
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
      if (wins & mask_of(1 << lane)) holder[lane] = other.holder[lane];
  }
};

// A block's state in device memory.
struct Scratch {
  Row rows[CHECKS];
  Row runs[RUNS];
  Word signs[SEGMENTS];  // a bit a place and lane, from the sign bit down
  alignas(8) Word posteriors[POSITIONS];
  alignas(8) Word gammas[MEMORY ? POSITIONS : 1];  // of the lanes that are past their first leg
  alignas(8) Word priors[OWN_PRIORS ? POSITIONS : 1];
};
static_assert(sizeof(Scratch) <= SCRATCH_BYTES);

class Tiled {
 public:
  struct Tables {
    const u32* segment_checks;   // NONE where a tile leaves a segment unused
    const u32* segment_runs;     // the run that a segment ends, or NONE
    const u32* run_counts;       // of each check
    const u32* run_starts;
    const Row* opening_rows;     // the rows that the priors make
    const uint2* tile_starts;    // of its groups, and of its padding
    const uint2* groups;         // {its first word in `slots`, its degree}
    const u32* slots;            // a word an edge: a slot for each of a thread's two variables
    const uint2* padding;        // four 16-bit slots each
  };

  INLINE Tiled(const Tables& tables, const Context& context)
      : tables(tables), context(context), state(*reinterpret_cast<Scratch*>(context.scratch)) {}

  // The next iteration does the work, by reading priors in place of the lane's state.
  INLINE void restart(int lane, int leg) {
    const Word mask = mask_of(1 << lane);
    restarting |= mask;
    fresh = blend(mask, leg ? 0 : ALL, fresh);
    later = blend(mask, leg ? ALL : 0, later);
    if (MEMORY && leg)
      for (u32 at = threadIdx.x; at < POSITIONS; at += THREADS) {
        const Word gamma = memory_strength(context.schedule, leg, context.variables.index[at]);
        state.gammas[at] = blend(mask, gamma, state.gammas[at]);
      }
  }

  INLINE void take_priors(int lane, ShotPriors own) {
    for (u32 at = threadIdx.x; at < POSITIONS; at += THREADS)
      state.priors[at] = blend(mask_of(1 << lane), from_scalar(own[at]), state.priors[at]);
  }

  INLINE void iterate(Word scale) {
    join_runs(scale);
    __syncthreads();
    Packed packed[SEGMENT_ROUNDS];
    fetch_segments(0, packed);
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++) {
      bool used[SEGMENT_ROUNDS];
      const uint2 begin = __ldg(tables.tile_starts + tile), end = __ldg(tables.tile_starts + tile + 1);
      prefetch_groups(begin.x, end.x);
      const uint2 first_group = __ldg(tables.groups + begin.x + threadIdx.x / WARP);
      Row rows[SEGMENT_ROUNDS];  // all asked for before any is awaited
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++) rows[r] = state.rows[min(packed[r].check, CHECKS - 1)];
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++)
        if ((used[r] = packed[r].check != NONE)) expand(tile, r, rows[r], packed[r].signs);
      if (tile + 1 < TILES) fetch_segments(tile + 1, packed);
      const uint2 first_padding = __ldg(tables.padding + begin.y + threadIdx.x);
      __syncthreads();
      reset_padding(begin.y, end.y, first_padding);
      update_groups(begin.x, end.x, first_group);
      u32 runs[SEGMENT_ROUNDS];
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++) runs[r] = __ldg(tables.segment_runs + stored_at(tile, r));
      __syncthreads();
      if (tile + 1 < TILES) prefetch_rows(packed);
      Row run;
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++) {
        if (used[r]) compress(tile, r, run);
        if (runs[r] != NONE) state.runs[runs[r]] = run, run = Row{};
      }
    }
    restarting = fresh = 0;
    __syncthreads();
  }

  template <class Body>
  INLINE void for_each_present(int lane, Body body) const {
    for_each_posterior([&](u32 position, Word posterior) {
      if (is_present(posterior, lane) && context.variables.index[position] != NONE) body(position);
    });
  }

  template <class Body>
  INLINE void for_each_posterior(Body body) const {
#pragma unroll 4
    for (u32 at = threadIdx.x; at < POSITIONS; at += THREADS) body(at, state.posteriors[at]);
  }

 private:
  // Device memory is slow to answer, so this is loaded a tile before it is needed.
  struct Packed {
    u32 check;
    Word signs;
  };

  const Tables& tables;
  const Context& context;
  Scratch& state;
  Word restarting = 0, fresh = 0, later = 0;  // masks of lanes

  INLINE static u32 segment_of(int tile, int round) {
    return tile * TILE_SEGMENTS + threadIdx.x * SEGMENT_ROUNDS + round;
  }

  // Where the tables have it, which is next to the neighbouring threads' of that round.
  INLINE static u32 stored_at(int tile, int round) {
    return tile * TILE_SEGMENTS + round * THREADS + threadIdx.x;
  }

  // Where a thread's segment keeps its quads. Rotating them avoids bank conflicts.
  INLINE static uint4& quad(int round, int index) {
    return shared_memory[(round * THREADS + threadIdx.x) * 4 + (index + threadIdx.x / 2) % 4];
  }

  INLINE void join_runs(Word scale) const {
    for (u32 check = threadIdx.x; check < CHECKS; check += THREADS) {
      Row row;
#pragma unroll 1
      for (u32 k = 0, count = __ldg(tables.run_counts + check); k < count; k += JOINED) {
        Row runs[JOINED];
#pragma unroll
        for (int i = 0; i < JOINED; i++)
          runs[i] = state.runs[__ldg(tables.run_starts + min(k + i, count - 1)) + check];
#pragma unroll
        for (int i = 0; i < JOINED; i++)
          if (k + i < count) row.join(runs[i]);
      }
      const Row opening = restarting ? tables.opening_rows[check] : row;
#pragma unroll
      for (int lane = 0; lane < LANES; lane++)
        if (restarting & mask_of(1 << lane)) row.holder[lane] = opening.holder[0];
      row.least = scaled(blend(restarting, opening.least, row.least), scale);
      row.second = scaled(blend(restarting, opening.second, row.second), scale);
      row.least ^= context.syndromes.signs(check);
      state.rows[check] = row;
    }
  }

  INLINE void fetch_segments(int tile, Packed (&packed)[SEGMENT_ROUNDS]) const {
#pragma unroll
    for (int r = 0; r < SEGMENT_ROUNDS; r++)
      packed[r] = {tables.segment_checks[stored_at(tile, r)], state.signs[stored_at(tile, r)]};
  }

  INLINE void prefetch_rows(const Packed (&packed)[SEGMENT_ROUNDS]) const {
    for (const Packed& each : packed)
      if (each.check != NONE) ptx::prefetch(state.rows + each.check);
  }

  INLINE void expand(int tile, int round, Row row, Word sent_signs) const {
    const Word signs = sent_signs | restarting;  // every prior is negative
    const auto reply = [&](int place) { return row.least ^ signs << place & SIGNS; };
#pragma unroll
    for (int q = 0; q < 4; q++)
      quad(round, q) = make_uint4(reply(4 * q), reply(4 * q + 1), reply(4 * q + 2), reply(4 * q + 3));
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      if (row.holder[lane] / SEGMENT != segment_of(tile, round)) continue;
      const u32 place = row.holder[lane] % SEGMENT;
      Word* slot = reinterpret_cast<Word*>(&quad(round, place / 4)) + place % 4;
      reinterpret_cast<Scalar*>(slot)[lane] = (row.second | reply(place) & SIGNS) >> 16 * lane;
    }
  }

  // The bitwise unit limits this, so the signs are picked out a byte at a time, and the holders are
  // added up by the multiplier.
  INLINE void compress(int tile, int round, Row& run) const {
    Word messages[SEGMENT], signs = 0, holders = 0;
#pragma unroll
    for (int q = 0; q < 4; q++) {
      const uint4 four = quad(round, q);
      messages[4 * q] = four.x, messages[4 * q + 1] = four.y;
      messages[4 * q + 2] = four.z, messages[4 * q + 3] = four.w;
    }
    for (const Word message : messages) run.absorb(message);
#pragma unroll
    for (int place = 0; place < 8; place++)
      signs |= ptx::signs_as_bytes(messages[place], messages[place + 8]) & (SIGNS | SIGNS >> 8) >> place;
    state.signs[stored_at(tile, round)] = signs;

    // Times this, the mask of a lane is the lane's lowest bit.
    constexpr Word TO_BITS = -Word(HALF ? 0x10001 : 1);
#pragma unroll
    for (int place = 0; place < SEGMENT; place++)
      holders += equal(magnitude(messages[place]), magnitude(run.least)) * (TO_BITS << place);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
      if (const u32 places = holders >> 16 * lane & 0xffff)
        run.holder[lane] = segment_of(tile, round) * SEGMENT + 31 - __clz(places);
  }

  // `four` is this thread's first entry. The table has room for a look past its end.
  INLINE void reset_padding(u32 begin, u32 end, uint2 four) const {
    for (u32 i = begin + threadIdx.x; i < end; i += THREADS) {
      shared_word<0>(four.x) = shared_word<1>(four.x) = ABSENT;
      shared_word<0>(four.y) = shared_word<1>(four.y) = ABSENT;
      if (i + THREADS < end) four = __ldg(tables.padding + i + THREADS);
    }
  }

  // Brings the groups' state into the L2 cache while their replies are being expanded.
  INLINE void prefetch_groups(u32 begin, u32 end) const {
    constexpr int LINE = 32;  // words
    for (u32 at = begin * GROUP + threadIdx.x * LINE; at < end * GROUP; at += THREADS * LINE) {
      ptx::prefetch(state.posteriors + at);
      if (MEMORY && later) ptx::prefetch(state.gammas + at);
    }
  }

  // Brings what a warp will load for a group into the L1 cache, a line a thread.
  INLINE void prefetch_group(u32 index, uint2 group) const {
    const u32 line = threadIdx.x % WARP;
    const void* address = tables.slots + group.x + (line - 3) * WARP;
    if (line < 2) address = state.posteriors + index * GROUP + line * WARP;
    if (line == 2) address = context.variables.priors + index * GROUP;
    if (line < 3 + group.y) ptx::prefetch_near(address);
  }

  // `group` describes this warp's first. The table has room for a look past its end.
  INLINE void update_groups(u32 begin, u32 end, uint2 group) const {
    const Word gamma0 = from_float(context.schedule.gamma0);
    uint2 next = __ldg(tables.groups + min(begin + threadIdx.x / WARP + WARPS, end));
#pragma unroll 1
    for (u32 index = begin + threadIdx.x / WARP; index < end; index += WARPS) {
      const u32* slots = tables.slots + group.x + threadIdx.x % WARP;
      const u32 degree = group.y, position = index * GROUP + threadIdx.x % WARP * 2;
      group = next, next = __ldg(tables.groups + min(index + 2 * WARPS, end));
      if (index + WARPS < end) prefetch_group(index + WARPS, group);

      const auto priors = *reinterpret_cast<const Two<Scalar>*>(context.variables.priors + position);
      auto& posteriors = *reinterpret_cast<Two<Word>*>(state.posteriors + position);
      Two<Word> previous = posteriors, gammas{}, own{}, sums;
      if constexpr (OWN_PRIORS) own = *reinterpret_cast<Two<Word>*>(state.priors + position);
      if (MEMORY && later) gammas = *reinterpret_cast<Two<Word>*>(state.gammas + position);
      const auto start_sums = [&] {
#pragma unroll
        for (int i = 0; i < 2; i++) {
          const Word prior = OWN_PRIORS ? own.of[i] : from_scalar(priors.of[i]);
          previous.of[i] = blend(fresh, prior, previous.of[i]);
          sums.of[i] = bias(prior, previous.of[i], blend(later, gammas.of[i], gamma0));
        }
      };
      with_degree(degree, [&]<int DEGREE>() {
        if constexpr (DEGREE == HEAVY) update_heavy(slots, degree, sums, start_sums);
        else update_light<DEGREE>(slots, sums, start_sums);
      });
      posteriors = sums;

      // A position with no variable works on a spare slot after the tile, and has no checks.
      const Word flips = (sums.of[0] ^ previous.of[0]) & SIGNS | ((sums.of[1] ^ previous.of[1]) & SIGNS) >> 1;
      for_each_bit(flips, [&](int bit) {
        context.syndromes.flip(context.variables, position + 1 - bit % 2, lane_of_bit(bit));
      });
    }
  }

  // The sums are started late, so that all of a group's loads are under way before any is awaited.
  template <int DEGREE, class Start>
  INLINE static void update_light(const u32* slots, Two<Word>& sums, Start start_sums) {
    u32 pairs[DEGREE];
#pragma unroll
    for (int j = 0; j < DEGREE; j++) pairs[j] = __ldg(slots + j * WARP);
    start_sums();
    unrolled<0, 2>([&]<int WHICH>() {
      Word replies[DEGREE], &sum = sums.of[WHICH];
#pragma unroll
      for (int j = 0; j < DEGREE; j++) replies[j] = shared_word<WHICH>(pairs[j]);
      for (const Word reply : replies) sum = add(sum, reply);
#pragma unroll
      for (int j = 0; j < DEGREE; j++) shared_word<WHICH>(pairs[j]) = sub(sum, replies[j]);
    });
  }

  // For a degree too high for its slots and replies to wait in registers.
  template <class Start>
  INLINE static void update_heavy(const u32* slots, u32 degree, Two<Word>& sums, Start start_sums) {
    start_sums();
    unrolled<0, 2>([&]<int WHICH>() {
      const auto slot = [&](u32 j) -> Word& { return shared_word<WHICH>(slots[j * WARP]); };
      Word& sum = sums.of[WHICH];
      for (u32 j = 0; j < degree; j++) sum = add(sum, slot(j));
      for (u32 j = 0; j < degree; j++) slot(j) = sub(sum, slot(j));
    });
  }
};

DECODE_KERNEL(Tiled)
