#include "weights.h"

#include <stdio.h>

const pln_encoding common_encodings[8] = {
    {.dense = PLN_BF16},
    {.bits = 4, .group = 64, .scale_type = PLN_SCALE_BF16, .has_bias = true},
    {.bits = 8, .group = 64, .scale_type = PLN_SCALE_F16, .has_bias = true},
    {.bits = 4, .group = 32, .scale_type = PLN_SCALE_F16, .zero_point = 8},
    {.dense = PLN_F16},
    {.dense = PLN_F32},
    {.bits = 4, .group = 32, .scale_type = PLN_SCALE_TWO_LEVEL, .has_bias = true},
    {.bits = 6, .group = 16, .scale_type = PLN_SCALE_TWO_LEVEL, .zero_point = 32},
};

#define FP4                                                                                        \
    .bits = 4, .code = PLN_CODE_TABLE,                                                             \
    .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
#define IQ4                                                                                        \
    .bits = 4, .group = 32, .code = PLN_CODE_TABLE,                                                \
    .table = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
#define I_QUANT(book, columns)                                                                     \
    {                                                                                              \
        .bits = 4, .group = (columns), .code = PLN_CODE_##book, .scale_type = PLN_SCALE_ODD,       \
        .multiplier = 0.125f                                                                       \
    }
#define MLX(width)                                                                                 \
    { .bits = (width), .group = 64, .scale_type = PLN_SCALE_BF16, .has_bias = true }

const pln_encoding file_encodings[30] = {
    {.bits = 4, .group = 128, .scale_type = PLN_SCALE_F16, .has_zero_points = true},
    {.bits = 4, .group = 128, .scale_type = PLN_SCALE_BF16, .has_zero_points = true},
    {.bits = 4, .group = 64, .scale_type = PLN_SCALE_F16, .has_zero_points = true},
    {.bits = 4, .group = 32, .scale_type = PLN_SCALE_F16, .has_zero_points = true},
    {.bits = 4, .group = 32, .scale_type = PLN_SCALE_BF16, .has_zero_points = true},
    {.bits = 4, .group = 32, .scale_type = PLN_SCALE_BF16, .zero_point = 8},
    {.bits = 8, .group = 128, .code = PLN_CODE_E4M3, .scale_type = PLN_SCALE_F32},
    {.bits = 8, .group = 128, .code = PLN_CODE_E4M3, .scale_type = PLN_SCALE_BF16},
    {.bits = 8, .group = 32, .code = PLN_CODE_E4M3, .scale_type = PLN_SCALE_E8M0},
    {FP4, .group = 32, .scale_type = PLN_SCALE_E8M0, .multiplier = 0.5f},
    {FP4, .group = 16, .scale_type = PLN_SCALE_E4M3, .multiplier = 0.37f},
    {FP4, .group = 16, .scale_type = PLN_SCALE_E4M3_BY_ROW, .multiplier = 0.5f},
    {.bits = 2, .group = 16, .scale_type = PLN_SCALE_TWO_LEVEL, .has_bias = true},
    {.bits = 3, .group = 16, .scale_type = PLN_SCALE_TWO_LEVEL, .zero_point = 4},
    {.bits = 5, .group = 32, .scale_type = PLN_SCALE_TWO_LEVEL, .has_bias = true},
    {IQ4, .scale_type = PLN_SCALE_F16},
    {IQ4, .scale_type = PLN_SCALE_TWO_LEVEL},
    MLX(2),
    MLX(3),
    MLX(5),
    MLX(6),
    I_QUANT(IQ1, 32),
    I_QUANT(IQ1, 16),
    I_QUANT(IQ2_XXS, 32),
    I_QUANT(IQ2_XS, 16),
    I_QUANT(IQ2_S, 16),
    I_QUANT(IQ3_XXS, 32),
    I_QUANT(IQ3_S, 32),
    {.bits = 4, .group = 128, .code = PLN_CODE_TERNARY, .scale_type = PLN_SCALE_F16},
    {.bits = 2, .group = 128, .scale_type = PLN_SCALE_F16, .zero_point = 1},
};

