/* Writes MLX's affine format. The header is laid out first, so that threads can each take a few
 * rows, quantise them and write them straight to their place. */
#include "quantize/quantize.h"
#include "support/json_writer.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_ELEMENTS = 1 << 18, MAX_THREADS = 64 };

typedef struct planned_tensor {
    const pln_tensor_info *info;
    int64_t rows, columns;
    bool quantised;
    uint64_t data, scales, biases; /* offsets from the end of the header */
} planned_tensor;

typedef struct writer {
    const pln_checkpoint *checkpoint;
    const quantize_settings *settings;
    staged_file file;
    planned_tensor *tensors;
    size_t count;
    uint64_t data_start, data_bytes;

    pthread_mutex_t lock; /* over all that follows */
    size_t next_tensor;
    int64_t next_row;
    pln_status status;
    char message[1024];
} writer;

typedef struct piece {
    const planned_tensor *tensor;
    int64_t first, rows;
} piece;

/* The header */

static void put_integers(pln_json_writer *header, const char *key, pln_shape integers) {
    pln_json_open_array(header, key);
    for (int i = 0; i < integers.rank; i++)
        pln_json_put_integer(header, NULL, integers.dims[i]);
    pln_json_close_array(header);
}

/* Gives an array the next free bytes. PLN_I32 stands for words of codes. */
static bool add_array(writer *w, pln_json_writer *header, const char *name, pln_dtype dtype,
                      pln_shape shape, uint64_t *offset) {
    static const char *const NAMES[] = {
        [PLN_F32] = "F32", [PLN_F16] = "F16", [PLN_BF16] = "BF16", [PLN_I32] = "U32"};
    uint64_t bytes = pln_dtype_size(dtype);
    for (int axis = 0; axis < shape.rank; axis++)
        bytes *= (uint64_t)shape.dims[axis];
    *offset = w->data_bytes;
    w->data_bytes += bytes;

    pln_json_open_object(header, name);
    pln_json_put_text(header, "dtype", NAMES[dtype]);
    put_integers(header, "shape", shape);
    put_integers(header, "data_offsets", PLN_SHAPE((int64_t)*offset, (int64_t)w->data_bytes));
    pln_json_close_object(header);
    return header->status == PLN_OK;
}

static pln_shape with_columns(pln_shape shape, int64_t columns) {
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

static bool add_group_array(writer *w, pln_json_writer *header, const planned_tensor *tensor,
                            const char *weight, const char *part, uint64_t *offset) {
    char *name;
    if (asprintf(&name, "%.*s.%s", (int)(strrchr(weight, '.') - weight), weight, part) < 0)
        return false;
    pln_shape shape = with_columns(tensor->info->shape, tensor->columns / w->settings->group);
    bool added = add_array(w, header, name, tensor->info->encoding.dense, shape, offset);
    free(name);
    return added;
}

/* A checkpoint shows a text model under its own names, and MLX wants it beside the other parts.
 * The caller frees the name, which is NULL if memory ran out. */
static char *written_name(const quantize_settings *settings, const char *name) {
    static const struct {
        const char *from, *to;
    } PREFIXES[] = {
        {"model.visual.", "vision_tower."},
        {"model.vision_tower.", "vision_tower."},
        {"model.multi_modal_projector.", "multi_modal_projector."},
        {"model.", "language_model.model."},
        {"lm_head.", "language_model.lm_head."},
    };
    for (size_t i = 0; settings->nested && i < sizeof PREFIXES / sizeof *PREFIXES; i++) {
        size_t length = strlen(PREFIXES[i].from);
        char *renamed;
        if (strncmp(name, PREFIXES[i].from, length) == 0)
            return asprintf(&renamed, "%s%s", PREFIXES[i].to, name + length) < 0 ? NULL : renamed;
    }
    return strdup(name);
}

/* As in mlx-lm, matrices and stacks of experts are quantised, embeddings too. Routers and vision
 * towers are small and suffer most from rounding, so they stay as they are. */
static bool is_worth_quantising(const char *name, int rank) {
    static const char *const KEPT[] = {".mlp.gate.", ".shared_expert_gate.", "vision_tower.",
                                       "multi_modal_projector."};
    for (size_t i = 0; i < sizeof KEPT / sizeof *KEPT; i++)
        if (strstr(name, KEPT[i]))
            return false;
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, ".weight") == 0 &&
           rank == (strstr(name, ".switch_mlp.") ? 3 : 2);
}

