/* A matrix product after Goto and van de Geijn (2008), for weights that fit in the cache. See product.py.
 *
 * Each result is summed in the same order, whatever the number of rows or of threads. */

#include "vectors.h"

#define TILE_ROWS 6 /* With two vectors for each row, a tile's sums fill 12 of AVX2's 16 registers. */
#define BLOCK_ROWS (4 * TILE_ROWS)
#define PANEL_COLUMNS (2 * LANES)
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

/* Unlike `floats` this aliases nothing, so the compiler keeps it in a register. */
typedef float sums __attribute__((vector_size(4 * LANES)));

int64_t panel_columns(void) { return PANEL_COLUMNS; }

/* The first `rows` and `columns` of a tile of the result, whose rows are `stride` apart. */
static inline void multiply_tile(
    const float *x, const float *panel, const float *bias, float *result, int64_t stride, int64_t rows, int64_t depth,
    int64_t columns
) {
    sums tile[TILE_ROWS][2];
    const float *x_rows[TILE_ROWS];
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        tile[i][0] = ((floats *)bias)[0], tile[i][1] = ((floats *)bias)[1];
        x_rows[i] = x + SMALLER(i, rows - 1) * depth;
        __builtin_prefetch(result + SMALLER(i, rows - 1) * stride, 1);
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++) {
        const sums low = ((floats *)panel)[2 * k], high = ((floats *)panel)[2 * k + 1];
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++) tile[i][0] += x_rows[i][k] * low, tile[i][1] += x_rows[i][k] * high;
    }
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        float partial[PANEL_COLUMNS];
        if (i >= rows) break;
        floats *row = (floats *)(columns >= PANEL_COLUMNS ? result + i * stride : partial);
        row[0] = tile[i][0], row[1] = tile[i][1];
        if (columns < PANEL_COLUMNS) __builtin_memcpy(result + i * stride, partial, columns * sizeof(float));
    }
}

/* `result` [rows, columns] = `x` [rows, depth] * weights + bias. Each of `panels` is [1 + depth, PANEL_COLUMNS]: the
 * bias of some columns, and then their weights. */
void multiply(
    const float *x, const float *panels, float *result, int64_t rows, int64_t depth, int64_t columns, int64_t threads
) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (int64_t block = 0; block < rows; block += BLOCK_ROWS)
        for (int64_t j = 0; j < columns; j += PANEL_COLUMNS)
            for (int64_t i = block; i < SMALLER(block + BLOCK_ROWS, rows); i += TILE_ROWS) {
                const float *bias = panels + j * (1 + depth), *panel = bias + PANEL_COLUMNS;
                multiply_tile(x + i * depth, panel, bias, result + i * columns + j, columns, rows - i, depth, columns - j);
            }
}
