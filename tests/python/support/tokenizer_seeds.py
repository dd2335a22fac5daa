"""Writes seeds for fuzz_tokenizer into the folder named on the command line."""

import struct
import sys
from pathlib import Path

import tokenizers
from tokenizer_cases import COMPONENTS, random_texts
from tokenizers import AddedToken, decoders, models, normalizers, processors


def small_charsmap():
    """Turns e into é: the root leads to unit 0x65, whose value is in unit 1."""
    units = [0] * 256
    units[0x65], units[1] = 0x64 << 10 | 1 << 8 | 0x65, 1 << 31
    return struct.pack("<257I", 4 * 256, *units) + "é\0".encode()


def small_tokenizers():
    spellings = ["<unk>", "<s>", *"aeth▁Ġ1é", "th", "the", "▁the", "##e", "<0xE2>", "<0x0A>"]
    vocab = {spelling: index for index, spelling in enumerate(spellings)}
    merges = [("t", "h"), ("th", "e"), ("▁", "the")]
    fallback = [decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    template = processors.TemplateProcessing("<s> $A <s>", special_tokens=[("<s>", 1)])
    for stage, component in [
        *COMPONENTS,
        ("normalizer", normalizers.Precompiled(small_charsmap())),
        ("decoder", decoders.ByteLevel()),
        ("decoder", decoders.WordPiece()),
        ("decoder", decoders.Sequence([decoders.Replace("▁", " "), *fallback])),
        ("post_processor", template),
        ("post_processor", processors.BertProcessing(("<s>", 1), ("<s>", 1))),
    ]:
        bpe = models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True)
        unigram = models.Unigram([(text, -1.0) for text in spellings], 0, byte_fallback=True)
        for model in bpe, models.WordPiece(vocab, unk_token="<unk>"), unigram:
            tokenizer = tokenizers.Tokenizer(model)
            setattr(tokenizer, stage, component)
            tokenizer.add_special_tokens([AddedToken("<s>", lstrip=True, rstrip=True)])
            tokenizer.add_tokens([AddedToken("Hello", single_word=True)])
            yield tokenizer


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    texts = random_texts(1000, 0)
    for index, tokenizer in enumerate(small_tokenizers()):
        text = "the <s> Hello " + texts[index] + texts[index + 500]
        (folder / str(index)).write_bytes(f"{tokenizer.to_str()}\0{text}".encode())
