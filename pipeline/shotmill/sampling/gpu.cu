// Drawing and counting shots. Each kernel gives the same bits as its namesake in cpu.py.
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
INLINE u32 pick(const u64* sorted, u64 value, u32 low, u32 high) {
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

constexpr u32 SHARED_BINS = 1024;  // Any later bins are added to in global memory.

// The CUDA blocks with the same x share one block of shots, and one row of `counts`.
// `amounts`, `bins` and `bin_bits` are null where they are not given.
extern "C" __global__ void histogram(const i64* edges, const bool* kept, const u32* amounts,
                                     const u32* bins, const u32* bin_bits, u64* counts, u32 words,
                                     u32 columns, u32 first, u32 width) {
  const i64 start = edges[blockIdx.x] + blockIdx.y * blockDim.x, stop = edges[blockIdx.x + 1];
  if (start >= stop) return;
  __shared__ u32 sums[SHARED_BINS];
  const u32 near = min(width, SHARED_BINS);
  for (u32 bin = threadIdx.x; bin < near; bin += blockDim.x) sums[bin] = 0;
  __syncthreads();

  u64* row = counts + u64(blockIdx.x) * columns + first;
  for (i64 shot = start + threadIdx.x; shot < stop; shot += gridDim.y * blockDim.x) {
    const u32 amount = amounts ? amounts[shot] : 1;
    if (!amount || !kept[shot]) continue;
    const auto add = [&](u32 bin) {
      if (bin >= width) return;
      if (bin >= near) atomicAdd(row + bin, u64(amount));
      else if (atomicAdd(sums + bin, amount) > ~amount) atomicAdd(row + bin, 1ull << 32);  // carry
    };
    if (!bin_bits) add(bins ? bins[shot] : 0);
    for (u32 word = 0; word < words; word++)
      for_each_bit(bin_bits[shot * words + word], [&](int bit) { add(32 * word + bit); });
  }

  __syncthreads();
  for (u32 bin = threadIdx.x; bin < near; bin += blockDim.x)
    if (sums[bin]) atomicAdd(row + bin, u64(sums[bin]));
}
