/* A matmul that reads the weights where they lie, in either direction, and keeps no copy of them.
 *
 * A thread copies a panel of the weights into its cache, and runs all tokens past it. Meanwhile it prefetches the
 * next panel, so that even with few tokens it seldom waits for memory. A token's sums are taken in one order,
 * whichever tokens stand beside it. */

#include <omp.h>

#include "vectors.h"

/* The sums of a tile, TALL by WIDE, fill the registers. A panel is a few strips of WIDE columns, and fits in the
 * second cache level. It serves at most TOKENS rows before it is copied again. */
enum { TALL = 6, WIDE = 2 * LANES, STRIPS = 64 / WIDE, DEEP = 768, TOKENS = 1024, LINE = 16 };

typedef float quad __attribute__((vector_size(16), aligned(4)));
typedef struct { const float *at; i64 down, across; } Matrix;
typedef struct { Matrix left; i64 depth; } Product; /* Its right side is in the panel. */

INLINE i64 parts(i64 whole, i64 size) { return (whole + size - 1) / size; }
INLINE Matrix rows_of(const float *at, i64 length) { return (Matrix){at, length, 1}; }
INLINE Matrix columns_of(const float *at, i64 length) { return (Matrix){at, 1, length}; }
INLINE Matrix from(Matrix m, i64 i, i64 j) { return (Matrix){m.at + i * m.down + j * m.across, m.down, m.across}; }

INLINE void transpose(quad *rows) {
    for (int round = 0; round < 2; round++) {
        quad a = rows[0], b = rows[2], c = rows[1], d = rows[3];
        rows[0] = (quad){a[0], b[0], a[1], b[1]}, rows[1] = (quad){a[2], b[2], a[3], b[3]};
        rows[2] = (quad){c[0], d[0], c[1], d[1]}, rows[3] = (quad){c[2], d[2], c[3], d[3]};
    }
}

/* Copy [depth, width] to [depth, WIDE], and fill it up with zeros. */
static void copy_strip(float *strip, Matrix m, i64 depth, i64 width) {
    i64 k = 0;
    if (width == WIDE && m.across == 1)
        for (; k < depth; k++)
            for (int j = 0; j < WIDE; j += LANES) AT(strip + k * WIDE + j) = AT(m.at + k * m.down + j);
    if (width == WIDE && m.down == 1)
        for (; k + 4 <= depth; k += 4)
            for (int j = 0; j < WIDE; j += 4) {
                quad rows[4];
                for (int i = 0; i < 4; i++) rows[i] = *(quad *)(m.at + k + (j + i) * m.across);
                transpose(rows);
                for (int i = 0; i < 4; i++) *(quad *)(strip + (k + i) * WIDE + j) = rows[i];
            }
    for (; k < depth; k++)
        for (i64 j = 0; j < WIDE; j++) strip[k * WIDE + j] = j < width ? m.at[k * m.down + j * m.across] : 0;
}

/* These are the `runs` of values that are still to be prefetched, so many `lines` in `every` so many steps. */
typedef struct { const float *at; i64 stride, length, runs, done, lines, every; } Ahead;

/* So many `tiles` run past each strip. The prefetching is spread over about three quarters of their time. */
INLINE Ahead ahead_of(Matrix m, i64 depth, i64 width, i64 tiles) {
    i64 lines = parts(4 * WIDE / LINE, tiles), every = most(1, tiles * LINE / WIDE * 3 / 16) * 4;
    if (m.across == 1) return (Ahead){m.at, m.down, width, depth, 0, lines, every};
    return (Ahead){m.at, m.across, depth, width, 0, lines, every};
}

INLINE void prefetch_lines(Ahead *ahead) {
    for (i64 line = 0; line < ahead->lines && ahead->runs; line++) {
        __builtin_prefetch(ahead->at + ahead->done, 0, 2);
        if ((ahead->done += LINE) >= ahead->length) ahead->done = 0, ahead->at += ahead->stride, ahead->runs--;
    }
}

/* Rows beyond the `height` repeat the last. */
INLINE void add_up(vec sums[TALL][2], Matrix m, const float *strip, i64 height, i64 depth, Ahead *ahead) {
    const float *rows[TALL];
    for (int i = 0; i < TALL; i++) rows[i] = m.at + least(i, height - 1) * m.down;
    for (i64 first = 0; first < depth; first += ahead->every) {
        prefetch_lines(ahead);
        i64 end = least(depth, first + ahead->every);
#pragma GCC unroll 4
        for (i64 k = first; k < end; k++)
            for (int i = 0; i < TALL; i++)
                for (int j = 0; j < 2; j++) sums[i][j] += rows[i][k * m.across] * AT(strip + k * WIDE + j * LANES);
    }
}

/* Set a tile of `out` to `start`, if that is given, plus `scale` times the sum of the products. */
INLINE void tile(float *out, i64 stride, Matrix start, float scale, Product big, Product thin, const float *strip,
                 i64 height, i64 width, Ahead *ahead) {
    vec sums[TALL][2];
    for (int i = 0; i < TALL; i++) {
        sums[i][0] = sums[i][1] = ZERO;
        __builtin_prefetch(out + least(i, height - 1) * stride, 1);
    }
    if (big.left.across == 1)
        add_up(sums, (Matrix){big.left.at, big.left.down, 1}, strip, height, big.depth, ahead);
    else
        add_up(sums, big.left, strip, height, big.depth, ahead);
    add_up(sums, (Matrix){thin.left.at, thin.depth, 1}, strip + big.depth * WIDE, height, thin.depth, ahead);
    vec scaled[TALL][2];
    for (int i = 0; i < TALL; i++) scaled[i][0] = sums[i][0] * scale, scaled[i][1] = sums[i][1] * scale;
    for (i64 i = 0; i < least(TALL, height); i++) {
        const float *own = (float *)scaled[i], *before = start.at + i * start.down;
        i64 j = 0;
        for (; j + LANES <= width; j += LANES)
            AT(out + i * stride + j) = start.at ? AT(before + j) + AT(own + j) : AT(own + j);
        for (; j < width; j++) out[i * stride + j] = start.at ? before[j] + own[j] : own[j];
    }
}

