// The tiled design: min-sum for models too large for shared memory.
//
// Variables are cut into tiles, and the edges that a check has in a tile into segments of 16
// slots. A min-sum check replies with just two magnitudes, so between iterations a segment need
// keep only its signs, its two smallest magnitudes and where the smallest was: a byte an edge.
//
// An iteration first joins each check's segments into a Row. Then, tile by tile, it expands the
// rows' replies into shared memory, updates the tile's variables there as the resident design
// does, and compresses their messages into segments again.
//
// A warp takes a group of 32 variables of one degree at a time. Slots without an edge must hold
// ABSENT when they are compressed, and are listed as groups too, of degree 0.
#include "decode.cuh"

constexpr int SEGMENT = 16;
constexpr int TILE_SEGMENTS = SEGMENT_ROUNDS * THREADS;
constexpr int SEGMENTS = TILES * TILE_SEGMENTS;
constexpr int WARPS = THREADS / WARP;

// What a check replies in one iteration.
struct alignas(16) Row {
  Word least;     // the smallest magnitude, with the sign of all the messages and the detector
  Word second;    // what the edge that sent the smallest is told instead
  u32 holder[2];  // that edge in each lane, as segment × SEGMENT + its place in the segment
};

// The two smallest magnitudes of some messages. `least` also carries the product of their signs.
struct alignas(8) Minima {
  Word least, second;

  INLINE void absorb(Word message) {
    second = smaller(second, larger(magnitude(least), magnitude(message)));
    least = min_sum(least, message);
  }
};

// A block's state in device memory.
struct Scratch {
  Row rows[CHECKS];
  Minima minima[SEGMENTS];
  Word signs[SEGMENTS];    // a bit a place and lane, from the sign bit down
  Word holders[SEGMENTS];  // likewise: the places whose magnitude is the smallest
  Word posteriors[POSITIONS];
  Word gammas[MEMORY ? POSITIONS : 1];  // of the lanes that are past their first leg
};
static_assert(sizeof(Scratch) <= SCRATCH_BYTES);

class Tiled {
 public:
  struct Tables {
    const u32* segment_checks;  // NONE where a tile leaves a segment unused
    const u32* check_starts;    // each check's stretch of `check_segments`
    const u32* check_segments;
    const Row* opening_rows;  // the rows that the priors make
    const u32* tile_groups;   // where each tile's groups start
    const uint2* groups;      // {its first word in `slots` / WARP, its degree}
    const u32* slots;         // 16-bit, two to a word; a group's words are WARP apart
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

  INLINE void iterate(Word scale) {
    join_segments(scale);
    __syncthreads();
    Packed packed[SEGMENT_ROUNDS];
    fetch_segments(0, packed);
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++) {
      bool used[SEGMENT_ROUNDS];
      const u32 first = tables.tile_groups[tile] + threadIdx.x / WARP;
      const u32 end = tables.tile_groups[tile + 1];
      const Group group = fetch_group(first, describe(first, end));
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++)
        if ((used[r] = packed[r].check != NONE)) expand(tile, r, packed[r]);
      if (tile + 1 < TILES) fetch_segments(tile + 1, packed);
      __syncthreads();
      update_groups(group, first, end);
      __syncthreads();
#pragma unroll
      for (int r = 0; r < SEGMENT_ROUNDS; r++)
        if (used[r]) compress(tile, r);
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
  // Device memory is slow to answer, so each of these is loaded a step before it is needed.
  struct Packed {
    u32 check;
    Word signs;
  };
  struct Group {
    uint2 description;
    u32 slots[GROUP_WORDS];
    Scalar prior;
    Word posterior, gamma;
  };

  const Tables& tables;
  const Context& context;
  Scratch& state;
  Word restarting = 0, fresh = 0, later = 0;  // masks of lanes

  INLINE static u32 segment_of(int tile, int round) {
    return tile * TILE_SEGMENTS + round * THREADS + threadIdx.x;
  }

  // Where a thread's segment keeps its quads. Rotating them avoids bank conflicts.
  INLINE static uint4& quad(int round, int index) {
    return shared_memory[(round * THREADS + threadIdx.x) * 4 + (index + threadIdx.x / 2) % 4];
  }

  INLINE void join_segments(Word scale) const {
    for (u32 check = threadIdx.x; check < CHECKS; check += THREADS) {
      Minima all{CAP, CAP};
      u32 winner[LANES] = {};
#pragma unroll 4
      for (u32 i = tables.check_starts[check]; i < tables.check_starts[check + 1]; i++) {
        const u32 segment = tables.check_segments[i];
        const Minima part = state.minima[segment];
        all.absorb(part.least);
        all.second = smaller(all.second, part.second);
        const Word wins = equal(magnitude(all.least), magnitude(part.least));
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
          if (wins & mask_of(1 << lane)) winner[lane] = segment;
      }
      Row row{all.least, all.second};
      const Row opening = restarting ? tables.opening_rows[check] : row;
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) {
        const u32 places = state.holders[winner[lane]] << (HALF && lane == 0 ? 16 : 0);
        const u32 holder = winner[lane] * SEGMENT + __clz(places) % SEGMENT;
        row.holder[lane] = restarting & mask_of(1 << lane) ? opening.holder[0] : holder;
      }
      row.least = scaled(blend(restarting, opening.least, row.least), scale);
      row.second = scaled(blend(restarting, opening.second, row.second), scale);
      row.least ^= context.syndromes.signs(check);
      state.rows[check] = row;
    }
  }