/* For inputs within 1 and a weight row of L2 norm `norm`. Rounding errors add up as a random walk.
 * In f32 that is under sqrt(K) roundoffs. With int8 inputs its deviation is norm / 127 / sqrt(12),
 * which bf16 inputs and weights together do not reach; allow six and a half deviations. */
tolerance product_tolerance(pln_precision precision, int depth, double norm) {
    double error =
        precision == PLN_EXACT ? ROUNDOFF * (16 + 4 * sqrt(depth)) : 6.5 / 127 / sqrt(12);
    return WITHIN(0, error * norm);
}

static pln_encoding with_code(int variant) {
    static const int widths[] = {4, 8, 2, 3, 5, 6};
    if (variant < COUNT(widths))
        return (pln_encoding){.bits = widths[variant]};
    if (variant == COUNT(widths))
        return (pln_encoding){.bits = 8, .code = PLN_CODE_E4M3};
    return (pln_encoding){
        .bits = 4,
        .code = PLN_CODE_TABLE,
        .table = {-128, -90, -61, -40, -23, -11, -3, 0, 2, 7, 17, 31, 50, 73, 101, 127},
    };
}

int list_encodings(pln_encoding encodings[MAX_ENCODINGS]) {
    enum { CODE_VARIANTS = 8, GROUP_SIZES = 4, SCALE_TYPES = 6 };
    int count = 0;
    for (int i = 0; i < COUNT(float_dtypes); i++)
        encodings[count++] = (pln_encoding){.dense = float_dtypes[i]};
    uint64_t random = 1;
    for (int i = 0; i < CODE_VARIANTS * GROUP_SIZES * SCALE_TYPES * 2; i++) {
        pln_encoding e = with_code(i % CODE_VARIANTS);
        e.group = 16 << i / CODE_VARIANTS % GROUP_SIZES;
        e.scale_type = (pln_scale_type)(i / (CODE_VARIANTS * GROUP_SIZES) % SCALE_TYPES);
        e.has_bias = i >= CODE_VARIANTS * GROUP_SIZES * SCALE_TYPES;
        if (e.has_bias && (e.scale_type == PLN_SCALE_E8M0 || e.scale_type == PLN_SCALE_E4M3))
            continue;
        /* Files mostly centre the codes or have a bias, but any zero point goes with either. */
        if (e.code == PLN_CODE_INTEGER)
            e.zero_point = random_below(&random, 4) == 0 ? 1 : e.has_bias ? 0 : 1 << (e.bits - 1);
        if (random_below(&random, 4) == 0)
            e.multiplier = 0.37f;
        encodings[count++] = e;
    }
    for (int i = 0; i < 6 * GROUP_SIZES; i++) {
        pln_encoding e = with_code(i % 6);
        e.group = 16 << i / 6;
        e.scale_type = (pln_scale_type)((i + i / 6) % 3);
        e.has_zero_points = true;
        encodings[count++] = e;
    }
    for (int i = 0; i < 2 * CODE_VARIANTS; i++) {
        pln_encoding e = with_code(i / 2);
        e.group = 16 << (i + i / 4) % GROUP_SIZES;
        e.scale_type = i % 2 ? PLN_SCALE_ODD : PLN_SCALE_E4M3_BY_ROW;
        encodings[count++] = e;
    }
    for (int code = PLN_CODE_IQ1; code <= PLN_CODE_TERNARY; code++)
        encodings[count++] = (pln_encoding){.bits = 4,
                                            .code = (pln_code)code,
                                            .group = 16 << code % GROUP_SIZES,
                                            .scale_type = (pln_scale_type)(code % 8)};
    for (int i = 0; i < COUNT(file_encodings); i++)
        encodings[count++] = file_encodings[i];
    return count;
}

