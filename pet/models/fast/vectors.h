/* What all kernels share: vectors of LANES fp32 values, and dropout. In no kernel do threads change a result. */

#include <math.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

typedef int64_t i64;
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))

static const vec ZERO;

INLINE vec choose(ivec where, vec yes, vec no) { return (vec)((where & (ivec)yes) | (~where & (ivec)no)); }
INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }

INLINE ivec counting_from(i64 first) {
    ivec numbers;
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers + (int32_t)first;
}

INLINE float total(vec x) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

/* Compute e^x for x <= 0 as 2^n e^r, with |r| <= ln(2) / 2. Below -50 it is 0, since subnormals are slow. */
INLINE vec exponential(vec x) {
    const float rounding = 0x1.8p23f;
    vec rounded = x * 1.44269504f + rounding, n = rounded - rounding;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f, series = ZERO + 1.f / 5040;
    static const float taylor[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    for (int term = 0; term < 7; term++) series = series * r + taylor[term];
    return choose(x < -50.f, ZERO, series * (vec)(((uvec)rounded + 127) << 23));
}

/* ---- Dropout. A value's fate is a hash of the seed, its line and its place, so no mask is stored. ---- */

typedef struct { uint64_t seed; uint32_t threshold; float scale; } Dropout;

INLINE Dropout dropout_of(double p, uint64_t seed) { return (Dropout){seed, p * 0x1p32, 1 / (1 - p)}; }

/* These are the constants of Wellons's lowbias32. */
INLINE uvec mix(uvec x) {
    x = (x ^ x >> 16) * 0x7feb352dU;
    x = (x ^ x >> 15) * 0x846ca68bU;
    return x ^ x >> 16;
}

INLINE uvec stream(Dropout d, ivec line) {
    return mix((uvec)line + (uint32_t)d.seed) ^ (uint32_t)(d.seed >> 32);
}

INLINE ivec is_kept(Dropout d, uvec stream, ivec place) {
    return mix(stream + (uvec)place * 0x9e3779b9U) >= d.threshold;
}

INLINE vec dropped(Dropout d, uvec stream, i64 first, vec x) {
    return d.threshold ? choose(is_kept(d, stream, counting_from(first)), x * d.scale, ZERO) : x;
}
