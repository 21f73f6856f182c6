// The kernels around the decoder: drawing shots, picking out their detectors, and counting.
// Each gives the same bits as its namesake in cpu/shots.py.
#include "common.cuh"

// As shotmill.sampling.shots.FaultTables, which explains the method.
struct FaultTables {
  const u64* hit_thresholds;
  const u64* fault_thresholds;
  const u32* guide;
  const u32* target_starts;
  const u32* targets;
  const u32* blank;
  u64 key;
  u32 fewest_hits, guide_shift, hit_counts, row_words;
};

// Philox-4×32-10 (Salmon et al., SC11), with its 128-bit counter and result as two halves.
INLINE ulonglong2 philox(u64 key, u64 low, u64 high) {
  u32 a = low, b = low >> 32, c = high, d = high >> 32, key0 = key, key1 = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++, key0 += 0x9e3779b9, key1 += 0xbb67ae85) {
    const u64 left = a * u64(0xd2511f53), right = c * u64(0xcd9e8d57);
    a = right >> 32 ^ b ^ key0, b = right, c = left >> 32 ^ d ^ key1, d = left;
  }
  return {a | u64(b) << 32, c | u64(d) << 32};
}

// The first entry from `low` on that is at least `value`, or else `high`.
template <class T>
INLINE u32 pick(const T* sorted, T value, u32 low, u32 high) {
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// SAMPLER_TEAM neighbouring threads share a shot.
extern "C" __global__ void sample(const FaultTables tables, u64 start, u32 shots, u32* rows) {
  const u64 index = (u64(blockIdx.x) * blockDim.x + threadIdx.x) / SAMPLER_TEAM;
  const u32 member = threadIdx.x % SAMPLER_TEAM;
  u32* row = rows + index * tables.row_words;
  if (index < shots)
    for (u32 word = member; word < tables.row_words; word += SAMPLER_TEAM)
      row[word] = tables.blank[word];
  __syncwarp();
  if (index >= shots) return;

  const u64 shot = start + index;
  const u32 hits = tables.fewest_hits + pick(tables.hit_thresholds, philox(tables.key, shot, 0).x,
                                             0, tables.hit_counts - 1);
  for (u32 hit = 1 + member; hit <= hits; hit += SAMPLER_TEAM) {
    const ulonglong2 draws = philox(tables.key, shot, hit / 2);
    const u64 draw = hit % 2 ? draws.y : draws.x;
    const u32* guide = tables.guide + (draw >> tables.guide_shift);
    const u32 fault = pick(tables.fault_thresholds, draw, guide[0], guide[1]);
    for (u32 i = tables.target_starts[fault]; i < tables.target_starts[fault + 1]; i++)
      toggle_bit(row, tables.targets[i]);
  }
}

// A thread makes one word of a syndrome. Its bit b is detector `detectors[b × words + word]`,
// which may be NONE. `chosen` lists the shots to take, or is null for all.
extern "C" __global__ void select_checks(const u32* events, u32 event_stride, const i64* chosen,
                                         u32 shots, const u32* detectors, u32 words,
                                         u32* syndromes) {
  const u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x, row = index / words;
  if (row >= shots) return;
  const u32 word = index % words;
  const u32* shot = events + (chosen ? chosen[row] : row) * event_stride;
  u32 bits = 0;
#pragma unroll
  for (int bit = 0; bit < 32; bit++)
    if (const u32 detector = detectors[bit * words + word]; detector != NONE)
      bits ^= bit_of(shot, detector) << bit;
  syndromes[index] = bits;
}

// The CUDA blocks with the same x share one block of shots, and one row of `counts`.
extern "C" __global__ void tally(const Answers answers, const u32* truth,
                                 u32 truth_stride, u32 words, const i64* edges, const int* bins,
                                 u64* counts, u32 width, bool* failed) {
  __shared__ u32 seen[OBSERVABLE_ERRORS];
  for (int column = threadIdx.x; column < OBSERVABLE_ERRORS; column += blockDim.x) seen[column] = 0;
  __syncthreads();

  u64* row = counts + u64(blockIdx.x) * width;
  u64 iterations = 0;
  for (i64 shot = edges[blockIdx.x] + blockIdx.y * blockDim.x + threadIdx.x;
       shot < edges[blockIdx.x + 1]; shot += gridDim.y * blockDim.x) {
    if (answers.confidence[shot] < 0) continue;  // Its decoder has discarded it.
    bool error = false;
    for (u32 word = 0; word < words; word++) {
      const u32 wrong = answers.observables[shot * words + word] ^ truth[shot * truth_stride + word];
      error |= wrong != 0;
      for_each_bit(wrong, [&](int bit) { atomicAdd(row + OBSERVABLE_ERRORS + 32 * word + bit, 1); });
    }
    failed[shot] = error;
    iterations += answers.iterations[shot];
    if (error) atomicAdd(seen + ERRORS, 1);
    if (!answers.converged[shot]) atomicAdd(seen + UNCONVERGED, 1);
    atomicAdd(seen + LAST_STAGE + answers.stage[shot], 1);
    const u32 bin = pick(bins, answers.iterations[shot] + 1, 0, OBSERVABLE_ERRORS - HISTOGRAM) - 1;
    atomicAdd(seen + HISTOGRAM + bin, 1);
  }

  for (int step = WARP / 2; step; step /= 2) iterations += __shfl_xor_sync(ALL, iterations, step);
  if (threadIdx.x % WARP == 0 && iterations) atomicAdd(row + ITERATIONS, iterations);
  __syncthreads();
  for (int column = threadIdx.x; column < OBSERVABLE_ERRORS; column += blockDim.x)
    if (seen[column]) atomicAdd(row + column, seen[column]);
}
