// Picking out the detectors that a stage decodes, as cpu/shots.py does.
#include "common.cuh"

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
