/* The layout of packed weights, and sending them to the device. Several threads each fetch a run
 * of rows into page-locked memory; the device then repacks it. */
#include <string.h>

#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/state.h"
#include "core/encoding.h"
#include "core/threads.h"

enum { UPLOAD_BYTES = 2 << 20, MAX_UPLOAD_PANELS = 4096 };

static pln_cuda_code code_of(const pln_encoding *encoding) {
    static const int8_t E2M1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    if (encoding->dense)
        return encoding->dense == PLN_F32   ? PLN_CUDA_F32
               : encoding->dense == PLN_F16 ? PLN_CUDA_F16
                                            : PLN_CUDA_BF16;
    if (encoding->code == PLN_CODE_INTEGER)
        return encoding->bits == 8 ? PLN_CUDA_INT8 : PLN_CUDA_INT2 + (encoding->bits - 2);
    if (encoding->code == PLN_CODE_TABLE)
        return memcmp(encoding->table, E2M1, sizeof E2M1) ? PLN_CUDA_TABLE : PLN_CUDA_E2M1;
    return encoding->code == PLN_CODE_E4M3 ? PLN_CUDA_E4M3 : PLN_CUDA_CODEBOOK;
}

static void describe_codes(const pln_encoding *encoding, pln_cuda_weight *layout) {
    if (layout->code == PLN_CUDA_CODEBOOK) {
        const pln_codebook *book = pln_codebook_of(encoding->code);
        layout->bits = pln_run_bits(book), layout->index_bits = book->index_bits;
        layout->indices = book->indices, layout->has_signs = book->has_signs;
    }
    /* A table's bytes are unsigned, as integer codes are. */
    if (layout->code == PLN_CUDA_TABLE || (layout->code == PLN_CUDA_CODEBOOK && !layout->has_signs))
        layout->zero_point = 128;
    for (int i = 0; i < 16; i++)
        layout->table[i / 4] |= (uint32_t)(uint8_t)(encoding->table[i] + layout->zero_point)
                                << i % 4 * 8;
    while (16 << layout->group_shift < encoding->group)
        layout->group_shift++;
}

pln_cuda_weight pln_cuda_weight_of(const pln_weight *weight, pln_address address) {
    const pln_encoding *encoding = &weight->encoding;
    pln_cuda_weight layout = {
        .address = address,
        .code = code_of(encoding),
        .bits = encoding->dense ? 8 * (int)pln_dtype_size(encoding->dense) : encoding->bits,
        .tiles = (int)pln_ceil_div(weight->columns, PLN_TILE_COLUMNS),
        .kblock_tiles = encoding->dense ? 1 : 2,
        .scale_type = encoding->scale_type,
        .offsets = encoding->has_bias          ? PLN_CUDA_BIASES
                   : encoding->has_zero_points ? PLN_CUDA_ZERO_POINTS
                                               : PLN_CUDA_ONE_ZERO_POINT,
        .zero_point = encoding->zero_point,
        .multiplier = encoding->multiplier,
    };
    if (encoding->dense) {
        layout.kblock_bytes = pln_cuda_tile_bytes(&layout);
    } else {
        describe_codes(encoding, &layout);
        pln_cuda_lay_out_kblock(&layout);
    }
    layout.panel_bytes = pln_ceil_div(layout.tiles, layout.kblock_tiles) * layout.header_bytes +
                         (int64_t)layout.tiles * pln_cuda_tile_bytes(&layout);
    layout.codebook = address + pln_ceil_div(weight->rows, PLN_PANEL_ROWS) * layout.panel_bytes;
    return layout;
}

size_t pln_cuda_weight_bytes(const pln_device *device, const pln_weight *weight) {
    (void)device;
    pln_cuda_weight layout = pln_cuda_weight_of(weight, 0);
    /* Kernels fetch whole K-blocks, so a short last one needs a tile of slack behind it. */
    size_t slack = layout.tiles % layout.kblock_tiles ? pln_cuda_tile_bytes(&layout) : 0;
    return layout.codebook + pln_cuda_codebook_bytes(&layout) + slack;
}

pln_regions pln_cuda_regions(const pln_weight *stack) {
    _Static_assert((int)PLN_PANEL_ROWS == (int)PLN_EXPERT_ROW_MULTIPLE,
                   "an expert is whole panels");
    return (pln_regions){1, {{0, (size_t)pln_cuda_weight_of(stack, 0).panel_bytes}}};
}

static void free_buffers(pln_cuda_uploader *uploader) {
    if (uploader->host)
        pln_cu.cuMemFreeHost(uploader->host);
    if (uploader->device)
        pln_cu.cuMemFree(uploader->device);
    *uploader = (pln_cuda_uploader){.stream = uploader->stream};
}

