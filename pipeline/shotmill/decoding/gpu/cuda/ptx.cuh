// The instructions that C++ cannot name. Floats travel as their bits.
//
// Arithmetic is written as PTX so that no compiler flag can fuse it or flush it to zero: in
// float32 every result must equal the CPU's. It also spares us CUDA's headers.
#include "common.cuh"

namespace ptx {

#define OPERATION(name, instruction)                            \
  INLINE u32 name(u32 a, u32 b) {                               \
    u32 r;                                                      \
    asm(instruction " %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); \
    return r;                                                   \
  }
OPERATION(add_f32, "add.rn.f32")
OPERATION(sub_f32, "sub.rn.f32")
OPERATION(mul_f32, "mul.rn.f32")
OPERATION(min_f32, "min.f32")
OPERATION(max_f32, "max.f32")
OPERATION(equal_f32, "set.eq.u32.f32")
OPERATION(min_xorsign_f32, "min.xorsign.abs.f32")  // sm_86
OPERATION(add_f16x2, "add.rn.f16x2")
OPERATION(sub_f16x2, "sub.rn.f16x2")
OPERATION(mul_f16x2, "mul.rn.f16x2")
OPERATION(equal_f16x2, "set.eq.u32.f16x2")
OPERATION(min_f16x2, "min.f16x2")                      // sm_80
OPERATION(max_f16x2, "max.f16x2")                      // sm_80
OPERATION(min_xorsign_f16x2, "min.xorsign.abs.f16x2")  // sm_86
#undef OPERATION

// These cost nothing, as masks would: each becomes a modifier on the next instruction's operand.
#define MODIFIER(name, instruction)                 \
  INLINE u32 name(u32 a) {                          \
    u32 r;                                          \
    asm(instruction " %0, %1;" : "=r"(r) : "r"(a)); \
    return r;                                       \
  }
MODIFIER(abs_f16x2, "abs.f16x2")
MODIFIER(abs_f32, "abs.f32")
MODIFIER(neg_f32, "neg.f32")
#undef MODIFIER

INLINE u32 fma_f32(u32 a, u32 b, u32 c) {
  u32 r;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(c));
  return r;
}

// This rounds as IEEE division does. It is the usual steps, without the branch for operands
// near the ends of float32's range.
INLINE u32 reciprocal_in_range(u32 b) {
  constexpr u32 ONE = 0x3f800000;
  u32 r;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=r"(r) : "r"(b));
  return fma_f32(r, fma_f32(neg_f32(b), r, ONE), r);
}

INLINE u32 fma_f16x2(u32 a, u32 b, u32 c) {
  u32 r;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(c));
  return r;
}

// A float rounded to float16, in both halves.
INLINE u32 to_f16x2(float x) {
  u32 r;
  asm("{ .reg .b16 h; cvt.rn.f16.f32 h, %1; mov.b32 %0, {h, h}; }" : "=r"(r) : "f"(x));
  return r;
}

INLINE float from_f16(u16 h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}

// Four bytes, each all ones or all zeros as a sign bit is. From the highest: bit 31 of `a` and of
// `b`, and then bit 15 of each.
INLINE u32 signs_as_bytes(u32 a, u32 b) {
  u32 r;
  asm("prmt.b32 %0, %1, %2, 0xbf9d;" : "=r"(r) : "r"(a), "r"(b));
  return r;
}

INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

INLINE void prefetch_near(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
}

// These two keep the compiler from lifting work out of a loop into registers that we lack.
INLINE void forget_value(u32& x) { asm volatile("" : "+r"(x)); }

INLINE u32 load_again(const u32* address) {
  u32 x;
  asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(x) : "l"(address));
  return x;
}

}  // namespace ptx
