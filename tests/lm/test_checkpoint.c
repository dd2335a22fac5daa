/* The checkpoint reader's calls, on a small folder written here. The formats themselves are judged
 * against their own packages, in tests/python. */
#include <planish/checkpoint.h>
#include <planish/planish.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { ROWS = 3, COLUMNS = 32, PATH_BYTES = 256 };

static const char CONFIG[] = "{\"quantization\": {\"bits\": 8, \"group_size\": 32},"
                             " \"name\": \"7\", \"eps\": 0.25, \"tied\": true, \"none\": null}";
static const char HEADER[] =
    "{\"__metadata__\": {\"format\": \"mlx\"},"
    " \"w.scales\": {\"dtype\": \"F32\", \"shape\": [3, 1], \"data_offsets\": [0, 12]},"
    " \"w.biases\": {\"dtype\": \"F32\", \"shape\": [3, 1], \"data_offsets\": [12, 24]},"
    " \"norm\": {\"dtype\": \"BF16\", \"shape\": [2], \"data_offsets\": [24, 28]},"
    " \"w.weight\": {\"dtype\": \"U32\", \"shape\": [3, 8], \"data_offsets\": [28, 124]}}";
static const float SCALES[ROWS] = {0.5f, -2, 4}, BIASES[ROWS] = {1, 0, -3};
static const uint16_t NORM[] = {0x3fc0, 0xc000}; /* 1.5 and -2 */

typedef struct fixture {
    char folder[PATH_BYTES / 2], config[PATH_BYTES], weights[PATH_BYTES];
    pln_checkpoint *checkpoint;
    pln_device *device;
} fixture;

static void put(FILE *file, const void *data, size_t size) {
    assert_int_equal(fwrite(data, 1, size, file), size);
}

static void write_files(const fixture *f) {
    FILE *file = fopen(f->config, "wb");
    put(file, CONFIG, strlen(CONFIG));
    assert_int_equal(fclose(file), 0);

    file = fopen(f->weights, "wb");
    uint64_t length = strlen(HEADER);
    put(file, &length, sizeof length);
    put(file, HEADER, length);
    put(file, SCALES, sizeof SCALES);
    put(file, BIASES, sizeof BIASES);
    put(file, NORM, sizeof NORM);
    for (int code = 0; code < ROWS * COLUMNS; code++)
        put(file, &(uint8_t){(uint8_t)code}, 1);
    assert_int_equal(fclose(file), 0);
}

static int set_up(void **state) {
    static fixture f;
    f = (fixture){.folder = "checkpoint-XXXXXX"};
    *state = &f;
    assert_non_null(mkdtemp(f.folder));
    (void)snprintf(f.config, sizeof f.config, "%s/config.json", f.folder);
    (void)snprintf(f.weights, sizeof f.weights, "%s/model.safetensors", f.folder);
    write_files(&f);
    return pln_checkpoint_open(f.folder, NULL, &f.checkpoint) ||
           pln_device_open("reference", NULL, &f.device);
}

static int tear_down(void **state) {
    fixture *f = *state;
    pln_device_free(f->device);
    pln_checkpoint_free(f->checkpoint);
    return unlink(f->config) || unlink(f->weights) || rmdir(f->folder);
}

static void assert_rows_of_w(const float *values, int first, int count) {
    for (int i = 0; i < count * COLUMNS; i++) {
        int row = first + i / COLUMNS;
        assert_true(values[i] == SCALES[row] * (float)(first * COLUMNS + i) + BIASES[row]);
    }
}

static void lists_tensors_and_metadata(void **state) {
    const pln_checkpoint *checkpoint = ((fixture *)*state)->checkpoint;
    assert_string_equal(pln_checkpoint_format(checkpoint), "mlx");
    assert_string_equal(pln_checkpoint_config(checkpoint), CONFIG);
    assert_string_equal(pln_checkpoint_metadata_value(checkpoint, 0), "mlx");
    assert_null(pln_checkpoint_metadata_key(checkpoint, 1));

    assert_int_equal(pln_checkpoint_tensor_count(checkpoint), 2);
    assert_null(pln_checkpoint_tensor(checkpoint, 2));
    assert_null(pln_checkpoint_find(checkpoint, "w.scales"));
    const pln_tensor_info *info = pln_checkpoint_tensor(checkpoint, 1);
    assert_ptr_equal(pln_checkpoint_find(checkpoint, "w.weight"), info);
    assert_string_equal(info->type, "affine8/g32");
    assert_int_equal(info->shape.dims[1], COLUMNS);
    assert_int_equal(info->file_bytes, sizeof SCALES + sizeof BIASES + ROWS * COLUMNS);
}

static void loads_plain_tensors(void **state) {
    const fixture *f = *state;
    pln_tensor *norm, *w;
    float values[ROWS * COLUMNS];
    assert_false(pln_checkpoint_load_tensor(f->checkpoint, "norm", f->device, PLN_F32, &norm));
    assert_false(pln_tensor_read(norm, values, sizeof values));
    assert_true(values[0] == 1.5f && values[1] == -2);
    assert_false(pln_checkpoint_load_tensor(f->checkpoint, "w.weight", f->device, PLN_F32, &w));
    assert_false(pln_tensor_read(w, values, sizeof values));
    assert_rows_of_w(values, 0, ROWS);
    pln_tensor_free(norm);
    pln_tensor_free(w);
}

