/* Sharing a model out among ranks by its tensors. A rank holds some rows of a weight, and makes
 * those outputs whole. No sum is ever divided between ranks, so each keeps one device's bits. */
#ifndef PLANISH_MODELS_SPLIT_H
#define PLANISH_MODELS_SPLIT_H

#include "formats/rows.h"

#include <stdbool.h>

/* The column of a weight table that says which of a weight's rows a rank holds. What has fewer
 * heads, rows or experts than it would take to go round is repeated. */
typedef enum pln_weight_split {
    PLN_REPEATED, /* on every rank */

    /* These leave each rank its own part of the outputs. */
    PLN_BY_ROWS,
    PLN_BY_HEADS,     /* of queries */
    PLN_BY_KEY_HEADS, /* those that its queries read; the layer's cache follows */
    PLN_BY_STATES,    /* a recurrent layer's heads, or else its channels; its state follows */
    PLN_BY_KKV,       /* the channels of such heads: two sets of keys, then the values */
    PLN_BY_VKK,       /* the same, with the values first */
    PLN_BY_EXPERTS,

    /* These go by rows, and give every rank all of the outputs. The last three first gather an
     * input that one of the above has left in parts. */
    PLN_GATHERED,
    PLN_AFTER_ROWS,
    PLN_AFTER_HEADS,
    PLN_AFTER_STATES,
} pln_weight_split;

/* How an axis is divided. It is `tiles` equal stretches, each divided alike. A stretch is units,
 * of which the last may be short, and they form equal groups. Ranks take whole groups if there are
 * enough of those, and otherwise units of one group. All zero if the axis stays whole. */
typedef struct pln_cut {
    int size, unit, groups, tiles; /* the size is a stretch's */
} pln_cut;

/* Each gives zeros if a rank would be left with nothing. */
pln_cut pln_cut_heads(int size, int heads, int groups, int ranks);
pln_cut pln_cut_rows(int size, int ranks);

/* A rank's part of a stretch, and the groups that the part lies in. */
pln_row_range pln_cut_part(pln_cut cut, int rank, int ranks);
pln_row_range pln_cut_groups(pln_cut cut, int rank, int ranks);

#endif
