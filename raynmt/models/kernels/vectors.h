/* What the kernels share: vectors of floats, and `number`, which is bfloat16 if BFLOAT16 is 1 and otherwise float. */

#include <stdint.h>

#include <omp.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define ROUND_UP(n) (((n) + LANES - 1) / LANES * LANES)

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

#if BFLOAT16
typedef uint16_t number;
typedef union { float value; uint32_t bits; } word;
static inline float widen(number x) { return (word){.bits = (uint32_t)x << 16}.value; }
static inline number narrow(float x) {
    uint32_t bits = (word){.value = x}.bits;
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; /* To the nearest, ties to even. */
}
#else
typedef float number;
static inline float widen(number x) { return x; }
static inline number narrow(float x) { return x; }
#endif

static inline floats choose(ints mask, floats yes, floats no) { return (floats)((mask & (ints)yes) | (~mask & (ints)no)); }

/* For x <= 0: 2^n times the Taylor series of what is left. It is 0 where that would be subnormal. */
static inline floats exponential(floats x) {
    ints n = __builtin_convertvector(x * 1.44269504f - 0.5f, ints);
    floats r = x - __builtin_convertvector(n, floats) * 0.693147181f;
    floats series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return choose(x < -60, (floats){0}, series * (floats)((n + 127) << 23));
}

static inline float sum_of_lanes(floats x) {
    typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
    quad sum = ((quad *)&x)[0];
#pragma GCC unroll 4
    for (int i = 1; i < LANES / 4; i++) sum += ((quad *)&x)[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

static inline float dot(const float *a, const float *b, const int count) {
    floats sums = {0};
#pragma GCC unroll 16
    for (int j = 0; j < count / LANES; j++) sums += ((floats *)a)[j] * ((floats *)b)[j];
    float sum = sum_of_lanes(sums);
    for (int j = count / LANES * LANES; j < count; j++) sum += a[j] * b[j];
    return sum;
}
