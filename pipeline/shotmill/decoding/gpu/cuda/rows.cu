// The kernels that treat each row alone, with a warp for each row. Each gives the same bits as its
// namesake in cpu/rows.py, which explains it. No size is compiled in, so one binary serves every
// model.
#include "lookup.cuh"
#include "ptx.cuh"
#include "rows.cuh"
#include "settling.cuh"

struct PackedColumns {
  const u32 *starts, *words, *masks;
};

struct Groups {
  const u32 *starts, *members;
};

struct Causes {
  const u32 *starts, *heralds;  // NONE for a cause that needs no herald
  const double* chances;
};

struct Links {
  Rows<const float> unlinked, raised;
  const u32 *starts, *targets;
};

struct Moves {
  Rows<const int> weights;
  const u32* starts;
  Rows<const u32> partners;
  const u32 *edge_starts, *edge_detectors;
  const u64* flips;
};

INLINE int toggle_cost(const u32* row, const int* weights, u32 fault) {
  return bit_of(row, fault) ? -weights[fault] : weights[fault];
}

// Atomics bypass the cache that later plain loads use, so one thread toggles with plain stores.
INLINE void toggle_alone(u32* row, u32 bit) { row[bit / 32] ^= 1u << bit % 32; }

extern "C" __global__ void add_columns(i64 count, const PackedColumns columns,
                                       const Rows<const u32> rows, const Column<const i64> chosen,
                                       i64 by_index, const Rows<u32> sums) {
  const i64 row = warp_row();
  if (row >= count) return;
  const u32* given = rows[chosen[row]];
  u32 low = 0, high = 0;  // The first two words are often all that there are.
  for (u32 word = lane(); word < rows.width; word += WARP) {
    const u32 value = given[word];
    for_each_bit(by_index ? 1 : value, [&](int bit) {
      const u32 column = by_index ? value : 32 * word + bit;
      for (u32 entry = columns.starts[column]; entry < columns.starts[column + 1]; entry++) {
        const u32 target = columns.words[entry], mask = columns.masks[entry];
        if (target > 1) atomicXor(sums[row] + target, mask);
        else (target ? high : low) ^= mask;
      }
    });
  }
  for (int step = WARP / 2; step; step /= 2) {
    low ^= __shfl_xor_sync(ALL, low, step);
    high ^= __shfl_xor_sync(ALL, high, step);
  }
  if (lane() == 0 && low) sums[row][0] = low;
  if (lane() == 0 && high) sums[row][1] = high;
}

// The intrinsics are never fused, so each step rounds as it does on the CPU.
INLINE double exactly_one(double first, double second) {
  return __dadd_rn(first, __dmul_rn(second, __dsub_rn(1, __dmul_rn(2, first))));
}

extern "C" __global__ void merge_priors(i64 count, const Groups groups,
                                        const Rows<const double> priors, const Rows<double> merged) {
  const i64 row = warp_row();
  if (row >= count) return;
  for (u32 group = lane(); group < merged.width; group += WARP) {
    double total = 0;
    for (u32 entry = groups.starts[group]; entry < groups.starts[group + 1]; entry++)
      total = exactly_one(total, priors[row][groups.members[entry]]);
    merged[row][group] = total;
  }
}

extern "C" __global__ void herald_priors(i64 count, const Causes causes,
                                         const Rows<const u32> events, const Rows<double> priors) {
  const i64 row = warp_row();
  if (row >= count) return;
  for (u32 fault = lane(); fault < priors.width; fault += WARP) {
    double total = 0;
    for (u32 cause = causes.starts[fault]; cause < causes.starts[fault + 1]; cause++)
      if (const u32 herald = causes.heralds[cause]; herald == NONE || bit_of(events[row], herald))
        total = exactly_one(total, causes.chances[cause]);
    priors[row][fault] = total;
  }
}

