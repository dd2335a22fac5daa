/* One case on one device: its random inputs, its guarded tensors, and its run. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>

/* All ones is NaN in every float dtype, and -1 as an index. */
enum { GUARD_BYTES = 256, POISON = 0xff };

uint32_t random_bits(uint64_t *random) {
    *random = *random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*random >> 32);
}

int32_t random_below(uint64_t *random, int64_t limit) {
    return (int32_t)((uint64_t)random_bits(random) * (uint64_t)limit >> 32);
}

float random_float(uint64_t *random, float spread) {
    return (float)(int32_t)random_bits(random) * 0x1p-31f * spread;
}

void shuffle(uint64_t *random, int32_t *values, int64_t count) {
    for (int64_t i = count - 1; i > 0; i--) {
        int32_t other = random_below(random, i + 1), value = values[i];
        values[i] = values[other];
        values[other] = value;
    }
}

int64_t elements_of(pln_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dims[axis];
    return count;
}

const char *shape_name(pln_shape shape) {
    static char names[2][PLN_MAX_RANK * 21 + 1];
    static int latest;
    char *name = names[latest ^= 1];
    size_t length = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        length += (size_t)snprintf(name + length, sizeof *names - length, "%s%" PRId64,
                                   axis ? "x" : "", shape.dims[axis]);
    return name;
}

void *trial_memory(trial *t, size_t size) {
    void *block = t->block_count < MAX_BLOCKS ? calloc(1, size + 1) : NULL;
    if (!block)
        abort();
    return t->blocks[t->block_count++] = block;
}

float *random_floats(trial *t, int64_t count, float spread) {
    float *values = trial_memory(t, (size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_float(&t->random, spread);
    return values;
}

bool trial_note(trial *t, pln_status status) {
    if (status != PLN_OK && t->status == PLN_OK) {
        t->status = status;
        (void)snprintf(t->message, sizeof t->message, "%s", pln_last_error());
    }
    return status == PLN_OK;
}

/* A view of `data`, or of poison, between guards. Unaligned ones differ from each other too. */
static guarded_tensor *add_tensor(trial *t, pln_dtype dtype, pln_shape shape, const void *data) {
    if (t->tensor_count == MAX_TENSORS)
        abort();
    guarded_tensor *tensor = &t->tensors[t->tensor_count++];
    size_t element = pln_dtype_size(dtype), bytes = (size_t)elements_of(shape) * element;
    tensor->twin = -1;
    tensor->offset = GUARD_BYTES + (t->is_unaligned ? element * (t->tensor_count % 3 + 1) : 0);
    size_t words = (tensor->offset + bytes + GUARD_BYTES + 3) / 4;
    tensor->image = trial_memory(t, words * 4);
    memset(tensor->image, POISON, words * 4);
    if (data)
        memcpy(tensor->image + tensor->offset, data, bytes);
    if (trial_note(t, pln_tensor_new(t->device, PLN_I32, PLN_SHAPE((int64_t)words), tensor->image,
                                     &tensor->whole)))
        trial_note(t, pln_tensor_view(tensor->whole, tensor->offset, dtype, shape, &tensor->view));
    return tensor;
}

pln_value raw_input(trial *t, pln_dtype dtype, pln_shape shape, const void *data) {
    return pln_input(t->g, add_tensor(t, dtype, shape, data)->view);
}

pln_value float_input(trial *t, pln_dtype dtype, pln_shape shape, const float *values) {
    if (dtype == PLN_F32)
        return raw_input(t, dtype, shape, values);
    size_t count = (size_t)elements_of(shape);
    void *elements = trial_memory(t, count * pln_dtype_size(dtype));
    trial_note(t, pln_convert(PLN_F32, values, dtype, elements, count));
    return raw_input(t, dtype, shape, elements);
}

pln_value random_input(trial *t, pln_dtype dtype, pln_shape shape, float spread) {
    return float_input(t, dtype, shape, random_floats(t, elements_of(shape), spread));
}

int expect(trial *t, pln_value value, tolerance allowed) {
    if (!trial_note(t, pln_graph_status(t->g)))
        return -1;
    guarded_tensor *tensor =
        add_tensor(t, pln_value_dtype(t->g, value), pln_value_shape(t->g, value), NULL);
    tensor->is_output = true;
    tensor->allowed = allowed;
    pln_output(t->g, tensor->view, value);
    return t->tensor_count - 1;
}

void expect_twin(trial *t, pln_value value, tolerance allowed, int output, int64_t first) {
    int added = expect(t, value, allowed);
    if (added < 0)
        return;
    t->tensors[added].twin = output;
    t->tensors[added].twin_offset = (size_t)first * pln_dtype_size(pln_value_dtype(t->g, value));
}

void expect_fault(trial *t, const char *text) {
    t->fault = text;
}

void trial_flush(trial *t) {
    pln_program *program = NULL;
    if (t->status == PLN_OK && trial_note(t, pln_compile(t->g, &t->options, &program)))
        trial_note(t, pln_run(program));
    pln_program_free(program);
    pln_graph_free(t->g);
    t->g = pln_graph_new(t->device);
}

void trial_run(trial *t, case_builder build, const void *spec) {
    t->g = pln_graph_new(t->device);
    t->options.poison = true;
    build(t, spec);
    pln_program *program = NULL;
    if (t->status != PLN_OK || !trial_note(t, pln_compile(t->g, &t->options, &program))) {
        t->fault = NULL;
        return;
    }
    trial_note(t, pln_run(program));
    pln_program_free(program);
    for (guarded_tensor *tensor = t->tensors; tensor < t->tensors + t->tensor_count; tensor++) {
        size_t bytes = pln_tensor_bytes(tensor->whole);
        tensor->result = trial_memory(t, bytes);
        trial_note(t, pln_tensor_read(tensor->whole, tensor->result, bytes));
    }
}

void trial_free(trial *t) {
    pln_graph_free(t->g);
    for (int i = 0; i < t->tensor_count; i++) {
        pln_tensor_free(t->tensors[i].view);
        pln_tensor_free(t->tensors[i].whole);
    }
    for (int i = 0; i < t->block_count; i++)
        free(t->blocks[i]);
}
