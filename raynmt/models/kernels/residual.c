/* The norm before a sublayer, and the dropout and the sum after it, with a sandwich's second norm. See residual.py.
 *
 * The residual stream is float, and what a sublayer reads and writes is `number`.
 * A norm without a bias is an RMSNorm, which subtracts no mean. WIDTH, BLOCK_ROWS and BFLOAT16 are defined by the
 * compiler's command line. */

#include "vectors.h"

static const float zeros[WIDTH];

/* `moments` gets each row's mean, and the reciprocal of its standard deviation. */
void normalize(
    const float (*restrict x)[WIDTH], const float *restrict weight, const float *restrict bias,
    number (*restrict normed)[WIDTH], float (*restrict moments)[2], int64_t rows, double epsilon, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
        for (int j = 0; j < WIDTH; j++) sum += x[i][j];
        const float mean = bias ? sum / WIDTH : 0, *shift = bias ? bias : zeros;
#pragma omp simd reduction(+ : squares)
        for (int j = 0; j < WIDTH; j++) squares += (x[i][j] - mean) * (x[i][j] - mean);
        const float scale = 1 / __builtin_sqrtf(squares / WIDTH + (float)epsilon);
#pragma omp simd
        for (int j = 0; j < WIDTH; j++) normed[i][j] = narrow((x[i][j] - mean) * scale * weight[j] + shift[j]);
        moments[i][0] = mean, moments[i][1] = scale;
    }
}

/* `x_gradient` is `passed`, the gradient that goes around the sublayer, plus the one that comes through the norm.
 * Each block of rows adds to its own `sums`, the gradients of the weight and the bias, so threads change no rounding. */
void normalize_backward(
    const float (*restrict x)[WIDTH], const float *restrict weight, const float (*restrict moments)[2],
    const number (*restrict normed_gradient)[WIDTH], const float (*restrict passed)[WIDTH],
    float (*restrict x_gradient)[WIDTH], float (*restrict sums)[2][WIDTH], int64_t rows, int64_t centres,
    int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t block = 0; block < (rows + BLOCK_ROWS - 1) / BLOCK_ROWS; block++)
        for (int64_t i = block * BLOCK_ROWS; i < (block + 1) * BLOCK_ROWS && i < rows; i++) {
            const float mean = moments[i][0], scale = moments[i][1];
            float unit[WIDTH], gradient[WIDTH], total = 0, along_unit = 0;
#pragma omp simd reduction(+ : total, along_unit)
            for (int j = 0; j < WIDTH; j++) {
                const float incoming = widen(normed_gradient[i][j]);
                unit[j] = (x[i][j] - mean) * scale, gradient[j] = incoming * weight[j];
                sums[block][0][j] += incoming * unit[j], sums[block][1][j] += incoming;
                total += gradient[j], along_unit += gradient[j] * unit[j];
            }
            total = centres ? total / WIDTH : 0, along_unit /= WIDTH;
#pragma omp simd
            for (int j = 0; j < WIDTH; j++)
                x_gradient[i][j] = passed[i][j] + scale * (gradient[j] - total - unit[j] * along_unit);
        }
}

/* Dropout's factor for an element, from a hash of its index (MurmurHash3's finaliser). So no mask is stored. */
static inline float dropout(uint32_t index, uint32_t seed, double rate) {
    const uint32_t threshold = rate * 0x1p32;
    const float factor = 1 / (1 - rate);
    uint32_t bits = index + seed;
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return (bits ^ bits >> 16) >= threshold ? factor : 0;
}

void add_dropped(
    const float (*restrict x)[WIDTH], const number (*restrict branch)[WIDTH], float (*restrict sum)[WIDTH],
    int64_t rows, double rate, int64_t seed, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++)
#pragma omp simd
        for (int j = 0; j < WIDTH; j++)
            sum[i][j] = x[i][j] + widen(branch[i][j]) * dropout(i * WIDTH + j, seed, rate);
}

void add_dropped_backward(
    const float (*restrict sum_gradient)[WIDTH], number (*restrict branch_gradient)[WIDTH],
    int64_t rows, double rate, int64_t seed, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++)
#pragma omp simd
        for (int j = 0; j < WIDTH; j++)
            branch_gradient[i][j] = narrow(sum_gradient[i][j] * dropout(i * WIDTH + j, seed, rate));
}

/* `add_dropped` of the branch's RMSNorm. `scales` gets the reciprocal of each row's root mean square. */
void add_normed(
    const float (*restrict x)[WIDTH], const number (*restrict branch)[WIDTH], const float *restrict weight,
    float (*restrict sum)[WIDTH], float *restrict scales, int64_t rows, double epsilon, double rate, int64_t seed,
    int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int j = 0; j < WIDTH; j++) squares += widen(branch[i][j]) * widen(branch[i][j]);
        const float scale = scales[i] = 1 / __builtin_sqrtf(squares / WIDTH + (float)epsilon);
#pragma omp simd
        for (int j = 0; j < WIDTH; j++)
            sum[i][j] = x[i][j] + widen(branch[i][j]) * scale * weight[j] * dropout(i * WIDTH + j, seed, rate);
    }
}

/* Each block of rows adds to its own `sums`, the gradient of the weight. */
void add_normed_backward(
    const float (*restrict sum_gradient)[WIDTH], const number (*restrict branch)[WIDTH], const float *restrict weight,
    const float *restrict scales, number (*restrict branch_gradient)[WIDTH], float (*restrict sums)[WIDTH],
    int64_t rows, double rate, int64_t seed, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t block = 0; block < (rows + BLOCK_ROWS - 1) / BLOCK_ROWS; block++)
        for (int64_t i = block * BLOCK_ROWS; i < (block + 1) * BLOCK_ROWS && i < rows; i++) {
            float incoming[WIDTH], unit[WIDTH], gradient[WIDTH], along_unit = 0;
#pragma omp simd
            for (int j = 0; j < WIDTH; j++) incoming[j] = sum_gradient[i][j] * dropout(i * WIDTH + j, seed, rate);
#pragma omp simd reduction(+ : along_unit)
            for (int j = 0; j < WIDTH; j++) {
                unit[j] = widen(branch[i][j]) * scales[i], gradient[j] = incoming[j] * weight[j];
                sums[block][j] += incoming[j] * unit[j], along_unit += gradient[j] * unit[j];
            }
            along_unit /= WIDTH;
#pragma omp simd
            for (int j = 0; j < WIDTH; j++) branch_gradient[i][j] = narrow(scales[i] * (gradient[j] - unit[j] * along_unit));
        }
}
