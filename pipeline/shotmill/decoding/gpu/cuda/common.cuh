// Shorthand for all kernels. Names in capitals that no file defines are constants that the
// launcher puts in front of the source.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL = ~0u;
constexpr u32 NONE = ~0u;
constexpr i64 NO_SOLUTION = -1;  // as a weight

extern __shared__ uint4 shared_memory[];

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Calls `body.operator()<i>()` for i from BEGIN up to END, so that i is a constant in the body.
template <int BEGIN, int END, class Body>
INLINE void unrolled(Body body) {
  if constexpr (END - BEGIN == 1) {
    body.template operator()<BEGIN>();
  } else if constexpr (END - BEGIN > 1) {
    constexpr int MIDDLE = BEGIN + (END - BEGIN) / 2;
    unrolled<BEGIN, MIDDLE>(body);
    unrolled<MIDDLE, END>(body);
  }
}

template <class Body>
INLINE void for_each_bit(u32 bits, Body body) {
  for (; bits; bits &= bits - 1) body(__ffs(bits) - 1);
}

// One loop for all the words, so that a warp goes round as seldom as it can. Clears them.
template <int WORDS, class Body>
INLINE void for_each_bit(u32 (&words)[WORDS], Body body) {
  const auto any_left = [&] {
    u32 left = 0;
    for (const u32 word : words) left |= word;
    return left;
  };
  while (any_left()) {
    int bit = 0;
#pragma unroll
    for (int w = WORDS - 1; w >= 0; w--) bit = words[w] ? 32 * w + __ffs(words[w]) - 1 : bit;
#pragma unroll
    for (int w = 0; w < WORDS; w++) words[w] &= words[w] - (bit / 32 == w);
    body(bit);
  }
}

INLINE u32 bit_of(const u32* words, u32 index) { return words[index / 32] >> index % 32 & 1; }

INLINE void toggle_bit(u32* words, u32 index) { atomicXor(words + index / 32, 1u << index % 32); }

INLINE void add_weight(i64* total, i64 weight) { atomicAdd(reinterpret_cast<u64*>(total), weight); }

// A hash, the same as the CPU's.
INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

// A row a shot. `corrections` and `posteriors` are null when they are not wanted.
struct Answers {
  u32* observables;  // zeroed
  bool* converged;
  int* iterations;
  u32* corrections;  // zeroed
  float* posteriors;
  i64* weight;  // zeroed
  float* confidence;
  u8* stage;
  int* window_iterations;
};
