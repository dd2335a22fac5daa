/* From SPV_NV_cooperative_matrix to SPV_KHR_cooperative_matrix, instruction for instruction. A
 * standard type also says which operand of a product it is, which its sizes tell: the left is M by
 * K, the right K by N, and the sum M by N. A standard load or store takes a layout before its
 * stride, where NVIDIA's takes a boolean after it. */
#include "backends/vulkan/device/matrices.h"

#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/arguments.h"

/* Numbers from the SPIR-V specification. */
enum {
    ID_BOUND_WORD = 3,
    HEADER_WORDS = 5,
    OP_EXTENSION = 10,
    OP_CAPABILITY = 17,
    OP_TYPE_INT = 21,
    OP_CONSTANT_TRUE = 41,
    OP_CONSTANT = 43,
    OP_DECORATE = 71,
    DECORATION_SPEC_ID = 1,
    CAPABILITY_NV = 5357,
    CAPABILITY_KHR = 6022,
};
enum { OP_TYPE_NV = 5358, OP_LOAD_NV, OP_STORE_NV, OP_MULTIPLY_ADD_NV };
enum { OP_TYPE_KHR = 4456, OP_LOAD_KHR, OP_STORE_KHR, OP_MULTIPLY_ADD_KHR };
enum { USE_LEFT, USE_RIGHT, USE_SUM, USES };
enum { BY_ROWS, BY_COLUMNS };

/* The ids met so far: each is declared before its use. */
typedef struct ids {
    uint32_t m, n, truth;
    uint32_t zero; /* the first of the constants 0, 1 and 2 that are added */
} ids;

static uint32_t first_word(uint32_t op, uint32_t length) {
    return length << 16 | op;
}

static void note_ids(const uint32_t *words, uint32_t op, ids *known) {
    if (op == OP_CONSTANT_TRUE)
        known->truth = words[2];
    if (op == OP_DECORATE && words[2] == DECORATION_SPEC_ID && words[3] == PLN_VK_MATRIX_M)
        known->m = words[1];
    if (op == OP_DECORATE && words[2] == DECORATION_SPEC_ID && words[3] == PLN_VK_MATRIX_N)
        known->n = words[1];
}

static void put_layout_first(uint32_t *stride, const ids *known) {
    uint32_t layout = stride[1] == known->truth ? BY_COLUMNS : BY_ROWS;
    stride[1] = stride[0];
    stride[0] = known->zero + layout;
}

/* Rewrites an instruction in place, and returns how many words it has become. */
static uint32_t translate(uint32_t *words, ids *known) {
    uint32_t op = words[0] & 0xffff, length = words[0] >> 16;
    note_ids(words, op, known);
    if (op == OP_CAPABILITY && words[1] == CAPABILITY_NV) {
        words[1] = CAPABILITY_KHR;
    } else if (op == OP_EXTENSION && !strcmp((char *)&words[1], "SPV_NV_cooperative_matrix")) {
        static const char name[] = "SPV_KHR_cooperative_matrix"; /* in as many words */
        memcpy(&words[1], name, sizeof name);
    } else if (op == OP_TYPE_INT && words[2] == 32 && words[3] == 0) {
        for (uint32_t value = 0; value < USES; value++, length += 4)
            memcpy(words + length,
                   (uint32_t[]){first_word(OP_CONSTANT, 4), words[1], known->zero + value, value},
                   4 * sizeof *words);
    } else if (op == OP_TYPE_NV) {
        uint32_t rows = words[4], columns = words[5];
        uint32_t use = rows != known->m ? USE_RIGHT : columns == known->n ? USE_SUM : USE_LEFT;
        words[length++] = known->zero + use;
        words[0] = first_word(OP_TYPE_KHR, length);
    } else if (op == OP_LOAD_NV) {
        put_layout_first(&words[4], known);
        words[0] = first_word(OP_LOAD_KHR, length);
    } else if (op == OP_STORE_NV) {
        put_layout_first(&words[3], known);
        words[0] = first_word(OP_STORE_KHR, length);
    } else if (op == OP_MULTIPLY_ADD_NV) {
        words[0] = first_word(OP_MULTIPLY_ADD_KHR, length);
    }
    return length;
}

uint32_t *pln_vk_standardize_matrices(const uint32_t *words, size_t *bytes) {
    uint32_t *result = malloc(2 * *bytes); /* it grows by a few words */
    if (!result)
        return NULL;
    ids known = {.zero = words[ID_BOUND_WORD]};
    memcpy(result, words, HEADER_WORDS * sizeof *words);
    result[ID_BOUND_WORD] += USES;
    size_t written = HEADER_WORDS;
    for (size_t at = HEADER_WORDS; at < *bytes / sizeof *words; at += words[at] >> 16) {
        memcpy(result + written, words + at, (words[at] >> 16) * sizeof *words);
        written += translate(result + written, &known);
    }
    *bytes = written * sizeof *words;
    return result;
}
