/* Which lowering runs each kernel, and where the barriers go. */
#include "backends/vulkan/device/lowerings.h"

#include "compiler/uses.h"
#include "core/tensor.h"

/* A pipeline takes a tenth of a second or so to compile. Programs that move fewer bytes than this
 * would never win that back, and share a few general ones. */
enum { LARGE_PROGRAM_BYTES = 24 << 20 };

static pln_vk_lowering *choose_plain(pln_op op) {
    static const pln_vk_op *const files[] = {
        pln_vk_reduction_ops, pln_vk_row_ops,       pln_vk_transform_ops, pln_vk_custom_ops,
        pln_vk_selection_ops, pln_vk_attention_ops, pln_vk_fetch_ops,     NULL};
    for (const pln_vk_op *const *file = files; *file; file++) {
        for (const pln_vk_op *row = *file; row->op != PLN_OP_NONE; row++) {
            if (row->op == op)
                return row->lowering;
        }
    }
    return NULL;
}

static pln_vk_lowering *choose_lowering(const pln_kernel *kernel) {
    static pln_vk_lowering *const kinds[] = {
        [PLN_KERNEL_MAP] = pln_vk_lower_map,         [PLN_KERNEL_NORM] = pln_vk_lower_norm,
        [PLN_KERNEL_EMBED] = pln_vk_lower_embed,     [PLN_KERNEL_PRODUCT] = pln_vk_lower_product,
        [PLN_KERNEL_HEADS] = pln_vk_lower_heads,     [PLN_KERNEL_EXPERTS] = pln_vk_lower_product,
        [PLN_KERNEL_COMBINE] = pln_vk_lower_combine, [PLN_KERNEL_CONV] = pln_vk_lower_conv,
        [PLN_KERNEL_DELTA] = pln_vk_lower_delta,
    };
    if (kernel->kind == PLN_KERNEL_PLAIN)
        return choose_plain(kernel->main.op);
    return kernel->kind < sizeof kinds / sizeof *kinds ? kinds[kernel->kind] : NULL;
}

const char *pln_vk_refuses(const pln_device *device, const pln_kernel *kernel) {
    const pln_vk *vk = device->state;
    pln_vk_lowering *lowering = choose_lowering(kernel);
    return !lowering                          ? "there is no Vulkan shader for it"
           : lowering == pln_vk_lower_product ? pln_vk_refuses_product(&vk->can, kernel)
           : lowering == pln_vk_lower_heads   ? pln_vk_refuses_heads(kernel)
                                              : NULL;
}

/* The most that it may take, since only the whole program tells which pipelines it gets. */
static size_t scratch_of(pln_vk *vk, const pln_kernel *kernel) {
    pln_vk_recorder general = {.vk = vk, .is_dry = true, .kernel = kernel}, special = general;
    special.specializes = true;
    choose_lowering(kernel)(&general, kernel);
    choose_lowering(kernel)(&special, kernel);
    return pln_max(general.scratch_bytes, special.scratch_bytes);
}

size_t pln_vk_scratch_bytes(const pln_device *device, const pln_kernel *kernel) {
    return scratch_of(device->state, kernel);
}

typedef struct range {
    pln_address address;
    size_t size;
    bool is_written;
} range;

enum { KERNEL_RANGES = PLN_MAX_READS + PLN_MAX_WRITES + 2 };

/* The memory that one kernel touches, or all those since the last barrier. */
typedef struct footprint {
    int count;
    range ranges[4 * KERNEL_RANGES];
} footprint;

static void add_range(footprint *f, pln_address address, size_t size, bool is_written) {
    if (size > 0)
        f->ranges[f->count++] = (range){address, size, is_written};
}

/* No buffer lies at address 0, so the first byte stands for every cache. */
static void find_footprint(const pln_vk_recorder *r, const pln_kernel *kernel, footprint *f) {
    pln_uses uses;
    pln_kernel_uses(kernel, &uses);
    f->count = 0;
    for (int i = 0; i < uses.read_count; i++)
        add_range(f, uses.reads[i].buffer->address, pln_buffer_bytes(uses.reads[i].buffer), false);
    for (int i = 0; i < uses.write_count; i++)
        add_range(f, uses.writes[i]->address, pln_buffer_bytes(uses.writes[i]), true);
    add_range(f, kernel->scratch, scratch_of(r->vk, kernel), true);
    add_range(f, 0, kernel->main.params.cache || kernel->main.params.expert_cache, true);
}

static bool depends_on(const footprint *later, const footprint *earlier) {
    for (const range *a = later->ranges; a < later->ranges + later->count; a++) {
        for (const range *b = earlier->ranges; b < earlier->ranges + earlier->count; b++) {
            if ((a->is_written || b->is_written) &&
                pln_ranges_overlap(a->address, a->size, b->address, b->size))
                return true;
        }
    }
    return false;
}

/* What one row may read, in 16 bits. */
static size_t most_cached_bytes(const pln_kernel *attention) {
    const pln_cache_layout *layout = &attention->main.params.cache->layout;
    return (size_t)attention->heads.page_tables->shape.dims[1] * PLN_PAGE_TOKENS * 2 *
           (size_t)(layout->heads * layout->head_size) * sizeof(uint16_t);
}

static bool is_large(const pln_kernel *kernels, size_t count) {
    size_t bytes = 0;
    for (size_t k = 0; k < count && bytes < LARGE_PROGRAM_BYTES; k++) {
        pln_uses uses;
        pln_kernel_uses(&kernels[k], &uses);
        for (int i = 0; i < uses.read_count; i++) {
            const pln_buffer *read = uses.reads[i].buffer;
            bytes += read->dtype == PLN_PACKED ? pln_vk_weight_bytes(NULL, read->weight)
                                               : pln_buffer_bytes(read);
        }
        if (kernels[k].main.op == PLN_OP_CACHE_ATTENTION)
            bytes += most_cached_bytes(&kernels[k]);
        for (int i = 0; i < uses.write_count; i++)
            bytes += pln_buffer_bytes(uses.writes[i]);
    }
    return bytes >= LARGE_PROGRAM_BYTES;
}

void pln_vk_lower_all(pln_vk_recorder *r, const pln_kernel *kernels, size_t count) {
    pln_vk_tuning tuning = r->vk->can.tuning;
    r->specializes =
        tuning == PLN_VK_TUNE_ALL || (tuning == PLN_VK_TUNE_LARGE && is_large(kernels, count));
    footprint running = {0}, own;
    for (const pln_kernel *kernel = kernels; kernel < kernels + count && r->status == PLN_OK;
         kernel++) {
        find_footprint(r, kernel, &own);
        r->needs_barrier = running.count > 3 * KERNEL_RANGES || depends_on(&own, &running);
        if (r->needs_barrier)
            running.count = 0;
        for (int i = 0; i < own.count; i++)
            running.ranges[running.count++] = own.ranges[i];
        r->kernel = kernel;
        r->scratch_bytes = 0;
        choose_lowering(kernel)(r, kernel);
    }
}