// Priors are float16 or float32, and `width` counts them either way.
template <class Scalar>
INLINE void set_priors(i64 row, const Links& links, const Rows<const u32>& source,
                       const Rows<const u32>& own, float repulsion, i64 shots, u32 step, float jitter,
                       Scalar* priors) {
  const u32 seed = mix(mix(row / shots + 1) ^ step);
  const auto round = [](u32 value) {
    return Scalar(sizeof(Scalar) == 2 ? ptx::to_f16x2(__uint_as_float(value)) : value);
  };
  const auto disturbed = [&](float prior, u32 variable) {
    const float uniform = (int(mix(seed ^ variable) >> 8) - (1 << 23)) * 0x1p-23f;
    const u32 change = ptx::mul_f32(__float_as_uint(uniform), __float_as_uint(jitter));
    return round(ptx::mul_f32(__float_as_uint(prior), ptx::add_f32(__float_as_uint(1), change)));
  };
  const float *unlinked = links.unlinked.shared_or(row), *raised = links.raised.shared_or(row);
  for (u32 v = lane(); v < links.unlinked.width; v += WARP) priors[v] = disturbed(unlinked[v], v);
  __syncwarp();
  for (u32 found = NONE; (found = next_bit(source[row], source.width, found + 1)) != NONE;) {
    for (u32 link = links.starts[found] + lane(); link < links.starts[found + 1]; link += WARP) {
      const u32 target = links.targets[link];
      const Scalar value = disturbed(raised[link], target);
      if (value < priors[target]) priors[target] = value;  // Negative floats order backwards.
    }
    __syncwarp();
  }
  for (u32 word = lane(); word < own.width; word += WARP)
    for_each_bit(own[row][word], [&](int bit) {
      Scalar& prior = priors[32 * word + bit];
      const u32 wide = sizeof(Scalar) == 2 ? __float_as_uint(ptx::from_f16(prior)) : prior;
      prior = round(ptx::sub_f32(wide, __float_as_uint(repulsion)));
    });
}

#define SET_PRIORS(name, Scalar)                                                              \
  extern "C" __global__ void name(i64 count, const Links links, const Rows<const u32> source, \
                                  const Rows<const u32> own, float repulsion, i64 shots, i64 step, \
                                  float jitter, const Rows<Scalar> priors) {                  \
    if (const i64 row = warp_row(); row < count)                                              \
      set_priors(row, links, source, own, repulsion, shots, step, jitter, priors[row]);           \
  }
SET_PRIORS(set_priors_float16, u16)
SET_PRIORS(set_priors_float32, u32)

extern "C" __global__ void improve(i64 count, const Moves moves, const Rows<u32> solutions,
                                   const Column<i64> totals) {
  const i64 row = warp_row();
  if (row >= count || totals[row] == NO_SOLUTION) return;
  u32* solution = solutions[row];
  const int* weights = moves.weights.shared_or(row);
  i64 wanted = 1ll << 40, total = 0;
  for (bool changed = true; changed;) {
    i64 passed_over = total = changed = 0;
    for (u32 fault = NONE; (fault = next_bit(solution, solutions.width, fault + 1)) != NONE;) {
      i64 best = 0;  // the gain, and below it the complement of the move, so that the first wins
      for (u32 move = moves.starts[fault] + lane(); move < moves.starts[fault + 1]; move += WARP) {
        const int gain = weights[fault] - toggle_cost(solution, weights, moves.partners[move][0]) -
                         toggle_cost(solution, weights, moves.partners[move][1]);
        if (gain > 0) best = max(best, i64(gain) << 32 | ~move);
      }
      if (__any_sync(ALL, best != 0))
        for (int step = WARP / 2; step; step /= 2) best = max(best, __shfl_xor_sync(ALL, best, step));
      const i64 most = best >> 32;
      if (most > wanted) {
        __syncwarp();
        if (lane() == 0) {
          toggle_alone(solution, fault);
          for (int side = 0; side < 2; side++) toggle_alone(solution, moves.partners[~u32(best)][side]);
        }
        __syncwarp();
      } else {
        passed_over = max(passed_over, most);
      }
      total += weights[fault];
      changed |= most > 0;
    }
    wanted = max(0ll, passed_over - SWEEP_STEP);
  }
  __syncwarp();
  if (lane() == 0) totals[row] = total;
}

struct Scratch {
  int *owners, *faults, *pieces;
  i64 *costs, *flips;
  int room;
};

struct Absorbed {
  i64 change;
  int count, logical;
};