void pln_cuda_free_uploaders(pln_cuda *cuda) {
    for (int i = 0; i < PLN_CUDA_UPLOADERS; i++) {
        free_buffers(&cuda->uploaders[i]);
        if (cuda->uploaders[i].stream)
            pln_cu.cuStreamDestroy(cuda->uploaders[i].stream);
    }
}

static CUresult prepare_uploader(pln_cuda_uploader *uploader, size_t size) {
    if (uploader->size >= size)
        return CUDA_SUCCESS;
    free_buffers(uploader);
    size = pln_max(size, UPLOAD_BYTES);
    CUresult result = CUDA_SUCCESS;
    if (!uploader->stream)
        result = pln_cu.cuStreamCreate(&uploader->stream, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = pln_cu.cuMemHostAlloc(&uploader->host, size, 0);
    if (!result)
        result = pln_cu.cuMemAlloc(&uploader->device, size);
    if (!result)
        uploader->size = size;
    return result;
}

typedef struct upload {
    pln_device *device;
    const pln_weight *weight;
    pln_cuda_weight layout;
    int64_t job_rows; /* whole panels */
    pln_row_source source;
    void *user;
} upload;

static pln_status send_rows(const upload *job, pln_cuda_uploader *uploader, int64_t first,
                            int64_t count) {
    pln_cuda_repack repack = {
        .weight = job->layout,
        .from = pln_weight_rows_at(job->weight, count, (void *)(uintptr_t)uploader->device),
        .rows = count,
        .columns = job->weight->columns,
    };
    repack.weight.address += first / PLN_PANEL_ROWS * job->layout.panel_bytes;
    pln_cuda_launch launch = {
        .module = "runtime",
        .function = "repack",
        .grid = {pln_ceil_div(job->layout.tiles, job->layout.kblock_tiles),
                 pln_ceil_div(count, PLN_PANEL_ROWS)},
        .threads = 32 * job->layout.kblock_tiles,
        .arguments = &repack,
    };
    pln_cuda_recorder recorder = pln_cuda_direct(job->device->state, uploader->stream);
    size_t size = pln_weight_rows_size(job->weight, count);
    pln_status status = pln_cuda_check(
        pln_cu.cuMemcpyHtoDAsync(uploader->device, uploader->host, size, uploader->stream),
        "loading a weight");
    if (status == PLN_OK)
        status = pln_cuda_emit(&recorder, &launch);
    size_t codebook_bytes = first ? 0 : pln_cuda_codebook_bytes(&job->layout);
    if (status == PLN_OK && codebook_bytes)
        status = pln_cuda_check(
            pln_cu.cuMemcpyHtoDAsync(job->layout.codebook,
                                     pln_codebook_entries(job->weight->encoding.code),
                                     codebook_bytes, uploader->stream),
            "loading a weight");
    CUresult finished = pln_cu.cuStreamSynchronize(uploader->stream);
    return status == PLN_OK ? pln_cuda_check(finished, "loading a weight") : status;
}

static pln_status upload_rows(void *user, int worker, int64_t index) {
    const upload *job = user;
    int64_t first = index * job->job_rows, left = job->weight->rows - first;
    int64_t count = pln_min(left, job->job_rows);
    pln_cuda_uploader *uploader = &pln_cuda_enter(job->device)->uploaders[worker];
    pln_status status = pln_cuda_check(
        prepare_uploader(uploader, pln_weight_rows_size(job->weight, count)), "loading a weight");
    if (status != PLN_OK)
        return pln_cuda_leave(status);
    pln_weight_rows rows = pln_weight_rows_at(job->weight, count, uploader->host);
    status = job->source(job->user, first, count, &rows);
    return pln_cuda_leave(status == PLN_OK ? send_rows(job, uploader, first, count) : status);
}

pln_status pln_cuda_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                         pln_row_source source, void *user) {
    /* Uploads bypass the queue, which may still be using this memory's last contents. */
    pln_cuda *cuda = pln_cuda_enter(device);
    pln_status status = pln_cuda_check(pln_cu.cuStreamSynchronize(cuda->queue), "loading a weight");
    if (pln_cuda_leave(status) != PLN_OK)
        return status;

    int64_t panels = UPLOAD_BYTES / pln_weight_rows_size(weight, PLN_PANEL_ROWS);
    panels = pln_max(1, pln_min(panels, MAX_UPLOAD_PANELS));
    upload job = {
        device, weight, pln_cuda_weight_of(weight, memory->address), panels * PLN_PANEL_ROWS,
        source, user};
    int threads = (int)pln_min(device->threads, PLN_CUDA_UPLOADERS);
    pthread_mutex_lock(&cuda->uploaders_lock);
    status = pln_run_jobs(threads, pln_ceil_div(weight->rows, job.job_rows), upload_rows, &job);
    pthread_mutex_unlock(&cuda->uploaders_lock);
    return status;
}
