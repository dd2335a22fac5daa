/* What the sanitizers should watch: damaged files, extreme shapes, and who keeps an image alive.
 * The pixels themselves are compared with Pillow's in tests/python. */
#include "engine/run/context.h"
#include "engine/run/images.h"
#include "image/decode.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <jpeglib.h>
#include <png.h>
#include <webp/encode.h>

enum { WIDTH = 19, HEIGHT = 11, PATCH = 4, MERGE = 2, IMAGE_TOKEN = 7 };

/* Big-endian, with one entry: a quarter turn. */
static const uint8_t EXIF[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0";
static const pln_patching PATCHING = {PATCH, MERGE, .min_pixels = 256, .max_pixels = 1 << 20};

static uint8_t noise[PLN_MAX_IMAGE_SIDE * PLN_RGBA];

static int fill_noise(void **state) {
    (void)state;
    for (uint32_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)((i * 2654435761u) >> 24);
    return 0;
}

static pln_image *new_image(int width, int height, size_t seed) {
    pln_image *image;
    assert_int_equal(pln_image_new(noise + seed, width, height, PLN_RGB, 0, &image), PLN_OK);
    return image;
}

/* The copy has no bytes to spare, so that a read past its end is seen. */
static bool decodes(const uint8_t *bytes, size_t size) {
    uint8_t *copy = malloc(size);
    assert_non_null(copy);
    memcpy(copy, bytes, size);
    pln_image *image;
    pln_status status = pln_image_decode(copy, size, NULL, &image);
    assert_true(status ? !image && pln_last_error()[0] : pln_image_pixels(image) != NULL);
    pln_image_free(image);
    free(copy);
    return status == PLN_OK;
}

static void damage(uint8_t *bytes, size_t size) {
    assert_true(decodes(bytes, size));
    for (size_t at = 1; at < size; at++) {
        assert_true(!decodes(bytes, at) || at + 2 >= size);
        bytes[at] ^= (uint8_t)(1 << at % 8);
        decodes(bytes, size);
        bytes[at] ^= (uint8_t)(1 << at % 8);
    }
}

static void damage_jpeg(J_COLOR_SPACE space, int channels, bool progressive) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = channels;
    jpeg.in_color_space = space;
    jpeg_set_defaults(&jpeg);
    if (progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, EXIF, sizeof EXIF);
    for (int y = 0; y < HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){noise + y}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    damage(bytes, size);
    free(bytes);
}

static void damaged_files_decode_or_fail_cleanly(void **state) {
    (void)state;
    damage_jpeg(JCS_RGB, PLN_RGB, true);
    damage_jpeg(JCS_CMYK, 4, false);

    uint8_t file[2048], *webp;
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_GA};
    size_t size = sizeof file;
    assert_true(png_image_write_to_memory(&png, file, &size, 0, noise, 0, NULL));
    damage(file, size);

    size = WebPEncodeRGBA(noise, WIDTH, HEIGHT, WIDTH * PLN_RGBA, 50, &webp);
    damage(webp, size);
    WebPFree(webp);
}

static void exif_is_read_only_where_it_is_whole(void **state) {
    (void)state;
    for (size_t size = 1; size <= sizeof EXIF; size++) {
        uint8_t *copy = malloc(size);
        assert_non_null(copy);
        memcpy(copy, EXIF, size);
        assert_int_equal(pln_exif_orientation(copy, size), size >= 26 ? 6 : 0);
        free(copy);
    }
}