const char *encoding_name(const pln_encoding *e) {
    static const char *const codes[] = {"int",     "table",  "float",    "iq1/",   "iq2_xxs/",
                                        "iq2_xs/", "iq2_s/", "iq3_xxs/", "iq3_s/", "ternary/"};
    static const char *const scales[] = {"f32",  "f16",       "bf16", "e8m0",
                                         "e4m3", "two-level", "odd",  "e4m3-by-row"};
    static char name[64];
    if (e->dense)
        return pln_dtype_name(e->dense);
    (void)snprintf(name, sizeof name, "%s%d-%d/g%d/%s%s%s", codes[e->code], e->bits, e->zero_point,
                   e->group, scales[e->scale_type], e->multiplier != 0 ? "*m" : "",
                   e->has_bias          ? "+bias"
                   : e->has_zero_points ? "-zeros"
                                        : "");
    return name;
}

int64_t fit_columns(const pln_encoding *e, int64_t columns) {
    bool has_blocks = e->scale_type == PLN_SCALE_TWO_LEVEL || e->scale_type == PLN_SCALE_ODD ||
                      e->code >= PLN_CODE_IQ1;
    int64_t unit = e->dense ? 1 : has_blocks ? PLN_BLOCK_COLUMNS : e->group;
    return (columns + unit - 1) / unit * unit;
}

/* One of a weight's host arrays. */
typedef struct array {
    unsigned char *bytes;
    size_t row_bytes;
} array;

enum { CODES, SCALES, BIASES, BLOCK_SCALES, BLOCK_BIASES, ZERO_POINTS, ROW_SCALES, ARRAY_COUNT };

static array float_array(trial *t, pln_dtype dtype, int64_t rows, int64_t columns, float spread) {
    size_t row_bytes = (size_t)columns * pln_dtype_size(dtype);
    array a = {trial_memory(t, (size_t)rows * row_bytes), row_bytes};
    (void)pln_convert(PLN_F32, random_floats(t, rows * columns, spread), dtype, a.bytes,
                      (size_t)(rows * columns));
    return a;
}

/* Bytes from `least` to least + range - 1. */
static array byte_array(trial *t, int64_t rows, int64_t columns, int least, int range) {
    array a = {trial_memory(t, (size_t)(rows * columns)), (size_t)columns};
    for (int64_t i = 0; i < rows * columns; i++)
        a.bytes[i] = (unsigned char)(least + random_below(&t->random, range));
    return a;
}

/* Scales or biases of about `spread`, of either sign where the type has one. */
static void make_factors(trial *t, const pln_encoding *e, int64_t rows, int64_t columns,
                         float spread, array *factors, array *block_factors) {
    int64_t groups = columns / e->group;
    if (e->scale_type <= PLN_SCALE_BF16) {
        *factors = float_array(t, float_dtypes[e->scale_type], rows, groups, spread);
    } else if (e->scale_type == PLN_SCALE_E8M0) {
        *factors = byte_array(t, rows, groups, 125 + ilogbf(spread), 4);
    } else if (e->scale_type == PLN_SCALE_E4M3 || e->scale_type == PLN_SCALE_E4M3_BY_ROW) {
        *factors = byte_array(t, rows, groups, 0, 32);
        for (int64_t i = 0; i < rows * groups; i += 3)
            factors->bytes[i] |= 0x80;
    } else {
        *factors = byte_array(t, rows, groups, 0, e->scale_type == PLN_SCALE_ODD ? 16 : 256);
        *block_factors = float_array(t, PLN_F16, rows, columns / PLN_BLOCK_COLUMNS, spread / 64);
    }
}

