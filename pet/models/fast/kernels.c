/* These kernels run between a block's matmuls, each in one pass over its fp32 values: attention, the
 * activations and the norms. The callers see to it that arrays are contiguous and that widths are
 * multiples of LANES. In `add_norm` and `gelu` an output may be an input. Threads change no result. */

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

int lanes(void) { return LANES; }

INLINE vec choose(ivec where, vec yes, vec no) { return (vec)((where & (ivec)yes) | (~where & (ivec)no)); }
INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }

INLINE vec shifted(const float *values, const float *shift, i64 j) {
    return shift ? AT(values + j) + AT(shift + j) : AT(values + j) + ZERO;
}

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

/* ---- out = norm(residual + dropout(update + shift)). `normal` gets it before weight and bias. ---- */

void add_norm(const float *residual, const float *update, const float *shift, const float *weight,
              const float *bias, float *out, float *normal, float *inverse_deviation, i64 tokens, i64 width,
              double eps, double p, i64 seed, i64 threads) {
    Dropout d = dropout_of(p, seed);
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++) {
        i64 at = token * width, count = width / LANES;
        uvec line = stream(d, (ivec){} + (int32_t)token);
        vec x[count], sum = ZERO, squares = ZERO;
        for (i64 i = 0, j = 0; i < count; i++, j += LANES)
            sum += x[i] = AT(residual + at + j) + dropped(d, line, j, shifted(update + at, shift, j));
        float mean = total(sum) / width;
        for (i64 i = 0; i < count; i++) x[i] -= mean, squares += x[i] * x[i];
        float factor = inverse_deviation[token] = 1 / sqrtf(total(squares) / width + (float)eps);
        for (i64 i = 0, j = 0; i < count; i++, j += LANES) {
            x[i] *= factor;
            if (normal) AT(normal + at + j) = x[i];
            AT(out + at + j) = x[i] * AT(weight + j) + AT(bias + j);
        }
    }
}

void add_norm_backward(const float *grad, const float *weight, const float *normal,
                       const float *inverse_deviation, float *d_residual, float *d_update, i64 tokens,
                       i64 width, double p, i64 seed, i64 threads) {
    Dropout d = dropout_of(p, seed);
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++) {
        i64 at = token * width;
        uvec line = stream(d, (ivec){} + (int32_t)token);
        vec sum = ZERO, dot = ZERO;
        for (i64 j = 0; j < width; j += LANES) {
            vec g = AT(grad + at + j) * AT(weight + j);
            sum += g, dot += g * AT(normal + at + j);
        }
        float mean = total(sum) / width, along = total(dot) / width;
        for (i64 j = 0; j < width; j += LANES) {
            vec g = AT(grad + at + j) * AT(weight + j) - mean - along * AT(normal + at + j);
            AT(d_residual + at + j) = g *= inverse_deviation[token];
            AT(d_update + at + j) = dropped(d, line, j, g);
        }
    }
}

/* ---- out = weight * in / its root mean square, or with `grad` the gradient of `in`. ---- */

void rms_norm(const float *in, const float *weight, const float *grad, float *out, i64 tokens, i64 width,
              double eps, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 at = 0; at < tokens * width; at += width) {
        vec squares = ZERO, dot = ZERO;
        for (i64 j = 0; j < width; j += LANES) {
            squares += AT(in + at + j) * AT(in + at + j);
            if (grad) dot += AT(grad + at + j) * AT(weight + j) * AT(in + at + j);
        }
        float factor = 1 / sqrtf(total(squares) / width + (float)eps), along = total(dot) / width * factor;
        for (i64 j = 0; j < width; j += LANES) {
            vec normal = AT(in + at + j) * factor;
            AT(out + at + j) =
                grad ? (AT(grad + at + j) * AT(weight + j) - along * normal) * factor : normal * AT(weight + j);
        }
    }
}

/* ---- out = silu(gate) * up. ---- */

