// A Word is 32 bits of log-odds: one shot's float32, or two shots' float16. Each shot is a lane.
// A set of lanes is an integer with a bit a lane; a mask is a Word with those lanes' bits set.
#include "ptx.cuh"

using Word = u32;

template <bool> struct Storage { using Type = u32; };
template <> struct Storage<true> { using Type = u16; };
using Scalar = Storage<HALF>::Type;  // one lane's share of a Word

constexpr int LANES = HALF ? 2 : 1;
constexpr u32 EVERY_LANE = (1 << LANES) - 1;
constexpr Word SIGNS = HALF ? 0x80008000 : 0x80000000;
constexpr Word ZERO = SIGNS;          // −0, which leaves any sum as it was
constexpr Word ABSENT = CAP | SIGNS;  // a message that changes no check: what padding holds

INLINE Word add(Word a, Word b) { return HALF ? ptx::add_f16x2(a, b) : ptx::add_f32(a, b); }
INLINE Word sub(Word a, Word b) { return HALF ? ptx::sub_f16x2(a, b) : ptx::sub_f32(a, b); }
INLINE Word mul(Word a, Word b) { return HALF ? ptx::mul_f16x2(a, b) : ptx::mul_f32(a, b); }
INLINE Word mul_add(Word a, Word b, Word c) {
  return HALF ? ptx::fma_f16x2(a, b, c) : ptx::fma_f32(a, b, c);
}

INLINE Word from_float(float x) { return HALF ? ptx::to_f16x2(x) : __float_as_uint(x); }
INLINE Word from_scalar(Scalar x) { return HALF ? __byte_perm(x, 0, 0x1010) : x; }
INLINE float to_float(Word x, int lane) {
  return HALF ? ptx::from_f16(x >> 16 * lane) : __uint_as_float(x);
}

INLINE Word mask_of(u32 lanes) {
  return HALF ? (lanes & 1) * 0xffff | (lanes >> 1) * 0xffff0000 : lanes * ALL;
}
INLINE Word blend(Word mask, Word chosen, Word other) { return chosen & mask | other & ~mask; }
INLINE int lane_of_bit(int bit) { return HALF ? bit / 16 % 2 : 0; }
INLINE bool is_present(Word x, int lane) { return ~x & SIGNS & mask_of(1 << lane); }

INLINE Word magnitude(Word x) {
  return HALF ? ptx::abs_f16x2(x) : x & ~SIGNS;
}

// The next two are for magnitudes, which order as integers do.
INLINE Word smaller(Word a, Word b) {
  if constexpr (!HALF) return min(a, b);
  else if constexpr (ARCH >= 80) return ptx::min_f16x2(a, b);
  else return __vminu2(a, b);
}

INLINE Word larger(Word a, Word b) {
  if constexpr (!HALF) return max(a, b);
  else if constexpr (ARCH >= 80) return ptx::max_f16x2(a, b);
  else return __vmaxu2(a, b);
}

// A mask of the lanes in which two Words are equal.
INLINE Word equal(Word a, Word b) { return HALF ? ptx::equal_f16x2(a, b) : ptx::equal_f32(a, b); }

// All of min-sum: the smaller magnitude, with the product of the signs.
INLINE Word min_sum(Word a, Word b) {
  if constexpr (ARCH < 86) return smaller(magnitude(a), magnitude(b)) | (a ^ b) & SIGNS;
  else if constexpr (HALF) return ptx::min_xorsign_f16x2(a, b);
  else return ptx::min_xorsign_f32(a, b);
}

// The word of shared memory that one half of `pair` indexes.
template <int WHICH>
struct Slot {
  u32 pair;

  INLINE Word& word() const { return *static_cast<Word*>(address(0)); }
  INLINE Scalar& lane(int lane) const { return *static_cast<Scalar*>(address(lane)); }

  // One instruction unpacks the index, scales it and adds the rest.
  INLINE void* address(int lane) const {
    const u32 first = __cvta_generic_to_shared(shared_memory) + lane * sizeof(Scalar);
    return __cvta_shared_to_generic(__dp2a_lo(pair, WHICH ? 0x0400u : 0x0004u, first));
  }
};

template <int WHICH>
INLINE Word& shared_word(u32 pair) {
  return Slot<WHICH>{pair}.word();
}
