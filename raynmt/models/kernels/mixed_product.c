/* float32 states times a bfloat16 matrix, in float32. See mixed_product.py.
 *
 * As in any BLAS (Goto and van de Geijn 2008), a panel of the matrix is packed to fit the first cache, and serves
 * every row. Widening it on the way costs nothing. Each sum is taken in one order, whatever the rows and the threads. */

#include <string.h>

#include "vectors.h"

#define TILE_ROWS 6
#define VECTORS (LANES == 16 ? 4 : 2) /* With six rows, these fill the registers. */
#define COLUMNS (VECTORS * LANES)
#define DEPTH (LANES == 16 ? 128 : 256) /* Of a panel. */
#define BLOCK_ROWS (64 * TILE_ROWS)
#define BLOCK_DEPTH 768 /* So much of the states is packed at a time, to stay in the second cache. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(2), may_alias));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef float panel[DEPTH][COLUMNS];

/* A part of the matrix as it is stored. */
typedef struct { const number *first; int64_t stride; int lines, length; } region;

int64_t scratch_size(void) { return BLOCK_ROWS * BLOCK_DEPTH; }

static inline void pack_rows(panel to, region from) {
    for (int k = 0; k < from.lines; k++) {
        const number *line = from.first + k * from.stride;
        if (from.length == COLUMNS)
#pragma GCC unroll 4
            for (int j = 0; j < VECTORS; j++)
                ((floats *)to[k])[j] = (floats)(__builtin_convertvector(((halves *)line)[j], words) << 16);
        else
            for (int j = 0; j < COLUMNS; j++) to[k][j] = j < from.length ? widen(line[j]) : 0;
    }
}

/* A word holds two neighbouring numbers, so a square of words is transposed by shuffles, and then each is split. */
static inline void pack_columns(panel to, region from) {
    ints low;
    for (int lane = 0; lane < LANES; lane++) low[lane] = lane / 2 + lane % 2 * LANES;
    const int whole = from.lines == COLUMNS ? from.length / (2 * LANES) * (2 * LANES) : 0;
    for (int j = 0; j < VECTORS; j++)
        for (int k = 0; k < whole; k += 2 * LANES) {
            words square[LANES], next[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) square[i] = *(words *)(from.first + (j * LANES + i) * from.stride + k);
#pragma GCC unroll 4
            for (int round = 1; round < LANES; round *= 2) {
#pragma GCC unroll 16
                for (int i = 0; i < LANES; i++)
                    next[i] = __builtin_shuffle(square[i / 2], square[i / 2 + LANES / 2], low + i % 2 * (LANES / 2));
#pragma GCC unroll 16
                for (int i = 0; i < LANES; i++) square[i] = next[i];
            }
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                ((floats *)to[k + 2 * i])[j] = (floats)(square[i] << 16);
                ((floats *)to[k + 2 * i + 1])[j] = (floats)(square[i] & 0xffff0000);
            }
        }
    for (int k = whole; k < from.length; k++)
        for (int j = 0; j < COLUMNS; j++) to[k][j] = j < from.lines ? widen(from.first[j * from.stride + k]) : 0;
}

/* `c` [TILE_ROWS, COLUMNS] gets, or with `adds` is increased by, `a` [TILE_ROWS, DEPTH] times `b`. */
static inline void multiply_tile(float *c, int64_t stride, const float *a, const panel b, int depth, int adds) {
    floats sums[TILE_ROWS][VECTORS] = {0};
    for (int k = 0; k < depth; k++)
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 4
            for (int j = 0; j < VECTORS; j++) sums[i][j] += a[i * DEPTH + k] * ((const floats *)b[k])[j];
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 4
        for (int j = 0; j < VECTORS; j++) {
            floats *to = (floats *)(c + i * stride) + j;
            if (adds) sums[i][j] += *to;
            *to = sums[i][j];
        }
}

static region region_at(const number *weight, int64_t stride, int transposes, int64_t k, int depth, int64_t j, int width) {
    return transposes ? (region){weight + j * stride + k, stride, width, depth}
                      : (region){weight + k * stride + j, stride, depth, width};
}

