/* Packing weights into the layout that weight.glsl describes. Several threads each fetch a
 * run of rows and interleave them: straight into mapped memory, or else on their way to the queue.
 */
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/state.h"
#include "common/arithmetic.h"
#include "core/arguments.h"
#include "core/encoding.h"
#include "core/threads.h"

enum { TASK_BYTES = 1 << 20, MAX_PACKERS = 16, PANEL = PLN_VK_PANEL_ROWS };
enum { CHUNK_RUNS = PLN_VK_CHUNK_COLUMNS / PLN_RUN_COLUMNS };
enum { CODES, FACTORS, BLOCK_FACTORS, REGIONS };

_Static_assert(PLN_VK_SCALE_F32 == PLN_SCALE_F32 && PLN_VK_SCALE_F16 == PLN_SCALE_F16 &&
                   PLN_VK_SCALE_BF16 == PLN_SCALE_BF16 && PLN_VK_SCALE_E8M0 == PLN_SCALE_E8M0 &&
                   PLN_VK_SCALE_E4M3 == PLN_SCALE_E4M3 &&
                   PLN_VK_SCALE_TWO_LEVEL == PLN_SCALE_TWO_LEVEL &&
                   PLN_VK_SCALE_ODD == PLN_SCALE_ODD &&
                   PLN_VK_SCALE_E4M3_BY_ROW == PLN_SCALE_E4M3_BY_ROW &&
                   PLN_VK_SHIFT_BIT == PLN_SHIFT_BIT && PLN_VK_INTEGER_CODES == PLN_CODE_INTEGER &&
                   PLN_VK_TABLE_CODES == PLN_CODE_TABLE && PLN_VK_E4M3_CODES == PLN_CODE_E4M3,
               "shaders take the encoding's own numbers");

typedef struct layout {
    const pln_codebook *book; /* or NULL */
    size_t bits, chunks;
    size_t panel_bytes[REGIONS], starts[REGIONS + 1];
} layout;

static layout layout_of(const pln_weight *weight) {
    const pln_encoding *e = &weight->encoding;
    layout l = {.bits = e->dense ? 8 * pln_dtype_size(e->dense) : (size_t)e->bits,
                .chunks = (size_t)pln_ceil_div(weight->columns, PLN_VK_CHUNK_COLUMNS)};
    size_t columns = l.chunks * PLN_VK_CHUNK_COLUMNS, entries = e->has_bias ? 2 * PANEL : PANEL;
    l.panel_bytes[CODES] = PANEL * columns * l.bits / 8;
    if (!e->dense)
        l.panel_bytes[FACTORS] =
            columns / (size_t)e->group * entries * pln_scale_bytes(e->scale_type);
    if (pln_is_codebook(e->code)) {
        l.book = pln_codebook_of(e->code);
        l.starts[CODES] = (size_t)pln_codebook_size(l.book) * sizeof(uint32_t);
        l.panel_bytes[CODES] = PANEL * columns / PLN_RUN_COLUMNS * (size_t)pln_run_bits(l.book) / 8;
    }
    if (e->scale_type == PLN_SCALE_ODD)
        l.panel_bytes[FACTORS] /= 2;
    if (e->scale_type == PLN_SCALE_E4M3_BY_ROW)
        l.panel_bytes[BLOCK_FACTORS] = PANEL * sizeof(float);
    if (e->has_zero_points)
        l.panel_bytes[BLOCK_FACTORS] = columns / (size_t)e->group * PANEL;
    if (pln_has_block_scales(e->scale_type))
        l.panel_bytes[BLOCK_FACTORS] = columns / PLN_BLOCK_COLUMNS * entries * sizeof(uint16_t);
    for (int i = 0; i < REGIONS; i++)
        l.starts[i + 1] =
            l.starts[i] + l.panel_bytes[i] * (size_t)pln_ceil_div(weight->rows, PANEL);
    return l;
}

size_t pln_vk_weight_bytes(const pln_device *device, const pln_weight *weight) {
    (void)device;
    return layout_of(weight).starts[REGIONS];
}

