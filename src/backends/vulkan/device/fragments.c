/* Finding out whether shaders can build matrices in their registers. */
#include "backends/vulkan/device/fragments_matrices.comp"
#include "backends/vulkan/device/lowerings.h"

enum { SIDE = 16, LANES = 32, ELEMENTS = SIDE * SIDE / LANES };

typedef struct answer {
    uint32_t left[SIDE * SIDE], right[SIDE * SIDE], sum[SIDE * SIDE];
} answer;

/* Whether each thread's first `count` elements are those that the shader describes. */
static bool is_fragment(const uint32_t *numbers, uint32_t count) {
    for (uint32_t i = 0; i < SIDE * SIDE; i++) {
        uint32_t thread = i / ELEMENTS, element = i % ELEMENTS;
        uint32_t row = thread / 4 + 8 * (element / 4);
        uint32_t column = thread % 4 * 2 + element % 2 + 8 * (element / 2 % 2);
        if (element < count && numbers[i] != row * SIDE + column)
            return false;
    }
    return true;
}

/* Once for square matrices, and again for narrow ones. */
static pln_status ask(pln_device *device, pln_address answers) {
    pln_vk_recorder recorder = {.vk = device->state};
    for (size_t i = 0; i <= recorder.vk->can.has_narrow_matrices; i++) {
        pln_vk_dispatch dispatch = {
            .shader = "fragments_matrices", .threads = LANES, .is_narrow = i, .workgroups = 1};
        pln_vk_fragments_arguments arguments = {answers + i * sizeof(answer)};
        pln_vk_emit(&recorder, &dispatch, &arguments, sizeof arguments);
    }
    pln_plan *plan = NULL;
    pln_status status = pln_vk_plan_of(device, &recorder, &plan);
    if (status != PLN_OK)
        return status;
    status = pln_vk_submit(plan, 0, NULL, 0);
    if (status == PLN_OK)
        status = pln_vk_wait(plan, 0, &(pln_fault){0});
    pln_vk_plan_free(plan);
    return status;
}

static void believe(pln_vk_abilities *can, const answer *square, const answer *narrow) {
    can->has_fragments = is_fragment(square->left, ELEMENTS) &&
                         is_fragment(square->right, ELEMENTS) && is_fragment(square->sum, ELEMENTS);
    can->has_narrow_matrices =
        can->has_narrow_matrices && can->has_fragments && is_fragment(narrow->right, ELEMENTS / 2);
    can->takes_panels |= can->has_fragments;
}

pln_status pln_vk_find_fragments(pln_device *device) {
    pln_vk *vk = device->state;
    pln_vk_abilities *can = &vk->can;
    can->has_narrow_matrices &= can->has_fragments;
    if (!can->has_fragments)
        return PLN_OK;
    pln_vk_block block = {0};
    pln_status status = pln_vk_host_block_new(vk, 2 * sizeof(answer), &block);
    if (status == PLN_OK)
        status = ask(device, block.address);
    if (status == PLN_OK)
        believe(can, (const answer *)block.mapped, (const answer *)block.mapped + 1);
    pln_vk_block_free(vk, &block);
    return status;
}
