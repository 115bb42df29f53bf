/* The activations, the norms, dropout and the loss, each in one pass or two. The callers see to it that arrays are
 * contiguous and that widths are multiples of LANES. In `add_norm` and `gelu` an output may be an input. */

#include "vectors.h"

int lanes(void) { return LANES; }

INLINE vec shifted(const float *values, const float *shift, i64 j) {
    return shift ? AT(values + j) + AT(shift + j) : AT(values + j) + ZERO;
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

/* ---- out = in * cos + (in with each head's halves swapped) * sin, or if `back` the gradient of `in`. ---- */

void rotate(const float *in, const float *cos, const float *sin, float *out, i64 tokens, i64 heads, i64 size,
            i64 back, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++)
        for (i64 at = token * heads * size, own = token * size; at < (token + 1) * heads * size; at += size)
            for (i64 j = 0; j < size; j += LANES) {
                i64 other = j < size / 2 ? j + size / 2 : j - size / 2;
                vec swapped = AT(in + at + other) * AT(sin + own + (back ? other : j));
                AT(out + at + j) = AT(in + at + j) * AT(cos + own + j) + swapped;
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

/* ---- out = residual + dropout(in), without a residual if that is missing. The backward pass is the same. ---- */

void dropout(const float *in, const float *residual, float *out, i64 tokens, i64 width, double p, i64 seed,
             i64 threads) {
    Dropout d = dropout_of(p, seed);
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++) {
        uvec line = stream(d, (ivec){} + (int32_t)token);
        for (i64 j = 0, at = token * width; j < width; j += LANES, at += LANES)
            AT(out + at) = dropped(d, line, j, AT(in + at)) + (residual ? AT(residual + at) : ZERO);
    }
}

/* ---- The logarithm of each row's sum of exponentials, and the gradient of a cross entropy. Any width will do. ---- */

INLINE vec up_to(const float *row, i64 j, i64 width) {
    if (j + LANES <= width) return AT(row + j);
    vec last = ZERO - INFINITY;
    for (i64 lane = 0; j + lane < width; lane++) last[lane] = row[j + lane];
    return last;
}

void log_sum_exp(const float *logits, float *out, i64 tokens, i64 width, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++) {
        const float *row = logits + token * width;
        vec highest = ZERO - INFINITY;
        for (i64 j = 0; j < width; j += LANES) {
            vec x = up_to(row, j, width);
            highest = choose(x > highest, x, highest);
        }
        float top = -INFINITY;
        for (int lane = 0; lane < LANES; lane++) top = fmaxf(top, highest[lane]);
        double sum = 0; /* A sum in fp32 would lose the many small terms. */
        for (i64 first = 0; first < width; first += 1024) {
            vec some = ZERO;
            for (i64 j = first; j < least(width, first + 1024); j += LANES)
                some += exponential(up_to(row, j, width) - top);
            sum += total(some);
        }
        out[token] = top + log(sum);
    }
}

/* out = scale * softmax(logits) - shift */
void softmax(const float *logits, const float *log_sums, float *out, i64 tokens, i64 width, double scale,
             double shift, i64 threads) {
#pragma omp parallel for num_threads(threads)
    for (i64 token = 0; token < tokens; token++)
        for (i64 j = 0, at = token * width; j < width; j += LANES) {
            vec x = exponential(up_to(logits + at, j, width) - log_sums[token]) * (float)scale - (float)shift;
            if (j + LANES <= width) AT(out + at + j) = x;
            else for (i64 lane = 0; j + lane < width; lane++) out[at + j + lane] = x[lane];
        }
}
