// The instruction sets that Highway's loops are compiled for. Include it before any of Highway's headers.
#pragma once

// Vectors are kept in arrays, which rules out the targets whose vectors have no size. The others would add nothing.
#define HWY_DISABLED_TARGETS \
  (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