static void a_weight_outlives_its_checkpoint(void **state) {
    fixture *f = *state;
    pln_tensor *w, *ids, *rows;
    pln_load_options part = {.first_row = 1};
    assert_false(pln_checkpoint_load_weight(f->checkpoint, "w.weight", f->device, &part, &w));
    assert_int_equal(pln_tensor_shape(w).dims[0], ROWS - 1);
    pln_checkpoint_free(f->checkpoint);
    f->checkpoint = NULL;

    float values[2 * COLUMNS];
    assert_false(pln_tensor_new(f->device, PLN_I32, PLN_SHAPE(2), (int32_t[]){0, 1}, &ids));
    pln_graph *g = pln_graph_new(f->device);
    assert_false(pln_eval(g, pln_embed(g, pln_input(g, w), pln_input(g, ids)), NULL, &rows));
    assert_false(pln_tensor_read(rows, values, sizeof values));
    assert_rows_of_w(values, 1, 2);
    pln_graph_free(g);
    pln_tensor_free(rows);
    pln_tensor_free(ids);
    pln_tensor_free(w);
}

static void reads_settings(void **state) {
    const pln_checkpoint *checkpoint = ((fixture *)*state)->checkpoint;
    assert_true(pln_checkpoint_config_number(checkpoint, "quantization.group_size", -1) == 32);
    assert_true(pln_checkpoint_config_number(checkpoint, "eps", -1) == 0.25);
    assert_true(pln_checkpoint_config_number(checkpoint, "tied", -1) == 1);
    const char *const others[] = {"name", "none", "quantization", "eps.x", "eps.", "bits",
                                  "",     NULL};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_true(pln_checkpoint_config_number(checkpoint, others[i], -1) == -1);
    assert_string_equal(pln_checkpoint_config_string(checkpoint, "name", NULL), "7");
    assert_string_equal(pln_checkpoint_config_string(checkpoint, "eps", "other"), "other");
}

static void refuses_parts_that_a_weight_lacks(void **state) {
    const fixture *f = *state;
    const pln_load_options parts[] = {{.first_row = -1},
                                      {.first_row = ROWS},
                                      {.row_count = -1},
                                      {.first_row = 1, .row_count = ROWS},
                                      {.first_row = 1, .row_count = INT64_MAX}};
    pln_tensor *w;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        assert_int_equal(
            pln_checkpoint_load_weight(f->checkpoint, "w.weight", f->device, &parts[i], &w),
            PLN_ERROR_ARGUMENT);
        assert_non_null(strstr(pln_last_error(), "are not among its 3"));
    }
    assert_int_equal(pln_checkpoint_load_weight(f->checkpoint, "w.weight", f->device,
                                                &(pln_load_options){.transposed = true}, &w),
                     PLN_ERROR_UNSUPPORTED);
}

static void refuses_wrong_calls(void **state) {
    const fixture *f = *state;
    pln_checkpoint *other;
    assert_int_equal(pln_checkpoint_open(NULL, NULL, &other), PLN_ERROR_ARGUMENT);
    assert_int_equal(
        pln_checkpoint_open(f->folder, &(pln_checkpoint_options){.reserved = {1}}, &other),
        PLN_ERROR_ARGUMENT);

    pln_tensor *tensor;
    assert_int_equal(pln_checkpoint_load_weight(f->checkpoint, "x", f->device, NULL, &tensor),
                     PLN_ERROR_FORMAT);
    assert_non_null(strstr(pln_last_error(), "tensor x is missing"));
    assert_int_equal(pln_checkpoint_load_weight(f->checkpoint, "norm", f->device, NULL, &tensor),
                     PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_checkpoint_load_tensor(f->checkpoint, "norm", f->device, PLN_I32, &tensor),
                     PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_checkpoint_load_tensor(f->checkpoint, "norm", NULL, PLN_F32, &tensor),
                     PLN_ERROR_ARGUMENT);

    const int64_t ranges[][2] = {{-1, 1}, {0, 0}, {2, 2}, {INT64_MAX, INT64_MAX}};
    float values[COLUMNS];
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        assert_int_equal(pln_checkpoint_read_rows(f->checkpoint, "w.weight", ranges[i][0],
                                                  ranges[i][1], PLN_F32, values),
                         PLN_ERROR_ARGUMENT);
}

static void a_file_cut_while_open_is_an_error(void **state) {
    const fixture *f = *state;
    assert_int_equal(truncate(f->weights, sizeof HEADER + 40), 0);
    pln_tensor *w;
    assert_int_equal(pln_checkpoint_load_weight(f->checkpoint, "w.weight", f->device, NULL, &w),
                     PLN_ERROR_FORMAT);
    assert_null(w);
    assert_non_null(strstr(pln_last_error(), "model.safetensors: the file is cut short"));
    assert_int_equal(pln_checkpoint_load_tensor(f->checkpoint, "w.weight", f->device, PLN_F16, &w),
                     PLN_ERROR_FORMAT);
    assert_null(w);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(lists_tensors_and_metadata),
        TEST(loads_plain_tensors),
        TEST(a_weight_outlives_its_checkpoint),
        TEST(refuses_wrong_calls),
        TEST(reads_settings),
        TEST(refuses_parts_that_a_weight_lacks),
        TEST(a_file_cut_while_open_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