static bool plan_tensor(writer *w, pln_json_writer *header, const pln_tensor_info *info,
                        const char *name) {
    planned_tensor *tensor = &w->tensors[w->count++];
    const pln_shape *shape = &info->shape;
    *tensor = (planned_tensor){.info = info, .rows = 1, .columns = 1};
    for (int axis = 0; axis < shape->rank; axis++)
        *(axis == shape->rank - 1 ? &tensor->columns : &tensor->rows) *= shape->dims[axis];
    tensor->quantised =
        is_worth_quantising(name, shape->rank) && tensor->columns % w->settings->group == 0;
    if (!tensor->quantised)
        return add_array(w, header, name, info->encoding.dense, *shape, &tensor->data);

    pln_shape words = with_columns(*shape, tensor->columns * w->settings->bits / 32);
    return add_array(w, header, name, PLN_I32, words, &tensor->data) &&
           add_group_array(w, header, tensor, name, "scales", &tensor->scales) &&
           add_group_array(w, header, tensor, name, "biases", &tensor->biases);
}

static pln_status plan_tensors(writer *w, pln_json_writer *header) {
    size_t count = pln_checkpoint_tensor_count(w->checkpoint);
    w->tensors = calloc(count + 1, sizeof *w->tensors);
    if (!w->tensors)
        return pln_out_of_memory();
    pln_json_open_object(header, NULL);
    pln_json_open_object(header, "__metadata__");
    pln_json_put_text(header, "format", "mlx");
    pln_json_close_object(header);

    bool any_quantised = false;
    for (size_t i = 0; i < count; i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(w->checkpoint, i);
        if (w->settings->drop_head && strcmp(info->name, "lm_head.weight") == 0)
            continue;
        if (!info->encoding.dense || info->file_bytes == 0)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is empty, or is not f32, f16 or bf16",
                            info->name);
        char *name = written_name(w->settings, info->name);
        bool planned = name && plan_tensor(w, header, info, name);
        free(name);
        if (!planned)
            return pln_out_of_memory();
        any_quantised |= w->tensors[w->count - 1].quantised;
    }
    if (!any_quantised)
        return pln_fail(PLN_ERROR_ARGUMENT, "no matrix has rows that divide into groups of %d",
                        w->settings->group);
    pln_json_close_object(header);
    return header->status;
}

static pln_status write_header(writer *w, const char *text, size_t length) {
    uint64_t padded = (length + 7) / 8 * 8;
    w->data_start = sizeof padded + padded;
    pln_status status = staged_file_write(&w->file, sizeof padded, text, length);
    if (status == PLN_OK)
        status = staged_file_write(&w->file, sizeof padded + length, "       ", padded - length);
    return status;
}

/* The file's first word goes last, so that what a killed run leaves cannot pass for a model. */
static pln_status write_header_length(const writer *w) {
    uint64_t length = w->data_start - sizeof length;
    return staged_file_write(&w->file, 0, &length, sizeof length);
}

/* The numbers */

/* MLX's rule: the group's largest magnitude is code 0, and the step is nudged so that zero is a
 * code too. Returns false if a value is not finite. */
static bool choose_grid(const float *values, int count, int bits, float *scale, float *bias) {
    float least = values[0], most = values[0];
    bool finite = true;
    for (int i = 0; i < count; i++) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
        finite &= isfinite(values[i]) != 0;
    }
    float step = fmaxf((most - least) / (float)((1 << bits) - 1), 1e-7f);
    bool from_least = fabsf(least) > fabsf(most);
    float edge = from_least ? least : most;
    step = from_least ? step : -step;
    float steps_to_zero = rintf(edge / step);
    *scale = steps_to_zero != 0 ? edge / steps_to_zero : step;
    *bias = steps_to_zero != 0 ? edge : 0;
    return finite;
}

static void pack_group(const float *values, int count, int bits, float scale, float bias,
                       uint8_t *codes) {
    float top = (float)((1 << bits) - 1), inverse = scale != 0 ? 1 / scale : 0;
    for (int first = 0; first < count; first += 8) {
        uint64_t word = 0;
        for (int i = 0; i < 8; i++) {
            float code = (values[first + i] - bias) * inverse;
            code = code > 0 ? code : 0;
            word |= (uint64_t)(int)((code < top ? code : top) + 0.5f) << i * bits;
        }
        memcpy(codes + first / 8 * bits, &word, (size_t)bits);
    }
}

/* Rounds a grid to the file's dtype, and keeps the rounded values: codes chosen for the grid as it
 * will be read lie nearer the weights. */
static pln_status round_in_place(float *values, size_t count, pln_dtype dtype, void *stored) {
    pln_status status = pln_convert(PLN_F32, values, dtype, stored, count);
    return status == PLN_OK ? pln_convert(dtype, stored, PLN_F32, values, count) : status;
}

static pln_status write_data(const writer *w, uint64_t offset, const void *data, size_t size) {
    return staged_file_write(&w->file, w->data_start + offset, data, size);
}