INLINE vec sigmoid(vec x) {
    vec small = exponential(-magnitude(x));
    return choose(x < 0, small, ZERO + 1) / (1 + small);
}

void swiglu(const float *gate, const float *up, float *out, i64 count, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 j = 0; j < count; j += LANES) AT(out + j) = AT(gate + j) * sigmoid(AT(gate + j)) * AT(up + j);
}

void swiglu_backward(const float *gate, const float *up, const float *grad, float *d_gate, float *d_up,
                     i64 count, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 j = 0; j < count; j += LANES) {
        vec x = AT(gate + j), open = sigmoid(x), g = AT(grad + j) * open;
        AT(d_gate + j) = g * AT(up + j) * (1 + x * (1 - open));
        AT(d_up + j) = g * x;
    }
}

/* ---- out = gelu(in + shift), or with `grad` the gradient of `in`. ---- */

void gelu(const float *in, const float *shift, const float *grad, float *out, i64 tokens, i64 width,
          i64 threads) {
    /* This is Abramowitz and Stegun's 7.1.26, which gives erf to 1.5e-7. */
    static const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
#pragma omp parallel for num_threads(threads)
    for (i64 at = 0; at < tokens * width; at += width)
        for (i64 j = 0; j < width; j += LANES) {
            vec x = shifted(in + at, shift, j), bell = exponential(-0.5f * x * x);
            vec t = 1 / (1 + (float)(0.3275911 * M_SQRT1_2) * magnitude(x)), series = ZERO + 1.061405429f;
            for (int term = 0; term < 4; term++) series = series * t + terms[term];
            vec tail = 0.5f * series * t * bell, below = choose(x < 0, tail, 1 - tail);
            AT(out + at + j) = grad ? AT(grad + at + j) * (below + x * bell * 0.39894228f) : x * below;
        }
}

/* ---- Attention. A task is one head of one row. It takes LANES queries at a time, one in each lane, so that
 * the softmax runs down the keys and never across a vector. ---- */

/* c[i][j] = sum over k of a[i * a_row + k * a_step] * b[k][j], plus c if `adds`. j spans `wide` vectors. */
INLINE void columns(float *c, i64 c_row, const float *a, i64 a_row, i64 a_step, const float *b, i64 b_row,
                    i64 height, i64 depth, int adds, int wide) {
    enum { BLOCK = LANES == 8 ? 6 : 8 }; /* The sums of this many rows fit in the registers. */
    for (i64 top = 0; top < height; top += BLOCK) {
        vec sums[BLOCK][2];
        i64 row[BLOCK]; /* Those beyond the end repeat the last, and store the same values again. */
        for (int i = 0; i < BLOCK; i++) {
            row[i] = least(top + i, height - 1);
            for (int j = 0; j < wide; j++) sums[i][j] = ZERO;
            for (int j = 0; j < wide && adds; j++) sums[i][j] = AT(c + row[i] * c_row + j * LANES);
        }
        for (i64 k = 0; k < depth; k++)
            for (int i = 0; i < BLOCK; i++)
                for (int j = 0; j < wide; j++)
                    sums[i][j] += a[row[i] * a_row + k * a_step] * AT(b + k * b_row + j * LANES);
        for (int i = 0; i < BLOCK; i++)
            for (int j = 0; j < wide; j++) AT(c + row[i] * c_row + j * LANES) = sums[i][j];
    }
}

/* Do the same for `size` values of j. */
INLINE void matmul(float *c, i64 c_row, const float *a, i64 a_row, i64 a_step, const float *b, i64 b_row,
                   i64 height, i64 depth, i64 size, int adds) {
    i64 j = 0;
    for (; j + 2 * LANES <= size; j += 2 * LANES)
        columns(c + j, c_row, a, a_row, a_step, b + j, b_row, height, depth, adds, 2);
    if (j < size) columns(c + j, c_row, a, a_row, a_step, b + j, b_row, height, depth, adds, 1);
}