/* out = bias + scale * (a @ b + thin @ up), as [height, width]. The bias may be missing, and the `rank` may be 0. */
static void multiply(float *out, const float *bias, Matrix a, Matrix b, const float *thin, Matrix up, i64 height,
                     i64 depth, i64 rank, i64 width, float scale, i64 threads) {
    Matrix low = {thin, rank, 1};
    /* A task is a strip of a block of rows. Few strips get a block for each thread, to share them out evenly. */
    i64 strips = parts(width, WIDE), blocks = parts(height, TOKENS);
    if (blocks * strips % threads && blocks * strips < 8 * threads) blocks = parts(blocks, threads) * threads;
    i64 tall = parts(parts(height, blocks), TALL) * TALL, tasks = parts(height, tall) * strips;
    i64 deep = parts(parts(depth, parts(depth, DEEP)), LINE) * LINE;
#pragma omp parallel num_threads(threads) if (height * depth * width > 1 << 17)
    {
        float panel[STRIPS][(deep + rank) * WIDE] __attribute__((aligned(64)));
        i64 team = omp_get_num_threads(), own = omp_get_thread_num(), end = tasks * (own + 1) / team;
        for (i64 task = tasks * own / team, count; task < end; task += count) {
            count = least(STRIPS, least(end - task, strips - task % strips));
            i64 top = task / strips * tall, bottom = least(height, top + tall), first = task % strips * WIDE;
            for (i64 k = 0; k < depth; k += deep) {
                int is_last = k + deep >= depth;
                i64 steps = least(deep, depth - k), further = is_last ? rank : 0;
                for (i64 s = 0, j = first; s < count; s++, j += WIDE) {
                    copy_strip(panel[s], from(b, k, j), steps, least(WIDE, width - j));
                    copy_strip(panel[s] + steps * WIDE, from(up, 0, j), further, least(WIDE, width - j));
                }
                i64 next_k = is_last ? 0 : k + deep, next_j = is_last ? (task + count) % strips * WIDE : first;
                Ahead ahead = ahead_of(from(b, next_k, next_j), least(deep, depth - next_k),
                                       least(STRIPS * WIDE, width - next_j), parts(bottom - top, TALL));
                for (i64 i = top; i < bottom; i += TALL)
                    for (i64 s = 0, j = first; s < count; s++, j += WIDE) {
                        float *corner = out + i * width + j;
                        Matrix start = k ? (Matrix){corner, width, 1} : (Matrix){bias ? bias + j : 0, 0, 1};
                        tile(corner, width, start, scale, (Product){from(a, i, k), steps},
                             (Product){from(low, i, 0), further}, panel[s], bottom - i,
                             least(WIDE, width - j), &ahead);
                    }
            }
        }
    }
}

/* out = left @ right + bias, where the rows of `left` are contiguous. */
void gemm(float *out, const float *bias, const float *left, const float *right, i64 down, i64 across, i64 height,
          i64 depth, i64 width, i64 threads) {
    Matrix b = {right, down, across};
    multiply(out, bias, rows_of(left, depth), b, 0, b, height, depth, 0, width, 1, threads);
}

/* ---- A frozen layer with LoRA: out = in @ weight' + low @ up' + bias, where low = scale * in @ down'. ---- */

void low_rank(const float *in, const float *weight, const float *bias, const float *down, const float *up,
              float *low, float *out, i64 tokens, i64 inputs, i64 rank, i64 outputs, double scale, i64 threads) {
    Matrix x = rows_of(in, inputs), b = columns_of(up, rank);
    multiply(low, 0, x, columns_of(down, inputs), 0, b, tokens, inputs, 0, rank, scale, threads);
    multiply(out, bias, x, columns_of(weight, inputs), low, b, tokens, inputs, rank, outputs, 1, threads);
}

/* `d_in`, `d_down` and `d_up` may each be missing. `d_up` is transposed. */
void low_rank_backward(const float *in, const float *weight, const float *down, const float *up, const float *low,
                       const float *grad, float *d_low, float *d_in, float *d_down, float *d_up, i64 tokens,
                       i64 inputs, i64 rank, i64 outputs, double scale, i64 threads) {
    Matrix g = rows_of(grad, outputs), a = rows_of(down, inputs);
    multiply(d_low, 0, g, rows_of(up, rank), 0, a, tokens, outputs, 0, rank, scale, threads);
    if (d_up) multiply(d_up, 0, columns_of(low, rank), g, 0, a, rank, tokens, 0, outputs, 1, threads);
    if (d_in) multiply(d_in, 0, g, rows_of(weight, inputs), d_low, a, tokens, outputs, rank, inputs, 1, threads);
    if (d_down)
        multiply(d_down, 0, columns_of(d_low, rank), rows_of(in, inputs), 0, a, rank, tokens, 0, inputs, 1, threads);
}
