// The steps of an epilogue. The including shader defines EPILOGUE as the one to apply.

#include "backends/vulkan/device/functions.glsl"

TRAIT(PLN_VK_STEPS, STEPS_TRAIT);
TRAIT(PLN_VK_STEP0, STEP0_TRAIT);
TRAIT(PLN_VK_STEP1, STEP1_TRAIT);
TRAIT(PLN_VK_STEP2, STEP2_TRAIT);
TRAIT(PLN_VK_STEP3, STEP3_TRAIT);
TRAIT(PLN_VK_STEP4, STEP4_TRAIT);
TRAIT(PLN_VK_STEP5, STEP5_TRAIT);

vec4 apply_step(int code, vec4 running, vec4 operand, float scalar) {
    bool is_swapped = (code & PLN_VK_OPERAND_IS_FIRST) != 0;
    vec4 first = is_swapped ? operand : running, second = is_swapped ? running : operand;
    precise vec4 result = apply_op(code & PLN_VK_OP_MASK, first, second, scalar);
    return round_to(dtype_of(code >> PLN_VK_STEP_DTYPE_SHIFT), result);
}

int step_code(int i) {
    int constant = i == 0   ? STEP0_TRAIT
                   : i == 1 ? STEP1_TRAIT
                   : i == 2 ? STEP2_TRAIT
                   : i == 3 ? STEP3_TRAIT
                   : i == 4 ? STEP4_TRAIT
                            : STEP5_TRAIT;
    return trait(constant, EPILOGUE.steps[i].code);
}

// On a quad along the last axis of a space, from `place`.
vec4 apply_epilogue(vec4 quad, uint count, uint place[PLN_VK_MAX_RANK], int rank) {
    [[unroll]] for (int i = 0; i < trait(STEPS_TRAIT, EPILOGUE.count); i++) {
        int code = step_code(i);
        pln_vk_array array =
            pln_vk_array(EPILOGUE.steps[i].operand.address, code >> PLN_VK_STEP_FORM_SHIFT, 0);
        vec4 operand = vec4(0);
        if (array.form != 0) {
            uint index = 0;
            [[unroll]] for (int axis = 0; axis < rank; axis++)
                index += place[axis] * EPILOGUE.steps[i].operand.strides[axis];
            operand = load_quad(array, index, count, EPILOGUE.steps[i].operand.strides[rank - 1]);
        }
        quad = apply_step(code, quad, operand, EPILOGUE.steps[i].scalar);
    }
    return quad;
}

// Applies the epilogue to a quad of a [rows, columns] result, and stores it.
void finish_quad(pln_vk_array result, uint columns, uint row, uint column, uint count, vec4 quad) {
    uint place[PLN_VK_MAX_RANK] = {row, column, 0, 0, 0, 0, 0, 0, 0};
    store_quad(result, row * columns + column, count, apply_epilogue(quad, count, place, 2));
}