  INLINE void fetch_segments(int tile, Packed (&packed)[SEGMENT_ROUNDS]) const {
#pragma unroll
    for (int r = 0; r < SEGMENT_ROUNDS; r++)
      packed[r] = {tables.segment_checks[segment_of(tile, r)], state.signs[segment_of(tile, r)]};
  }

  INLINE void expand(int tile, int round, Packed packed) const {
    const Row row = state.rows[packed.check];
    const Word signs = packed.signs | restarting;  // every prior is negative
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

  INLINE void compress(int tile, int round) const {
    Word messages[SEGMENT], signs = 0, holders = 0;
#pragma unroll
    for (int q = 0; q < 4; q++) {
      const uint4 four = quad(round, q);
      messages[4 * q] = four.x, messages[4 * q + 1] = four.y;
      messages[4 * q + 2] = four.z, messages[4 * q + 3] = four.w;
    }
    Minima minima{CAP, CAP};
#pragma unroll
    for (int place = 0; place < SEGMENT; place++) {
      minima.absorb(messages[place]);
      signs |= messages[place] >> place & SIGNS >> place;
    }
#pragma unroll
    for (int place = 0; place < SEGMENT; place++)
      holders |= equal(magnitude(messages[place]), magnitude(minima.least)) & SIGNS >> place;
    const u32 segment = segment_of(tile, round);
    state.minima[segment] = minima;
    state.signs[segment] = signs;
    state.holders[segment] = holders;
  }

  INLINE uint2 describe(u32 group, u32 end) const {
    return group < end ? tables.groups[group] : make_uint2(0, NONE);
  }

  INLINE Group fetch_group(u32 index, uint2 description) const {
    Group group{description};
    const u32 degree = description.y, position = index * WARP + threadIdx.x % WARP;
    if (degree == NONE) return group;
    const u32* slots = tables.slots + u64(description.x) * WARP + threadIdx.x % WARP;
#pragma unroll
    for (int w = 0; w < GROUP_WORDS; w++)
      if (2 * w < degree || degree == 0) group.slots[w] = __ldg(slots + w * WARP);
    group.prior = __ldg(context.variables.priors + position);
    group.posterior = state.posteriors[position];
    if (MEMORY && later) group.gamma = state.gammas[position];
    return group;
  }

  INLINE void update_groups(Group group, u32 index, u32 end) const {
    uint2 upcoming = describe(index + WARPS, end);
#pragma unroll 1
    for (; index < end; index += WARPS) {
      const Group next = fetch_group(index + WARPS, upcoming);
      upcoming = describe(index + 2 * WARPS, end);
      update_group(group, index * WARP + threadIdx.x % WARP);
      group = next;
    }
  }

  // A thread with no variable works on a spare slot after the tile, and has no checks to flip.
  INLINE void update_group(const Group& group, u32 position) const {
    const u32 degree = group.description.y;
    if (degree == 0) {
      for (const u32 pair : group.slots) shared_word<0>(pair) = shared_word<1>(pair) = ABSENT;
      return;
    }
    const Word prior = from_scalar(group.prior), previous = blend(fresh, prior, group.posterior);
    Word sum = bias(prior, previous, blend(later, group.gamma, from_float(context.schedule.gamma0)));
    unrolled<0, LIGHT_DEGREES>([&]<int CASE>() {
      if (constexpr int DEGREE = LIGHT_DEGREE[CASE]; degree == DEGREE)
        sum = update_light<DEGREE>(group, sum);
    });
    if (HAS_HEAVY && degree > 2 * GROUP_WORDS) sum = update_heavy(group, sum);
    state.posteriors[position] = sum;
    for_each_bit((sum ^ previous) & SIGNS, [&](int bit) {
      context.syndromes.flip(context.variables, position, lane_of_bit(bit));
    });
  }

  template <int DEGREE>
  INLINE static Word update_light(const Group& group, Word sum) {
    Word replies[DEGREE];
    unrolled<0, DEGREE>([&]<int J>() { replies[J] = shared_word<J % 2>(group.slots[J / 2]); });
    for (const Word reply : replies) sum = add(sum, reply);
    unrolled<0, DEGREE>([&]<int J>() { shared_word<J % 2>(group.slots[J / 2]) = sub(sum, replies[J]); });
    return sum;
  }

  // For a degree too high for its slots and replies to wait in registers.
  INLINE Word update_heavy(const Group& group, Word sum) const {
    const u32* slots = tables.slots + u64(group.description.x) * WARP + threadIdx.x % WARP;
    const auto slot = [&](u32 j) -> Word& { return shared_word<0>(slots[j / 2 * WARP] >> j % 2 * 16); };
    for (u32 j = 0; j < group.description.y; j++) sum = add(sum, slot(j));
    for (u32 j = 0; j < group.description.y; j++) slot(j) = sub(sum, slot(j));
    return sum;
  }
};

DECODE_KERNEL(Tiled)
