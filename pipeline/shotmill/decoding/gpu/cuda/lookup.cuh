// The search among explanations of one or two faults. cpu/lookup.py explains it, and gives the same
// bits.
#include "rows.cuh"

struct FaultIndex {
  const u64* detector_keys;
  const u32 *starts, *faults;
  const u64* keys;
  Rows<const u32> slots;
  const int* weights;
  const u64* flips;
  const i64* untried;

  // The likeliest fault with this key, or NONE.
  INLINE u32 find(u64 key) const {
    for (u64 slot = key;; slot++)
      if (const u32 fault = slots.data[slot & (slots.width - 1)]; fault == NONE || keys[fault] == key)
        return fault;
  }
};

constexpr u64 NOT_FOUND = ~0ull;

INLINE u64 warp_min(u64 value) {
  for (int step = WARP / 2; step; step /= 2) value = min(value, __shfl_xor_sync(ALL, value, step));
  return value;
}

INLINE float gap(i64 weight, i64 rival) {
  return min(max(float(rival - weight) * WEIGHT_UNIT, 0.0f), float(MAX_CONFIDENCE));
}

// Of the lightest explanation whose observables' key is `wanted`: its weight, and below that the
// place of its first fault. A whole warp must ask.
template <class Wanted>
INLINE u64 lightest(const FaultIndex& index, u64 key, u32 detector, Wanted wanted) {
  u64 best = NOT_FOUND;
  for (u32 place = index.starts[detector] + lane(); place < index.starts[detector + 1]; place += WARP) {
    const u32 one = index.faults[place];
    u64 weight = index.weights[one], flips = index.flips[one];
    if (const u64 rest = key ^ index.keys[one]) {
      const u32 other = index.find(rest);
      if (other == NONE) continue;
      weight += index.weights[other], flips ^= index.flips[other];
    }
    if (wanted(flips)) best = min(best, weight << 32 | place);
  }
  return warp_min(best);
}

extern "C" __global__ void look_up(i64 count, const FaultIndex index, const Rows<const u32> events,
                                   const Column<const i64> chosen, i64 max_faults, i64 most_fired,
                                   const Column<i64> weights, const Column<float> confidence,
                                   const Rows<u32> faults) {
  const i64 row = warp_row();
  if (row >= count) return;
  const u32* given = events[chosen[row]];
  u32 fired = 0;
  for (u32 word = lane(); word < events.width; word += WARP) fired += __popc(given[word]);
  for (int step = WARP / 2; step; step /= 2) fired += __shfl_xor_sync(ALL, fired, step);
  if (!fired && lane() == 0) weights[row] = 0, confidence[row] = gap(0, index.untried[0]);
  if (!fired || fired > most_fired) return;

  u64 key = 0;
  for (u32 word = lane(); word < events.width; word += WARP)
    for_each_bit(given[word], [&](int bit) { key ^= index.detector_keys[32 * word + bit]; });
  for (int step = WARP / 2; step; step /= 2) key ^= __shfl_xor_sync(ALL, key, step);
  if (max_faults == 1 && index.find(key) == NONE) return;

  const u32 detector = next_bit(given, events.width, 0);
  const u64 best = lightest(index, key, detector, [](u64) { return true; });
  if (best == NOT_FOUND) return;
  const u32 one = index.faults[u32(best)];
  const u32 other = key == index.keys[one] ? NONE : index.find(key ^ index.keys[one]);
  const u64 own = index.flips[one] ^ (other == NONE ? 0 : index.flips[other]);
  const u64 rival = lightest(index, key, detector, [=](u64 flips) { return flips != own; });
  if (lane() == 0) {
    faults[row][0] = one + 1, faults[row][1] = other + 1;
    weights[row] = best >> 32;
    const i64 untried = index.untried[other == NONE ? 1 : 2];
    confidence[row] = gap(best >> 32, rival == NOT_FOUND ? untried : min(i64(rival >> 32), untried));
  }
}