/* `room` has two floats an element: the values, then the grids, stored grids and codes. */
static pln_status quantise_piece(const writer *w, piece p, float *room) {
    const planned_tensor *tensor = p.tensor;
    int bits = w->settings->bits, group = w->settings->group;
    pln_dtype dtype = tensor->info->encoding.dense;
    size_t groups = (size_t)(p.rows * tensor->columns / group), size = pln_dtype_size(dtype);
    size_t group_bytes = (size_t)(group * bits / 8);
    float *values = room, *scales = values + groups * (size_t)group, *biases = scales + groups;
    uint8_t *stored = (uint8_t *)(biases + groups), *codes = stored + 2 * groups * size;

    pln_status status = pln_checkpoint_read_rows(w->checkpoint, tensor->info->name, p.first, p.rows,
                                                 PLN_F32, values);
    for (size_t g = 0; status == PLN_OK && g < groups; g++) {
        if (!choose_grid(values + g * (size_t)group, group, bits, &scales[g], &biases[g]))
            status = pln_fail(PLN_ERROR_FORMAT, "%s holds NaN or infinity", tensor->info->name);
    }
    if (status == PLN_OK)
        status = round_in_place(scales, 2 * groups, dtype, stored);
    if (status != PLN_OK)
        return status;
    for (size_t g = 0; g < groups; g++)
        pack_group(values + g * (size_t)group, group, bits, scales[g], biases[g],
                   codes + g * group_bytes);

    uint64_t before = (uint64_t)(p.first * tensor->columns / group);
    status = write_data(w, tensor->data + before * group_bytes, codes, groups * group_bytes);
    if (status == PLN_OK)
        status = write_data(w, tensor->scales + before * size, stored, groups * size);
    if (status == PLN_OK)
        status =
            write_data(w, tensor->biases + before * size, stored + groups * size, groups * size);
    return status;
}

static pln_status copy_piece(const writer *w, piece p, void *room) {
    const pln_tensor_info *info = p.tensor->info;
    size_t row_bytes = (size_t)p.tensor->columns * pln_dtype_size(info->encoding.dense);
    pln_status status = pln_checkpoint_read_rows(w->checkpoint, info->name, p.first, p.rows,
                                                 info->encoding.dense, room);
    if (status != PLN_OK)
        return status;
    return write_data(w, p.tensor->data + (uint64_t)p.first * row_bytes, room,
                      (size_t)p.rows * row_bytes);
}

/* The threads */

/* Records how the caller's last piece went, and hands out the next; none after a failure. */
static piece next_piece(writer *w, pln_status last) {
    if (last == PLN_OK)
        last = cli_check_signals();
    piece p = {0};
    pthread_mutex_lock(&w->lock);
    if (last != PLN_OK && w->status == PLN_OK) {
        w->status = last;
        (void)snprintf(w->message, sizeof w->message, "%s", pln_last_error());
        w->next_tensor = w->count;
    }
    if (w->next_tensor < w->count) {
        const planned_tensor *tensor = &w->tensors[w->next_tensor];
        int64_t most = PIECE_ELEMENTS / tensor->columns + 1, left = tensor->rows - w->next_row;
        p = (piece){tensor, w->next_row, left < most ? left : most};
        w->next_row += p.rows;
        if (p.rows == left) {
            w->next_tensor++;
            w->next_row = 0;
            cli_progress("quantising: %zu of %zu tensors", w->next_tensor, w->count);
        }
    }
    pthread_mutex_unlock(&w->lock);
    return p;
}

static void *work(void *shared) {
    writer *w = shared;
    pln_status status = PLN_OK;
    for (piece p; (p = next_piece(w, status)).tensor;) {
        float *room = malloc((size_t)(p.rows * p.tensor->columns) * 2 * sizeof *room);
        if (!room)
            status = pln_out_of_memory();
        else
            status = p.tensor->quantised ? quantise_piece(w, p, room) : copy_piece(w, p, room);
        free(room);
    }
    return NULL;
}

static pln_status write_tensors(writer *w) {
    pthread_t threads[MAX_THREADS];
    int started = 0;
    while (started + 1 < w->settings->threads && started < MAX_THREADS &&
           pthread_create(&threads[started], NULL, work, w) == 0)
        started++;
    work(w);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return w->status == PLN_OK ? PLN_OK : pln_fail(w->status, "%s", w->message);
}

pln_status quantize_weights(const pln_checkpoint *checkpoint, const quantize_settings *settings,
                            const staged_folder *folder, uint64_t *bytes) {
    writer w = {.checkpoint = checkpoint, .settings = settings, .lock = PTHREAD_MUTEX_INITIALIZER};
    pln_json_writer header = {0};
    pln_status status = staged_file_open(folder, "model.safetensors", &w.file);
    if (status == PLN_OK)
        status = plan_tensors(&w, &header);
    if (status == PLN_OK)
        status = write_header(&w, header.text.data, header.text.size);
    if (status == PLN_OK)
        status = write_tensors(&w);
    if (status == PLN_OK)
        status = write_header_length(&w);
    *bytes = w.data_start + w.data_bytes;
    pln_bytes_free(&header.text);
    free(w.tensors);
    return staged_file_close(&w.file, status);
}