pln_regions pln_vk_regions(const pln_weight *stack) {
    _Static_assert((int)PANEL == (int)PLN_EXPERT_ROW_MULTIPLE, "an expert is whole panels");
    layout l = layout_of(stack);
    pln_regions regions = {0};
    for (int i = 0; i < REGIONS; i++) {
        if (l.panel_bytes[i] > 0)
            regions.at[regions.count++] = (pln_region){l.starts[i], l.panel_bytes[i]};
    }
    return regions;
}

pln_vk_weight pln_vk_packed_weight(const pln_weight *weight, pln_address address) {
    const pln_encoding *e = &weight->encoding;
    layout l = layout_of(weight);
    pln_vk_weight packed = {
        .codes = address + l.starts[CODES],
        .factors = address + l.starts[FACTORS],
        .block_factors = address + l.starts[BLOCK_FACTORS],
        .format = (int32_t)l.bits << PLN_VK_BITS_SHIFT,
        .zero_point = (float)e->zero_point,
        .multiplier = e->multiplier,
    };
    if (e->dense)
        packed.format |= PLN_VK_DENSE | (int32_t)e->dense << PLN_VK_ELEMENT_SHIFT;
    else
        packed.format |= (l.book ? PLN_VK_TABLE_CODES : (int32_t)e->code) |
                         __builtin_ctz((unsigned)e->group) << PLN_VK_GROUP_SHIFT |
                         (int32_t)e->scale_type << PLN_VK_SCALE_SHIFT |
                         e->has_bias << PLN_VK_BIAS_SHIFT |
                         (int32_t)e->has_zero_points << PLN_VK_ZERO_POINTS_SHIFT;
    if (l.book)
        packed.format |= l.book->index_bits << PLN_VK_INDEX_BITS_SHIFT |
                         l.book->indices << PLN_VK_INDICES_SHIFT |
                         l.book->has_signs << PLN_VK_SIGNS_SHIFT;
    memcpy(&packed.table_low, e->table, sizeof packed.table_low);
    memcpy(&packed.table_high, e->table + sizeof packed.table_low, sizeof packed.table_high);
    return packed;
}

static void interleave_chunk(char *target, const char *words, size_t bits, size_t slot) {
    size_t word = 0;
    for (; word + 4 <= bits; word += 4)
        memcpy(target + 4 * (PANEL * word + 4 * slot), words + 4 * word, 16);
    for (; word < bits; word++)
        memcpy(target + 4 * (PANEL * word + slot), words + 4 * word, 4);
}

static void interleave_codes(char *panel, const char *codes, size_t bytes, size_t bits,
                             size_t slot) {
    size_t chunk_bytes = 4 * bits, done = 0;
    for (; done + chunk_bytes <= bytes; done += chunk_bytes)
        interleave_chunk(panel + PANEL * done, codes + done, bits, slot);
    if (done < bytes) {
        char last[PLN_VK_CHUNK_COLUMNS * sizeof(float)] = {0};
        memcpy(last, codes + done, bytes - done);
        interleave_chunk(panel + PANEL * done, last, bits, slot);
    }
}

/* One chunk of a panel's first `count` rows, whose public words are `stride` apart. */
static char *pack_runs(char *target, const pln_codebook *book, const uint32_t *runs, size_t stride,
                       size_t count) {
    for (int which = 0; which < book->indices; which++) {
        uint64_t pending = 0;
        for (size_t i = 0, bits = 0; i < PANEL * CHUNK_RUNS; i++) {
            uint32_t run =
                i / CHUNK_RUNS < count ? runs[i / CHUNK_RUNS * stride + i % CHUNK_RUNS] : 0;
            pending |= (uint64_t)pln_run_index(book, run, which) << bits;
            bits += (size_t)book->index_bits;
            if (bits >= 32) {
                memcpy(target, &pending, 4);
                target += 4, pending >>= 32, bits -= 32;
            }
        }
    }
    for (size_t row = 0; book->has_signs && row < PANEL; row++, target += 4) {
        uint32_t signs = 0;
        for (int run = 0; run < CHUNK_RUNS && row < count; run++)
            signs |= pln_spread_signs(runs[row * stride + run]) << run;
        memcpy(target, &signs, 4);
    }
    return target;
}

