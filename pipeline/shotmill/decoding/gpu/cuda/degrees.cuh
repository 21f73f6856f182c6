// From a variable's degree to code that was compiled for it, with its loops unrolled.
#include "common.cuh"

constexpr int HEAVY = 0;  // stands for any degree above the light ones

// Calls `body.operator()<DEGREE>()`, by a binary search of LIGHT_DEGREE, which rises.
template <int BEGIN = 0, int END = LIGHT_DEGREES + HAS_HEAVY, class Body>
INLINE void with_degree(u32 degree, Body body) {
  if constexpr (END - BEGIN == 1) {
    body.template operator()<(BEGIN < LIGHT_DEGREES ? LIGHT_DEGREE[BEGIN] : HEAVY)>();
  } else if constexpr (END - BEGIN > 1) {
    constexpr int MIDDLE = (BEGIN + END) / 2, SPLIT = LIGHT_DEGREE[MIDDLE - 1];
    if (degree <= SPLIT) with_degree<BEGIN, MIDDLE>(degree, body);
    else with_degree<MIDDLE, END>(degree, body);
  }
}