/* A head's values lie too far apart for the processor to foresee. */
INLINE void prefetch(const float *head, i64 tokens, i64 size, i64 stride) {
    for (i64 token = 0; token < tokens; token++)
        for (i64 j = 0; j < size; j += 16) __builtin_prefetch(head + token * stride + j, 0, 2);
}

/* This holds a row's first query, key and vector of weights per head. One more follows the last row. */
typedef struct { i64 query, key, weights; } Row;

/* A query sees the keys from `before` places before its own to `after` places after it. Each head of keys and
 * values serves heads / key_heads heads of queries. */
typedef struct { const Row *rows; i64 heads, key_heads, size, before, after; float scale; Dropout d; } Shape;

/* This holds the counts, the strides, and where the head's queries, keys, their gradients and weights start. */
typedef struct { i64 head, queries, keys, first_query, stride, key_stride, q, k, d_k, weights; } Task;

INLINE Task task_of(Shape s, i64 number) {
    i64 head = number % s.heads, stride = s.heads * s.size, key_stride = s.key_heads * s.size;
    Row row = s.rows[number / s.heads], next = s.rows[number / s.heads + 1];
    return (Task){head, next.query - row.query, next.key - row.key, row.query, stride, key_stride,
                  row.query * stride + head * s.size,
                  row.key * key_stride + head * s.key_heads / s.heads * s.size,
                  row.key * stride + head * s.size,
                  row.weights * s.heads + head * (next.weights - row.weights)};
}

/* These are `count` queries from a row's `first`, and the `keys` from its `low` that any of them sees. */
typedef struct { i64 first, count, low, keys, q, k, weights; } Tile;

INLINE Tile tile_of(Shape s, Task t, i64 first) {
    i64 count = least(LANES, t.queries - first), low = most(0, first - s.before);
    return (Tile){first, count, low, least(t.keys, first + count + s.after) - low, t.q + first * t.stride,
                  t.k + low * t.key_stride, t.weights + first / LANES * t.keys};
}

/* dots[key][lane] = scale * keys[key] . queries[lane]; 0 in the lanes beyond the tile's queries. */
static void dot_all(vec *dots, const float *keys, const float *queries, Shape s, Task t, Tile b) {
    float turned[s.size][LANES];
    for (i64 i = 0; i < s.size; i++) AT(turned[i]) = ZERO;
    for (i64 lane = 0; lane < b.count; lane++)
        for (i64 i = 0; i < s.size; i++) turned[i][lane] = queries[b.q + lane * t.stride + i] * s.scale;
    columns((float *)dots, LANES, keys + b.k, t.key_stride, 1, *turned, LANES, b.keys, s.size, 0, 1);
}

/* Give `weights` the softmax, with a minus sign on the weights that are dropped. */
INLINE void weigh(vec *weights, const float *query, const float *key, Shape s, Task t, Tile b) {
    dot_all(weights, key, query, s, t, b);
    vec highest = ZERO - INFINITY, sum = ZERO;
    for (i64 k = 0; k < b.keys; k++) {
        i64 back = b.first - b.low - k;
        if (back + LANES > s.before || -back > s.after) {
            ivec distance = counting_from(back);
            ivec is_far = (distance > (int32_t)s.before) | (-distance > (int32_t)s.after);
            weights[k] = choose(is_far, ZERO - 1e30f, weights[k]);
        }
        highest = choose(weights[k] > highest, weights[k], highest);
    }
    for (i64 k = 0; k < b.keys; k++) sum += weights[k] = exponential(weights[k] - highest);
    vec share = 1 / sum;
    uvec line = stream(s.d, counting_from(t.first_query + b.first) * (int32_t)s.heads + (int32_t)t.head);
    for (i64 k = 0; k < b.keys; k++) {
        ivec kept = s.d.threshold ? is_kept(s.d, line, (ivec){} + (int32_t)(b.low + k)) : ~(ivec){};
        weights[k] *= choose(kept, share, -share);
    }
}

