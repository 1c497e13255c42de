/* Attention from each beam's newest token. See beam_attention.py.
 *
 * HEADS and HEAD_WIDTH are defined by the compiler's command line. */

#include "vectors.h"

#define WIDTH (HEADS * HEAD_WIDTH)

/* The floats of scratch that one thread needs. */
int64_t scratch_size(int64_t entries) { return (HEADS + 1) * ROUND_UP(entries); }

static void softmax(float *scores, int count) {
    float top = scores[0], sum = 0;
    for (int k = 1; k < count; k++) top = scores[k] > top ? scores[k] : top;
    for (int k = count; k < ROUND_UP(count); k++) scores[k] = -__builtin_inff();
    for (int k = 0; k < count; k += LANES) *(floats *)(scores + k) = exponential(*(floats *)(scores + k) - top);
    for (int k = 0; k < count; k++) sum += scores[k];
    for (int k = 0; k < count; k += LANES) *(floats *)(scores + k) *= 1 / sum;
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
        float *scores = scratch + omp_get_thread_num() * scratch_size(entries);
        int32_t *seen = (int32_t *)(scores + HEADS * ROUND_UP(entries)), count = 0;
        for (int entry = 0; entry < entries; entry++) {
            seen[count] = entry;
            count += !visible || visible[first_flag + entry];
        }
        for (int k = 0; k < count; k++)
            for (int head = 0; head < HEADS; head++)
                scores[head * ROUND_UP(entries) + k] =
                    scale * dot(query + head * HEAD_WIDTH, group + seen[k] * 2 * WIDTH + head * HEAD_WIDTH, HEAD_WIDTH);

        for (int head = 0; head < HEADS; head++) {
            float *weights = scores + head * ROUND_UP(entries), sums[HEAD_WIDTH] = {0};
            softmax(weights, count);
            for (int k = 0; k < count; k++) {
                const float *value = group + (seen[k] * 2 + 1) * WIDTH + head * HEAD_WIDTH;
#pragma GCC unroll 16
                for (int j = 0; j < HEAD_WIDTH / LANES; j++) ((floats *)sums)[j] += weights[k] * ((floats *)value)[j];
                for (int j = HEAD_WIDTH / LANES * LANES; j < HEAD_WIDTH; j++) sums[j] += weights[k] * value[j];
            }
            __builtin_memcpy(mixed[row] + head * HEAD_WIDTH, sums, sizeof sums);
        }
    }
}
