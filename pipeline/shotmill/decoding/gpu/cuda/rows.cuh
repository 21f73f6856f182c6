// What the kernels with a warp for each row have in common.
#include "common.cuh"

// An array of two dimensions, and one of one.
template <class T>
struct Rows {
  T* data;
  i64 height, width, stride;

  INLINE T* operator[](i64 row) const { return data + row * stride; }
  INLINE T* shared_or(i64 row) const { return (*this)[row % height]; }
};

template <class T>
struct Column {
  T* data;
  i64 stride;

  INLINE T& operator[](i64 row) const { return data[row * stride]; }
};

INLINE i64 warp_row() { return (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP; }
INLINE int lane() { return threadIdx.x % WARP; }

INLINE void copy_row(u32* target, const u32* source, u32 words) {
  for (u32 word = lane(); word < words; word += WARP) target[word] = source[word];
  __syncwarp();
}

// The first set bit from `start` on, or NONE. A whole warp must ask.
INLINE u32 next_bit(const u32* row, u32 words, u32 start) {
  for (u32 base = start / 32; base < words; base += WARP) {
    const u32 word = base + lane();
    const u32 left = word < words ? row[word] & (word == start / 32 ? ALL << start % 32 : ALL) : 0;
    if (const u32 having = __ballot_sync(ALL, left))
      return __shfl_sync(ALL, 32 * word + __ffs(left) - 1, __ffs(having) - 1);
  }
  return NONE;
}