static void pack_odd_scales(char *target, const uint8_t *scales, size_t groups, size_t count) {
    for (size_t group = 0; group < groups; group++, target += PANEL / 2) {
        uint64_t nibbles = 0;
        for (size_t row = 0; row < count; row++)
            nibbles |= (uint64_t)(scales[row * groups + group] % 16) << 4 * row;
        memcpy(target, &nibbles, sizeof nibbles);
    }
}

/* Two groups of one chunk have their zero points side by side. */
static void interleave_zero_points(char *panel, const uint8_t *points, size_t groups,
                                   size_t together, size_t slot) {
    for (size_t group = 0; group < groups; group++)
        panel[(group / together * PANEL + slot) * together + group % together] =
            (char)points[group];
}

/* One row's scales or biases, `size` bytes each, to every `step` bytes of the target. */
static void scatter(char *target, size_t step, const char *source, size_t bytes, size_t size) {
    for (size_t done = 0; done < bytes; done += size, target += step) {
        if (size == 1)
            *target = source[done];
        else if (size == 2)
            memcpy(target, source + done, 2);
        else
            memcpy(target, source + done, 4);
    }
}

static void interleave_factors(char *panel, const void *scales, const void *biases, size_t bytes,
                               size_t size, size_t row) {
    size_t entry = biases ? 2 * size : size;
    char *first = panel + row % PANEL * entry;
    if (scales)
        scatter(first, PANEL * entry, (const char *)scales + row * bytes, bytes, size);
    if (biases)
        scatter(first + size, PANEL * entry, (const char *)biases + row * bytes, bytes, size);
}

typedef struct packing {
    pln_device *device;
    const pln_weight *weight;
    const pln_memory *memory;
    layout layout;
    int64_t task_rows; /* whole panels */
    pln_row_source source;
    void *user;
    size_t fetched_bytes, buffer_bytes;
    char *buffers[MAX_PACKERS]; /* the rows as fetched and then, unless memory is mapped, as packed
                                 */
} packing;

/* Rows `first` to `end` of those fetched, into the panel's part of each region. */
static void pack_panel(const packing *p, const pln_weight_rows *rows, size_t first, size_t end,
                       char *panel[REGIONS]) {
    const pln_encoding *e = &p->weight->encoding;
    pln_row_bytes bytes = pln_weight_row_bytes(p->weight);
    const pln_codebook *book = p->layout.book;
    size_t runs = bytes.codes / sizeof(uint32_t);
    for (size_t run = 0; book && run < runs; run += CHUNK_RUNS)
        panel[CODES] =
            pack_runs(panel[CODES], book, (const uint32_t *)rows->codes + first * runs + run, runs,
                      end - first);
    if (e->scale_type == PLN_SCALE_ODD)
        pack_odd_scales(panel[FACTORS], (const uint8_t *)rows->scales + first * bytes.scales,
                        bytes.scales, end - first);
    for (size_t row = first; row < end; row++) {
        if (!book)
            interleave_codes(panel[CODES], (const char *)rows->codes + row * bytes.codes,
                             bytes.codes, p->layout.bits, row % PANEL);
        if (e->scale_type != PLN_SCALE_ODD)
            interleave_factors(panel[FACTORS], rows->scales, rows->biases, bytes.scales,
                               pln_scale_bytes(e->scale_type), row);
        interleave_factors(panel[BLOCK_FACTORS], rows->block_scales, rows->block_biases,
                           bytes.block_scales, sizeof(uint16_t), row);
        interleave_factors(panel[BLOCK_FACTORS], rows->row_scales, NULL, bytes.row_scales,
                           sizeof(float), row);
        if (rows->zero_points)
            interleave_zero_points(panel[BLOCK_FACTORS],
                                   rows->zero_points + row * bytes.zero_points, bytes.zero_points,
                                   e->group < PLN_VK_CHUNK_COLUMNS ? 2 : 1, row % PANEL);
    }
}