static void make_arrays(trial *t, const pln_encoding *e, int64_t rows, int64_t columns,
                        array arrays[ARRAY_COUNT]) {
    if (e->dense) {
        arrays[CODES] = float_array(t, e->dense, rows, columns, 1);
        return;
    }
    arrays[CODES] = byte_array(t, rows, columns * e->bits / 8, 0, 256);
    for (int64_t i = 0; e->code == PLN_CODE_E4M3 && i < rows * columns; i++) {
        if ((arrays[CODES].bytes[i] & 0x7f) == 0x7f) /* NaN */
            arrays[CODES].bytes[i]--;
    }
    float largest_code = e->code == PLN_CODE_INTEGER ? (float)(1 << e->bits) : 128;
    make_factors(t, e, rows, columns, 1 / largest_code, &arrays[SCALES], &arrays[BLOCK_SCALES]);
    if (e->has_bias)
        make_factors(t, e, rows, columns, 0.5f, &arrays[BIASES], &arrays[BLOCK_BIASES]);
    if (e->has_zero_points)
        arrays[ZERO_POINTS] = byte_array(t, rows, columns / e->group, 0, 1 << e->bits);
    if (e->scale_type == PLN_SCALE_E4M3_BY_ROW)
        arrays[ROW_SCALES] = float_array(t, PLN_F32, rows, 1, 1);
}

static pln_status copy_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    const array *arrays = user;
    void *targets[] = {rows->codes,        rows->scales,      rows->biases,    rows->block_scales,
                       rows->block_biases, rows->zero_points, rows->row_scales};
    for (int i = 0; i < ARRAY_COUNT; i++) {
        if (arrays[i].bytes)
            memcpy(targets[i], arrays[i].bytes + (size_t)first * arrays[i].row_bytes,
                   (size_t)count * arrays[i].row_bytes);
    }
    return PLN_OK;
}

static double largest_norm(trial *t, const pln_encoding *e, int64_t rows, int64_t columns,
                           const array arrays[ARRAY_COUNT]) {
    pln_weight_rows host = {
        .codes = arrays[CODES].bytes,
        .scales = arrays[SCALES].bytes,
        .biases = arrays[BIASES].bytes,
        .block_scales = (uint16_t *)arrays[BLOCK_SCALES].bytes,
        .block_biases = (uint16_t *)arrays[BLOCK_BIASES].bytes,
        .zero_points = arrays[ZERO_POINTS].bytes,
        .row_scales = (float *)arrays[ROW_SCALES].bytes,
    };
    /* Long rows have much the same norm, so a few tell enough. */
    rows = rows > 16 && columns > 1024 ? 16 : rows;
    float *values = trial_memory(t, (size_t)(rows * columns) * sizeof *values);
    assert_ok(pln_weight_decode(e, &host, rows, columns, values));
    double largest = 0;
    for (int64_t row = 0; row < rows; row++) {
        double squares = 0;
        for (int64_t i = row * columns; i < (row + 1) * columns; i++)
            squares += (double)values[i] * values[i];
        largest = fmax(largest, squares);
    }
    return sqrt(largest);
}

pln_tensor *new_stack(trial *t, const pln_encoding *encoding, pln_shape shape, double *norm) {
    int64_t columns = shape.dims[shape.rank - 1], rows = elements_of(shape) / columns;
    array arrays[ARRAY_COUNT] = {0};
    make_arrays(t, encoding, rows, columns, arrays);
    if (norm)
        *norm = largest_norm(t, encoding, rows, columns, arrays);
    pln_tensor *weight;
    trial_note(t, pln_weight_new(t->device, encoding, shape, copy_rows, arrays, &weight));
    return weight;
}

pln_value random_stack(trial *t, const pln_encoding *encoding, pln_shape shape, double *norm) {
    pln_tensor *weight = new_stack(t, encoding, shape, norm);
    pln_value value = pln_input(t->g, weight);
    pln_tensor_free(weight);
    return value;
}

pln_value random_weight(trial *t, const pln_encoding *encoding, int64_t rows, int64_t columns,
                        double *norm) {
    return random_stack(t, encoding, PLN_SHAPE(rows, columns), norm);
}