// The warp lists the faults that differ. They are few, and its first thread does the rest.
__device__ __noinline__ Absorbed absorb(const Moves& moves, const int* weights, u32* own,
                                        const u32* offered, u32 words, const Scratch& scratch) {
  const auto [owners, faults, pieces, costs, flips, room] = scratch;
  int count = 0;
  for (u32 base = 0; base < words; base += WARP) {
    const u32 differing = base + lane() < words ? own[base + lane()] ^ offered[base + lane()] : 0;
    for (u32 having = __ballot_sync(ALL, differing); having; having &= having - 1) {
      const u32 holder = __ffs(having) - 1;
      for (u32 left = __shfl_sync(ALL, differing, holder); left; left &= left - 1) {
        if (count == room) return {0, 0, -1};
        if (lane() == 0) faults[count] = 32 * (base + holder) + __ffs(left) - 1;
        count++;
      }
    }
  }

  i64 change = 0;
  int logical = -1;
  __syncwarp();
  if (lane() == 0) {
    for (int place = 0; place < count; place++) {
      int root = pieces[place] = place;
      for (u32 edge = moves.edge_starts[faults[place]], end = moves.edge_starts[faults[place] + 1];
           edge < end; edge++) {
        int& owner = owners[moves.edge_detectors[edge]];
        int other = owner - 1;
        owner = place + 1;
        if (other < 0) continue;
        while (pieces[other] != other) other = pieces[other];
        const int later = max(root, other);
        pieces[later] = root = min(root, other);
      }
    }
    for (int place = 0; place < count; place++) {
      const int fault = faults[place], piece = pieces[place] = pieces[pieces[place]];
      costs[place] = flips[place] = 0;
      costs[piece] += toggle_cost(own, weights, fault);
      const i64 flip = moves.flips[fault];
      flips[piece] = flip == CUT_SHORT || flips[piece] == CUT_SHORT ? CUT_SHORT : flips[piece] ^ flip;
      for (u32 edge = moves.edge_starts[fault], end = moves.edge_starts[fault + 1]; edge < end; edge++)
        owners[moves.edge_detectors[edge]] = 0;
    }
    for (int place = 0; place < count; place++) {
      const int piece = pieces[place];
      const bool is_logical = flips[piece] && flips[piece] != CUT_SHORT;
      if (!is_logical && costs[piece] < 0) {
        toggle_alone(own, faults[place]);
        if (piece == place) change += costs[piece];
      } else if (is_logical && piece == place && (logical < 0 || costs[piece] < costs[logical])) {
        logical = place;
      }
    }
  }
  __syncwarp();
  return {__shfl_sync(ALL, change, 0), count, __shfl_sync(ALL, logical, 0)};
}

extern "C" __global__ void offer(i64 count, const Moves moves, const Rows<const u32> offered,
                                 const Column<const i64> offered_totals, const Rows<u32> best,
                                 const Rows<u32> rivals, const Rows<i64> totals,
                                 const Rows<int> owners, const Rows<int> faults,
                                 const Rows<int> pieces, const Rows<i64> costs,
                                 const Rows<i64> flips) {
  const i64 row = warp_row();
  if (row >= count || offered_totals[row] == NO_SOLUTION) return;
  const Scratch scratch{owners[row], faults[row], pieces[row], costs[row], flips[row], int(faults.width)};
  const int* weights = moves.weights.shared_or(row);
  const u32 words = best.width;
  u32 *own = best[row], *rival = rivals[row];
  i64 own_total = totals[row][0], rival_total = totals[row][1];

  for (bool again = own_total != NO_SOLUTION; again;) {
    if (rival_total != NO_SOLUTION)
      rival_total += absorb(moves, weights, rival, offered[row], words, scratch).change;
    const Absorbed found = absorb(moves, weights, own, offered[row], words, scratch);
    own_total += found.change;
    if (found.logical >= 0) {
      const i64 changed = own_total + scratch.costs[found.logical];
      if (rival_total == NO_SOLUTION || changed < rival_total) {
        rival_total = changed;
        copy_row(rival, own, words);
        for (int place = 0; lane() == 0 && place < found.count; place++)
          if (scratch.pieces[place] == found.logical) toggle_alone(rival, scratch.faults[place]);
      }
    }
    __syncwarp();
    if ((again = rival_total != NO_SOLUTION && rival_total < own_total)) {
      const i64 heavier = own_total;
      own_total = rival_total, rival_total = heavier;
      for (u32 word = lane(); word < words; word += WARP) {
        const u32 bits = own[word];
        own[word] = rival[word], rival[word] = bits;
      }
      __syncwarp();
    }
  }
  if (own_total == NO_SOLUTION || offered_totals[row] < own_total) {
    own_total = offered_totals[row], rival_total = NO_SOLUTION;
    copy_row(own, offered[row], words);
  }
  if (lane() == 0) totals[row][0] = own_total, totals[row][1] = rival_total;
}