/* `saved`, if given, gets the weights. Without it, the backward pass computes them again. */
void attend(const float *query, const float *key, const float *value, vec *saved, float *out, const Row *rows,
            i64 row_count, i64 heads, i64 key_heads, i64 size, i64 before, i64 after, double scale, double p,
            i64 seed, i64 threads) {
    Shape s = {rows, heads, key_heads, size, before, after, scale, dropout_of(p, seed)};
#pragma omp parallel for num_threads(threads) schedule(dynamic, row_count < threads * 4 ? 1 : 4)
    for (i64 number = 0; number < row_count * heads; number++) {
        Task t = task_of(s, number);
        const float *by_key[] = {key, value}, *by_query[] = {query, out};
        for (int i = 0; i < 2; i++) prefetch(by_key[i] + t.k, t.keys, size, t.key_stride);
        for (int i = 0; i < 2; i++) prefetch(by_query[i] + t.q, t.queries, size, t.stride);
        vec weights[t.keys];
        for (i64 first = 0; first < t.queries; first += LANES) {
            Tile b = tile_of(s, t, first);
            vec *signs = saved ? saved + b.weights : weights;
            weigh(signs, query, key, s, t, b);
            for (i64 k = 0; k < b.keys; k++) weights[k] = choose(signs[k] < 0, ZERO, signs[k] * s.d.scale);
            float *w = (float *)weights;
            matmul(out + b.q, t.stride, w, 1, LANES, value + b.k, t.key_stride, b.count, b.keys, size, 0);
        }
    }
}

/* `d_key` and `d_value` have a head for each head of queries, and the caller sums those of a group. */
void attend_backward(const float *query, const float *key, const float *value, const vec *saved,
                     const float *grad, float *d_query, float *d_key, float *d_value, const Row *rows,
                     i64 row_count, i64 heads, i64 key_heads, i64 size, i64 before, i64 after, double scale,
                     double p, i64 seed, i64 threads) {
    Shape s = {rows, heads, key_heads, size, before, after, scale, dropout_of(p, seed)};
#pragma omp parallel for num_threads(threads) schedule(dynamic, row_count < threads * 4 ? 1 : 4)
    for (i64 number = 0; number < row_count * heads; number++) {
        Task t = task_of(s, number);
        const float *by_key[] = {value, key}, *by_query[] = {grad, query, d_query};
        for (int i = 0; i < 2; i++) prefetch(by_key[i] + t.k, t.keys, size, t.key_stride);
        for (int i = 0; i < 3; i++) prefetch(by_query[i] + t.q, t.queries, size, t.stride);
        for (i64 at = t.d_k; at < t.d_k + t.keys * t.stride; at += t.stride)
            for (i64 j = 0; j < size; j += LANES) AT(d_key + at + j) = AT(d_value + at + j) = ZERO;
        vec weights[t.keys], d_scores[t.keys], again[saved ? 1 : t.keys];
        for (i64 first = 0; first < t.queries; first += LANES) {
            Tile b = tile_of(s, t, first);
            if (!saved) weigh(again, query, key, s, t, b);
            const vec *signs = saved ? saved + b.weights : again;
            dot_all(d_scores, value, grad, s, t, b);
            vec sum = ZERO;
            for (i64 k = 0; k < b.keys; k++) {
                weights[k] = choose(signs[k] < 0, ZERO, signs[k] * s.d.scale);
                sum += d_scores[k] *= weights[k];
            }
            for (i64 k = 0; k < b.keys; k++) d_scores[k] -= magnitude(signs[k]) * sum;
            float *w = (float *)weights, *ds = (float *)d_scores;
            i64 d_k = t.d_k + b.low * t.stride;
            matmul(d_query + b.q, t.stride, ds, 1, LANES, key + b.k, t.key_stride, b.count, b.keys, size, 0);
            matmul(d_key + d_k, t.stride, ds, LANES, 1, query + b.q, t.stride, b.keys, b.count, size, 1);
            matmul(d_value + d_k, t.stride, w, LANES, 1, grad + b.q, t.stride, b.keys, b.count, size, 1);
        }
    }
}