static void interleave(const packing *p, const pln_weight_rows *rows, size_t count,
                       char *targets[REGIONS]) {
    for (size_t row = 0; row < count; row += PANEL) {
        char *panel[REGIONS];
        for (int i = 0; i < REGIONS; i++)
            panel[i] = targets[i] + row / PANEL * p->layout.panel_bytes[i];
        pack_panel(p, rows, row, pln_min(row + PANEL, count), panel);
    }
}

static pln_status send_codebook(const packing *p) {
    const uint32_t *entries = pln_codebook_entries(p->weight->encoding.code);
    char *mapped = pln_vk_mapped(p->memory);
    if (!mapped)
        return pln_vk_write(p->device, p->memory, 0, entries, p->layout.starts[CODES]);
    memcpy(mapped, entries, p->layout.starts[CODES]);
    return PLN_OK;
}

static pln_status pack_rows(void *user, int worker, int64_t index) {
    packing *p = user;
    if (!p->buffers[worker] && !(p->buffers[worker] = malloc(p->buffer_bytes)))
        return pln_fail_host_memory("weight_new");
    int64_t first = index * p->task_rows, left = p->weight->rows - first;
    int64_t count = pln_min(left, p->task_rows);
    pln_weight_rows rows = pln_weight_rows_at(p->weight, count, p->buffers[worker]);
    pln_status status = p->source(p->user, first, count, &rows);
    if (status != PLN_OK)
        return status;

    char *mapped = pln_vk_mapped(p->memory), *spare = p->buffers[worker] + p->fetched_bytes;
    char *targets[REGIONS];
    size_t offsets[REGIONS], sizes[REGIONS], used = 0;
    for (int i = 0; i < REGIONS; used += sizes[i++]) {
        offsets[i] = p->layout.starts[i] + (size_t)first / PANEL * p->layout.panel_bytes[i];
        sizes[i] = (size_t)pln_ceil_div(count, PANEL) * p->layout.panel_bytes[i];
        targets[i] = mapped ? mapped + offsets[i] : spare + used;
        if (count % PANEL != 0 || p->weight->columns % PLN_VK_CHUNK_COLUMNS != 0)
            memset(targets[i], 0, sizes[i]);
    }
    interleave(p, &rows, (size_t)count, targets);
    for (int i = 0; i < REGIONS && !mapped && status == PLN_OK; i++)
        status = pln_vk_write(p->device, p->memory, offsets[i], targets[i], sizes[i]);
    return status;
}

pln_status pln_vk_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                       pln_row_source source, void *user) {
    /* Writing in place bypasses the queue, which may still be using this memory's last contents. */
    bool is_mapped = pln_vk_mapped(memory) != NULL;
    pln_status status = is_mapped ? pln_vk_finish(device->state) : PLN_OK;
    if (status != PLN_OK)
        return status;

    packing p = {device, weight, memory, layout_of(weight), .source = source, .user = user};
    int64_t all_panels = pln_ceil_div(weight->rows, PANEL);
    int64_t panel_bytes = (int64_t)p.layout.starts[REGIONS] / all_panels;
    int64_t panels = pln_ceil_div(TASK_BYTES, panel_bytes);
    panels = pln_min(panels, all_panels);
    p.task_rows = panels * PANEL;
    p.fetched_bytes = pln_weight_rows_size(weight, p.task_rows);
    p.buffer_bytes = p.fetched_bytes + (size_t)(is_mapped ? 0 : panels * panel_bytes);
    status = pln_run_jobs(pln_min(device->threads, MAX_PACKERS), pln_ceil_div(all_panels, panels),
                          pack_rows, &p);
    for (int i = 0; i < MAX_PACKERS; i++)
        free(p.buffers[i]);
    return status == PLN_OK && p.layout.book ? send_codebook(&p) : status;
}
