/* The images of a sequence: which tokens they fill, and what follows for prefixes and for RoPE. */
#ifndef PLANISH_ENGINE_IMAGES_H
#define PLANISH_ENGINE_IMAGES_H

#include "engine/run/batch.h"
#include "engine/run/tower.h"

typedef struct pln_image_span {
    pln_image *image; /* kept alive, so that its tokens can be run again */
    size_t start;     /* the position of its first token */
    size_t count;     /* the grid's tokens, or fewer if a rewind has cut it */
    pln_grid grid;
} pln_image_span;

/* In the order of their positions. Start from {0}. */
typedef struct pln_image_list {
    pln_image_span *spans;
    size_t count;
} pln_image_list;

void pln_images_free(pln_image_list *list);

/* Keeps what lies before position `length`. */
void pln_images_cut(pln_image_list *list, size_t length);

/* Replaces what the list has from position `from` on with what `other` has there. If that begins
 * inside an image, the two must agree on it. A failure changes nothing. */
pln_status pln_images_append(pln_image_list *list, const pln_image_list *other, size_t from);

/* How many of `common` equal tokens also stand for the same pixels in both lists. */
size_t pln_images_common(const pln_image_list *a, const pln_image_list *b, size_t common);

/* Whether any of `count` positions from `first` is an image's. */
bool pln_images_overlap(const pln_image_list *list, size_t first, size_t count);

/* The last position of the image that has this one; for text, the position itself. */
size_t pln_images_horizon(const pln_image_list *list, size_t position);

/* Where a span of a sequence from `start` may end, in place of `end`. If the model lets an image's
 * tokens see each other, those that have not run must share a pass: the span then stops before the
 * image, or, if nothing would be left of it, goes on to the image's end. */
size_t pln_images_fit_span(const pln_sequence *sequence, size_t start, size_t end);

/* A position as RoPE sees it: time, row and column. Text has all three equal, and an image moves
 * them on by its longer side. */
void pln_images_rope(const pln_image_list *list, size_t position, int32_t axes[3]);

/* For the rows of a span that are images': copies their features to the same rows of a body that
 * has `rows`, and sets each one's entry of `indices` to that row. */
pln_status pln_images_send(const pln_image_list *list, pln_context *context, const pln_span *span,
                           size_t rows, int32_t *indices);

/* Tokens in which each image has its full run. */
typedef struct pln_image_prompt {
    int32_t *tokens;
    size_t count;
    pln_image_list list;
} pln_image_prompt;

/* Gives each image the next run of image tokens, and expands a run of one. The tokens are to stand
 * from position `first`. Call pln_image_prompt_free whatever this returns. */
pln_status pln_images_place(const pln_context *context, const int32_t *tokens, size_t count,
                            pln_image *const *images, size_t image_count, size_t first,
                            pln_image_prompt *prompt);
void pln_image_prompt_free(pln_image_prompt *prompt);

#endif
