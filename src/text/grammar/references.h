/* What a schema's "$ref" stands for. Nothing is ever fetched. */
#ifndef PLANISH_TEXT_GRAMMAR_REFERENCES_H
#define PLANISH_TEXT_GRAMMAR_REFERENCES_H

#include "support/json.h"

/* Rewrites each reference that goes by an "$id" or an "$anchor" as a JSON Pointer from the root.
 * One that names no part of the schema is left as a URI. Call it once, before anything reads
 * `root`. */
pln_status pln_schema_link(pln_json *root);

/* What a JSON Pointer in a URI's fragment leads to, or NULL. */
const pln_json *pln_schema_resolve(const pln_json *root, const char *reference);

#endif