static void every_shape_fits_every_budget(void **state) {
    (void)state;
    static const int sides[] = {1, 3, 8, 12, 100, 4000, 6000, PLN_MAX_IMAGE_SIDE};
    static const int budgets[] = {1, 2, 3, 7, 64, PLN_MAX_IMAGE_TOKENS};
    enum { SIDES = sizeof sides / sizeof *sides, BUDGETS = sizeof budgets / sizeof *budgets };
    for (int i = 0; i < SIDES * SIDES * BUDGETS; i++) {
        int width = sides[i % SIDES], height = sides[i / SIDES % SIDES];
        int budget = budgets[i / SIDES / SIDES];
        pln_grid grid = pln_fit_grid(&PATCHING, width, height, budget);
        assert_true(grid.height >= 1 && grid.width >= 1);
        assert_in_range(pln_grid_tokens(grid), 1, budget);
        if ((int64_t)width * height > PLN_MAX_IMAGE_SIDE || budget != 7)
            continue;
        uint16_t *values = calloc(pln_grid_patches(&PATCHING, grid), PATCH * PATCH * PLN_RGB * 2);
        pln_image *image = new_image(width, height, 0);
        assert_int_equal(pln_cut_patches(&PATCHING, image, grid, values), PLN_OK);
        pln_image_free(image);
        free(values);
    }
}

/* Tokens 1 to 6 are the first image, and 8 to 13 the second. The prompt alone keeps them alive. */
static pln_image_prompt place(int second_width, int second_height, size_t second_seed) {
    pln_model model = {.vision = {.image_token = IMAGE_TOKEN, .patching = PATCHING}};
    const pln_context context = {.model = &model};
    const int32_t tokens[] = {1, IMAGE_TOKEN, 2, IMAGE_TOKEN, 3};
    pln_image *images[] = {new_image(24, 16, 0),
                           new_image(second_width, second_height, second_seed)};
    pln_image_prompt prompt;
    assert_int_equal(pln_images_place(&context, tokens, 5, images, 2, 0, &prompt), PLN_OK);
    assert_int_equal(prompt.count, 15);
    pln_image_free(images[0]);
    pln_image_free(images[1]);
    return prompt;
}

static void a_prefix_is_common_only_as_far_as_its_pixels(void **state) {
    (void)state;
    pln_image_prompt prompts[] = {place(24, 16, 1), place(24, 16, 1), place(24, 16, 2),
                                  place(16, 24, 1)};
    pln_image_list list = {0};
    assert_int_equal(pln_images_common(&list, &prompts[0].list, 15), 1);
    assert_int_equal(pln_images_append(&list, &prompts[0].list, 0), PLN_OK);
    pln_image_prompt_free(&prompts[0]);
    for (int i = 1; i < 4; i++)
        assert_int_equal(pln_images_common(&list, &prompts[i].list, 15), i == 1 ? 15 : 8);

    pln_images_cut(&list, 10);
    assert_false(pln_images_overlap(&list, 10, 5));
    assert_int_equal(pln_images_common(&list, &prompts[1].list, 15), 10);
    assert_int_equal(pln_images_append(&list, &prompts[1].list, 10), PLN_OK);
    assert_int_equal(pln_images_common(&list, &prompts[1].list, 15), 15);
    assert_int_equal(list.count, 2);
    pln_images_free(&list);
    for (int i = 1; i < 4; i++)
        pln_image_prompt_free(&prompts[i]);
}

static void refuses_bad_arguments(void **state) {
    (void)state;
    pln_image *image;
    assert_int_equal(pln_image_new(NULL, 1, 1, 3, 0, &image), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_new(noise, 0, 1, 3, 0, &image), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_new(noise, 1, -1, 3, 0, &image), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_new(noise, 1, 1, 5, 0, &image), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_new(noise, 2, 2, 3, 5, &image), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_new(noise, 1 << 14, 1 << 14, 3, 0, &image), PLN_ERROR_LIMIT);
    assert_int_equal(pln_image_decode(noise, SIZE_MAX, NULL, &image), PLN_ERROR_LIMIT);
    assert_int_equal(pln_image_decode(noise, 9, NULL, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_image_load(NULL, NULL, &image), PLN_ERROR_ARGUMENT);
    assert_null(image);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_files_decode_or_fail_cleanly),
        cmocka_unit_test(exif_is_read_only_where_it_is_whole),
        cmocka_unit_test(every_shape_fits_every_budget),
        cmocka_unit_test(a_prefix_is_common_only_as_far_as_its_pixels),
        cmocka_unit_test(refuses_bad_arguments),
    };
    return cmocka_run_group_tests(tests, fill_noise, NULL);
}
