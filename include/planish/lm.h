/* libplanish-lm: checkpoints, tokenizers, chat templates, images, models and embeddings. It follows
 * the conventions in planish.h. */
#ifndef PLANISH_LM_H
#define PLANISH_LM_H

#include <planish/chat.h>
#include <planish/checkpoint.h>
#include <planish/embedder.h>
#include <planish/grammar.h>
#include <planish/image.h>
#include <planish/model.h>
#include <planish/planish.h>
#include <planish/ranks.h>
#include <planish/reply.h>
#include <planish/reranker.h>
#include <planish/scheduler.h>
#include <planish/tokenizer.h>

#endif