/* Multiply packed rows by one panel. Meanwhile the region that is `coming` is fetched from memory. */
static void multiply_panel(
    float *c, int64_t stride, int rows, int width, const float *a, const panel b, int depth, int adds, region coming
) {
    const int tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, lines_a_tile = (coming.lines + tiles - 1) / tiles;
    for (int i = 0, line = 0; i < rows; i += TILE_ROWS, c += TILE_ROWS * stride, a += TILE_ROWS * DEPTH) {
        for (const int stop = MIN(line + lines_a_tile, coming.lines); line < stop; line++)
            for (int at = 0; at < coming.length; at += 32) __builtin_prefetch(coming.first + line * coming.stride + at, 0, 2);
        if (i + TILE_ROWS <= rows && width == COLUMNS) {
            for (int row = 0; row < TILE_ROWS; row++)
                for (int j = 0; j < COLUMNS; j += 16) __builtin_prefetch(c + row * stride + j, 1);
            multiply_tile(c, stride, a, b, depth, adds);
            continue;
        }
        float edge[TILE_ROWS][COLUMNS];
        multiply_tile(edge[0], COLUMNS, a, b, depth, 0);
        for (int row = 0; row < MIN(TILE_ROWS, rows - i); row++)
#pragma omp simd
            for (int j = 0; j < width; j++) c[row * stride + j] = adds ? c[row * stride + j] + edge[row][j] : edge[row][j];
    }
}

/* `result` [rows, outputs] = `x` [rows, inputs] times `weight`, which is [outputs, inputs] if it `transposes`. */
void multiply(
    const float *x, int64_t x_stride, const number *weight, int64_t transposes, float *result, int64_t rows,
    int64_t inputs, int64_t outputs, float *scratch, int64_t threads
) {
    const int64_t stride = transposes ? inputs : outputs, panels = (outputs + COLUMNS - 1) / COLUMNS;
    const int64_t blocks = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const int64_t block_rows = ((rows + blocks - 1) / blocks + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
#pragma omp parallel num_threads(threads)
    for (int64_t first_row = 0; first_row < rows; first_row += block_rows)
        for (int64_t first_k = 0; first_k < inputs; first_k += BLOCK_DEPTH) {
            const int count = MIN(block_rows, rows - first_row), block_depth = MIN(BLOCK_DEPTH, inputs - first_k);
            const int tiles = (count + TILE_ROWS - 1) / TILE_ROWS, padded = tiles * TILE_ROWS;
#pragma omp for
            for (int i = 0; i < padded; i++) /* The rows after the last repeat it. */
                for (int k = 0; k < block_depth; k += DEPTH) {
                    const float *from = x + (first_row + MIN(i, count - 1)) * x_stride + first_k + k;
                    memcpy(scratch + k * padded + i * DEPTH, from, MIN(DEPTH, block_depth - k) * sizeof(float));
                }
            /* Where the panels are too few to share out evenly, the rows are split too. */
            const int parts = threads > 1 && panels < 8 * threads ? MIN((tiles + 15) / 16, threads) : 1;
#pragma omp for collapse(2)
            for (int part = 0; part < parts; part++)
                for (int64_t j = 0; j < outputs; j += COLUMNS) {
                    panel b __attribute__((aligned(64)));
                    const int first = part * tiles / parts * TILE_ROWS, width = MIN(COLUMNS, outputs - j);
                    const int own = MIN((part + 1) * tiles / parts * TILE_ROWS, count) - first;
                    for (int k = 0; k < block_depth; k += DEPTH) {
                        const int depth = MIN(DEPTH, block_depth - k), next_k = k + depth < block_depth ? k + depth : 0;
                        const int64_t next_j = next_k || j + width == outputs ? j : j + width;
                        const region here = region_at(weight, stride, transposes, first_k + k, depth, j, width);
                        const region coming = region_at(
                            weight, stride, transposes, first_k + next_k, MIN(DEPTH, block_depth - next_k), next_j,
                            MIN(COLUMNS, outputs - next_j)
                        );
                        transposes ? pack_columns(b, here) : pack_rows(b, here);
                        float *c = result + (first_row + first) * outputs + j;
                        const float *a = scratch + k * padded + first * DEPTH;
                        multiply_panel(c, outputs, own, width, a, b, depth, first_k + k > 0, coming);
                    }
                }
        }
}
