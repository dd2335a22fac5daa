/* Reads the vocabulary and the merges straight from the text of a tokenizer.json. They are nearly
 * all of the file, and a tree of JSON objects for them would take most of the load's time. */
#ifndef PLANISH_TEXT_TOKENIZER_TABLES_H
#define PLANISH_TEXT_TOKENIZER_TABLES_H

#include "text/tokenizer/word.h"

typedef struct pln_table {
    pln_substring json; /* empty if the file has none */
    size_t offset;      /* in the file */
    size_t most_entries;
} pln_table;

typedef struct pln_tables {
    pln_table vocabulary, merges;
} pln_tables;

/* Finds the tables, and appends the file to `rest` with null in their place. */
pln_status pln_tables_cut(pln_substring json, pln_tables *tables, pln_bytes *rest);

/* Fills and indexes the vocabulary. */
pln_status pln_tables_read_vocabulary(const pln_tables *tables, pln_vocabulary *vocabulary);

/* The same from Unigram's list of tokens and scores. */
pln_status pln_tables_read_scored(const pln_tables *tables, pln_vocabulary *vocabulary,
                                  pln_bytes *scores);

pln_status pln_tables_read_merges(const pln_tables *tables, const pln_vocabulary *vocabulary,
                                  pln_bpe *bpe);

#endif
