// Pairing up the detectors that fired, with a thread for each shot. It gives the same bits as
// cpu/pairing.py, which explains it.
#include "common.cuh"

struct PairingTables {
  const u16* distances;
  const u32* mask;
  const int *nodes, *flips;
  u32 node_count, words;
};

// One shot's entries in an array of (places, shots), in which a warp's entries are neighbours.
struct Places {
  int* data;
  i64 shots;

  INLINE int& operator[](int place) const { return data[place * shots]; }
};

struct Shot {
  const u16* distances;
  u32 node_count;
  Places node, mate, cost, reach;
  int count;

  INLINE int between(int one, int other) const {
    return distances[node[one] * node_count + node[other]];
  }

  INLINE int nearer_side(int place) const {
    return between(RIGHT, place) < between(LEFT, place) ? RIGHT : LEFT;
  }

  INLINE int to_side(int place) const { return min(between(LEFT, place), between(RIGHT, place)); }

  INLINE void join(int one, int other) const {
    mate[one] = other, mate[other] = one;
    cost[one] = cost[other] = between(one, other);
  }

  INLINE void pair_nearest() const {
    for (int first = SIDES; first < count; first++) {
      int place = first, before = NO_PLACE, shortest = UNREACHED;
      while (mate[first] == NO_PLACE) {
        int nearest = nearer_side(place), least = 2 * between(nearest, place);
        for (int other = first; other < count; other++) {
          if (mate[other] != NO_PLACE || other == place) continue;
          const int distance = between(place, other);
          if (distance < least) nearest = other, least = distance;
        }
        if (least < shortest && nearest >= SIDES) {
          before = place, place = nearest, shortest = least;
        } else {
          join(least < shortest ? nearest : before, place);
          place = first, before = NO_PLACE, shortest = UNREACHED;
        }
      }
    }
  }

  INLINE void swap_mates() const {
    for (bool changed = true; changed;) {
      changed = false;
      for (int one = SIDES; one < count; one++)
        for (int other = one + 1; other < count; other++) {
          const int gain = cost[one] + cost[other] - between(one, other);
          if (gain <= 0 || mate[one] == other) continue;
          const int low = min(mate[one], mate[other]), high = max(mate[one], mate[other]);
          const int apart = to_side(low) + to_side(high);
          const int together = low >= SIDES ? between(low, high) : apart;
          if (gain <= min(apart, together)) continue;
          join(one, other);
          if (together < apart) {
            join(low, high);
          } else {
            join(nearer_side(low), low);
            join(nearer_side(high), high);
          }
          changed = true;
        }
    }
  }

  INLINE int gap_below(int gap) const {
    for (int place = SIDES; place < count; place++) reach[place] = UNREACHED;
    for (int source = LEFT, so_far = 0; source != NO_PLACE;) {
      for (int other = SIDES; other < count; other++) {
        const int freed = mate[other];
        if (source == LEFT && freed == LEFT) {
          reach[other] = -cost[other];
        } else if (source != other && source != freed && freed != LEFT) {
          const int change = so_far + between(source, other) - cost[other];
          if (freed == RIGHT) gap = min(gap, change);
          else if (reach[freed] != VISITED) reach[freed] = min(reach[freed], change);
        }
      }
      source = NO_PLACE;
      for (int place = SIDES, least = 2 * gap; place < count; place++) {
        const int order = 2 * reach[place] + cost[place] * (1 + (mate[place] == LEFT));
        if (order < least) source = place, least = order;
      }
      if (source != NO_PLACE) {
        so_far = reach[source], reach[source] = VISITED;
        gap = min(gap, so_far + between(RIGHT, source));
      }
    }
    return max(gap, 0);
  }
};

// `scratch` is (4, room, shots), and `pairs` may be null.
extern "C" __global__ void pair_up(const PairingTables tables, const u32* events, u32 stride,
                                   const i64* chosen, i64 shots, int room, int most_gap,
                                   int* scratch, int* pairs, int* found) {
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= shots) return;
  const auto places = [&](int index) { return Places{scratch + index * room * shots + row, shots}; };
  Shot shot{tables.distances, tables.node_count, places(0), places(1), places(2), places(3), SIDES};
  const Places node = shot.node, mate = shot.mate, cost = shot.cost;

  node[LEFT] = LEFT, node[RIGHT] = RIGHT;
  for (u32 word = 0; word < tables.words; word++)
    for_each_bit(events[chosen[row] * stride + word] & tables.mask[word], [&](int bit) {
      if (shot.count < room)
        node[shot.count] = tables.nodes[32 * word + bit], mate[shot.count] = NO_PLACE;
      shot.count++;
    });
  found[3 * row + 1] = -1;
  if (shot.count > room) return;
  shot.pair_nearest();
  shot.swap_mates();
  int flip = 0, length = 0, longest = 0;
  for (int place = SIDES; place < shot.count; place++) {
    if (mate[place] > place) continue;
    flip ^= tables.flips[node[place]] ^ tables.flips[node[mate[place]]];
    length += cost[place], longest = max(longest, cost[place]);
    if (pairs) pairs[row * room + place] = node[mate[place]] << 16 | node[place];
  }
  if (longest < FAR) {
    found[3 * row] = flip, found[3 * row + 1] = length;
    found[3 * row + 2] = shot.gap_below(most_gap);
  }
}
