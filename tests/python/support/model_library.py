"""model.h's contexts and sequences, for what the command does not reach."""

import ctypes
import json

import numpy as np
from c_api import c, handles, ids, ids_from, made, structs

EXACT, DECODE = c.EXACT, c.DECODE


class Context:
    """A model in a context, for a with statement, which frees the sequences too."""

    def __init__(self, folder, device, **options):
        self.device = made("device", "open", device, None)
        self.model = made("model", "load", self.device, bytes(folder), None)
        self.handle = made("context", "new", self.model, structs.pln_context_options(**options))
        info = structs.pln_model_info()
        c.model_describe(self.model, info)
        self.vocabulary, self.sequences = info.vocabulary, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for handle in [*(x.handle for x in self.sequences), self.handle, self.model, self.device]:
            handle.free()

    def sequence(self, tokens=()):
        sequence = Sequence(self, made("sequence", "new", self.handle))
        c.sequence_feed(sequence.handle, *ids(tokens), None)
        return sequence

    def step(self, sequences, tokens):
        logits = np.empty((len(tokens), self.vocabulary), np.float32)
        c.sequence_step(handles([x.handle for x in sequences]), *ids(tokens), logits)
        return logits

    def cancel(self):
        c.context_cancel(self.handle, True)

    def encode_chat(self, messages):
        template = ctypes.c_void_p()
        c.model_chat_template(self.model, template)
        return ids_from(c.chat_encode_json, template, json.dumps(messages), None)


class Sequence:
    def __init__(self, context, handle):
        self.context, self.handle = context, handle
        context.sequences.append(self)

    @property
    def tokens(self):
        return c.sequence_tokens(self.handle)[: c.sequence_length(self.handle)]

    def fork(self):
        return Sequence(self.context, made("sequence", "fork", self.handle))

    def rewind(self, length):
        c.sequence_rewind(self.handle, length)

    def feed(self, tokens, phase=c.PREFILL):
        logits = np.empty((len(tokens), self.context.vocabulary), np.float32)
        options = structs.pln_feed_options(logits=logits, all_logits=True, phase=phase)
        c.sequence_feed(self.handle, *ids(tokens), options)
        return logits

    def set_prompt(self, tokens):
        """Returns how many tokens were reused."""
        reused = ctypes.c_size_t()
        c.sequence_set_prompt(self.handle, *ids(tokens), None, reused)
        return reused.value

    def generate(self, count, on_piece=lambda: None):
        callback = structs.pln_generate_options_on_piece(lambda *_: on_piece() or True)
        options = structs.pln_generate_options(on_piece=callback, max_tokens=count)
        c.generate(self.handle, options, None)
