/* The softmax of each token's logits without its label's. See softmax.py. */

#include "vectors.h"

#define LOWEST -0x1.fep127f /* Of bfloat16. Not minus infinity, so that a row with only the label has a softmax. */

/* The floats of scratch that one thread needs. */
int64_t scratch_size(int64_t columns) { return ROUND_UP(columns); }

/* `logits` [tokens, columns] become probabilities. A label below 0 is in another shard, and its logit counts as 0. */
void softmax_without_labels(
    number *logits, const int64_t *labels, float *label_logits, float *log_sums, int64_t tokens, int64_t columns,
    float *scratch, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t token = 0; token < tokens; token++) {
        number *restrict row = logits + token * columns;
        float *restrict wide = scratch + omp_get_thread_num() * scratch_size(columns);
        floats *vectors = (floats *)wide, tops = (floats){0} + LOWEST, sums = {0};
        const int64_t label = labels[token], count = ROUND_UP(columns) / LANES;
#pragma omp simd
        for (int64_t j = 0; j < columns; j++) wide[j] = widen(row[j]);
        for (int64_t j = columns; j < ROUND_UP(columns); j++) wide[j] = -__builtin_inff();
        label_logits[token] = label < 0 ? 0 : wide[label];
        if (label >= 0) wide[label] = LOWEST;

        float top = LOWEST, sum = 0;
        for (int64_t j = 0; j < count; j++) tops = choose(vectors[j] > tops, vectors[j], tops);
        for (int lane = 0; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
        for (int64_t j = 0; j < count; j++) sums += vectors[j] = exponential(vectors[j] - top);
        for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
        const float factor = 1 / sum;
#pragma omp simd
        for (int64_t j = 0; j < columns; j++) row[j] = narrow(wide[j] * factor);
        log_sums[token] = top + __builtin_logf(sum);
    }
}
