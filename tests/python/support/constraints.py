"""planish/grammar.h, and a small tokenizer to try it with."""

import json

import numpy as np
from c_api import Error, c, ids, made, structs
from tokenizer_api import Tokenizer, write_checkpoint

END = "<|end_of_text|>"


def byte_tokenizer(folder, words=(), controls=(), added=()):
    """Has a token for each byte, whose id is that byte; then for the words, which only a mask or a
    model would choose; then END and the other control tokens; then the plain added tokens."""
    from tokenizers import Tokenizer as Writer
    from tokenizers import decoders, models, pre_tokenizers

    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {b: chr(b) for b in printable} | {b: chr(256 + i) for i, b in enumerate(others)}
    tokens = [*(bytes([byte]) for byte in range(256)), *words]
    vocabulary = {"".join(letters[b] for b in token): i for i, token in enumerate(tokens)}
    writer = Writer(models.BPE(vocabulary, []))
    writer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    writer.decoder = decoders.ByteLevel()
    writer.add_special_tokens([END, *controls])
    writer.add_tokens(list(added))
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    tokenizer = Tokenizer(write_checkpoint(folder, writer.to_str()))
    tokenizer.folder, tokenizer.end = folder, tokenizer.find(END)
    return tokenizer


def from_schema(schema):
    text = (schema if isinstance(schema, str) else json.dumps(schema)).encode()
    return made("grammar", "from_schema", text, len(text))


def from_regex(regex):
    return made("grammar", "from_regex", regex.encode(), len(regex.encode()))


class Constraint:
    def __init__(self, handle, tokenizer):
        self.handle, self.tokenizer = handle, tokenizer
        self.words = np.zeros(tokenizer.size // 32 + 3, np.uint32)

    @classmethod
    def of(cls, grammar, tokenizer):
        options = structs.pln_constraint_options()
        return cls(made("constraint", "new", grammar, tokenizer.handle, options), tokenizer)

    def allowed(self, reply):
        """The ids that may follow the reply."""
        c.constraint_fill_mask(self.handle, *ids(reply), self.words, len(self.words))
        return np.flatnonzero(np.unpackbits(self.words.view(np.uint8), bitorder="little"))

    def takes(self, tokens):
        """Whether the tokens are a whole reply."""
        c.constraint_rollback(self.handle, c.constraint_length(self.handle))
        try:
            for token in tokens:
                c.constraint_accept(self.handle, token)
        except Error as error:
            assert "does not allow" in str(error)
            return False
        return c.constraint_is_complete(self.handle)

    def takes_json(self, value):
        return self.takes(json.dumps(value, ensure_ascii=False).encode())

    def wander(self, random, hurry=b'"]},', limit=3000):
        """A random whole reply, without its end token. `hurry` are ids that tend to end things."""
        reply, hurry = [], np.array([*hurry, self.tokenizer.end])
        while len(reply) < limit:
            allowed = self.allowed(reply)
            quick, ascii = allowed[np.isin(allowed, hurry)], allowed[allowed < 127]
            if len(quick) and random.random() < 0.25 + len(reply) / 400:
                allowed = quick
            elif len(ascii) and random.random() < 0.7:
                allowed = ascii
            token = int(random.choice(allowed))
            if token == self.tokenizer.end:
                return reply
            reply.append(token)
        raise AssertionError(f"no end to {self.tokenizer.decode(reply)!r}")
