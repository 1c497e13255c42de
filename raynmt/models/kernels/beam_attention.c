/* Attention from each beam's newest token. See beam_attention.py.
 *
 * HEADS, KEY_HEADS and HEAD_WIDTH are defined by the compiler's command line. */

#include "vectors.h"

#define WIDTH (HEADS * HEAD_WIDTH)
#define KEY_WIDTH (KEY_HEADS * HEAD_WIDTH)
#define KEY_OF(head) ((head) / (HEADS / KEY_HEADS) * HEAD_WIDTH)

/* The floats of scratch that one thread needs. */
int64_t scratch_size(int64_t entries) { return ROUND_UP(HEADS * entries) + ROUND_UP(entries); }

/* Replace `scores` [count, HEADS] with the numerators of each head's softmax, and find its denominator. */
static inline void exponentiate(float (*restrict scores)[HEADS], int count, float *restrict sums) {
    float tops[HEADS], *flat = scores[0];
    for (int head = 0; head < HEADS; head++) tops[head] = -__builtin_inff(), sums[head] = 0;
    for (int k = 0; k < count; k++)
#pragma omp simd
        for (int head = 0; head < HEADS; head++) tops[head] = scores[k][head] > tops[head] ? scores[k][head] : tops[head];
    for (int k = 0; k < count; k++)
#pragma omp simd
        for (int head = 0; head < HEADS; head++) scores[k][head] -= tops[head];
    for (int j = count * HEADS; j < ROUND_UP(count * HEADS); j++) flat[j] = 0;
    for (int j = 0; j < count * HEADS; j += LANES) *(floats *)(flat + j) = exponential(*(floats *)(flat + j));
    for (int k = 0; k < count; k++)
#pragma omp simd
        for (int head = 0; head < HEADS; head++) sums[head] += scores[k][head];
}

/* An entry is a key followed by its value. `visible` is [groups, beams, entries] by its strides, or NULL for all. */
void attend(
    const float *queries, int64_t query_stride, const float *key_values, int64_t group_stride, const char *visible,
    int64_t visible_group_stride, int64_t visible_beam_stride, float (*mixed)[WIDTH], int64_t groups, int64_t beams,
    int64_t entries, float *scratch, int64_t threads
) {
    const float scale = 1 / __builtin_sqrtf(HEAD_WIDTH);
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < groups * beams; row++) {
        const float *query = queries + row * query_stride, *group = key_values + row / beams * group_stride;
        const int64_t first_flag = row / beams * visible_group_stride + row % beams * visible_beam_stride;
        float(*scores)[HEADS] = (void *)(scratch + omp_get_thread_num() * scratch_size(entries)), sums[HEADS];
        int32_t *seen = (int32_t *)scores[0] + ROUND_UP(HEADS * entries), count = 0;
        for (int entry = 0; entry < entries; entry++) {
            seen[count] = entry;
            count += !visible || visible[first_flag + entry];
        }
        for (int k = 0; k < count; k++) {
            const float *key = group + seen[k] * 2 * KEY_WIDTH;
#pragma GCC unroll 8
            for (int head = 0; head < HEADS; head++)
                scores[k][head] = scale * dot(query + head * HEAD_WIDTH, key + KEY_OF(head), HEAD_WIDTH);
        }
        exponentiate(scores, count, sums);

        for (int head = 0; head < HEADS; head++) {
            floats whole[HEAD_WIDTH / LANES + 1] = {0};
            float *result = mixed[row] + head * HEAD_WIDTH;
            const float *values = group + KEY_WIDTH + KEY_OF(head), factor = 1 / sums[head];
            for (int k = 0; k < count; k++)
#pragma GCC unroll 16
                for (int j = 0; j < HEAD_WIDTH / LANES; j++)
                    whole[j] += scores[k][head] * ((floats *)(values + seen[k] * 2 * KEY_WIDTH))[j];
#pragma GCC unroll 16
            for (int j = 0; j < HEAD_WIDTH / LANES; j++) ((floats *)result)[j] = whole[j] * factor;
            for (int j = HEAD_WIDTH / LANES * LANES; j < HEAD_WIDTH; j++) {
                float rest = 0;
                for (int k = 0; k < count; k++) rest += scores[k][head] * values[seen[k] * 2 * KEY_WIDTH + j];
                result[j] = rest * factor;
            }
        }
    }
}

/* RoPE, in place, on the queries and the keys that begin each row. A row of `rotations` has cosines and then sines. */
void rotate(
    float (*projected)[WIDTH + 2 * KEY_WIDTH], const float *rotations, int64_t rotation_stride, int64_t rows,
    int64_t threads
) {
    const int half = HEAD_WIDTH / 2;
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        const float *cosines = rotations + row * rotation_stride, *sines = cosines + half;
        for (float *x = projected[row]; x < projected[row] + WIDTH + KEY_WIDTH; x += HEAD_WIDTH)
#pragma omp simd
            for (int j = 0; j < half; j++) {
                const float first = x[j], second = x[half + j];
                x[j] = first * cosines[j] - second * sines[j], x[half + j] = second * cosines[j] + first * sines[j];
            }
    }
}
