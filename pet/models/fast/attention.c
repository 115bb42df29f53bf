/* Attention over contiguous arrays, for a head size that is a multiple of LANES. A task is one head of one row.
 * It takes LANES queries at a time, one in each lane, so that the softmax runs down the keys and never across
 * a vector. */

#include "vectors.h"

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
 * values serves heads / key_heads heads of queries. A bias, if there is one, is [heads, keys, queries]. */
typedef struct { const float *at; i64 head, key; } Bias;
typedef struct { const Row *rows; i64 heads, key_heads, size, before, after; float scale; Bias bias; Dropout d; } Shape;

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
        if (s.bias.at) weights[k] += AT(s.bias.at + t.head * s.bias.head + (b.low + k) * s.bias.key + b.first);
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
            i64 row_count, i64 heads, i64 key_heads, i64 size, i64 before, i64 after, double scale,
            const float *bias, i64 bias_head, i64 bias_key, double p, i64 seed, i64 threads) {
    Shape s = {rows, heads, key_heads, size, before, after, scale, {bias, bias_head, bias_key}, dropout_of(p, seed)};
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
                     const float *bias, i64 bias_head, i64 bias_key, double p, i64 seed, i64 threads) {
    Shape s = {rows, heads, key_heads, size, before, after, scale, {bias, bias_head, bias_key}, dropout_of(p, seed)};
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
