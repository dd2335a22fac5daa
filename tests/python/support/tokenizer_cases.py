"""Hard texts and pipeline stages, for the tokenizer's tests and its fuzzer."""

import functools
import random
import unicodedata

from command import ROOT
from tokenizers import Regex, decoders, normalizers
from tokenizers import pre_tokenizers as pre

FRAGMENTS = [
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\v", "\0", "\x1c", "\x7f", "\x85"],
    *["\xa0", "\xad", "\u180e", "\u200b", "\u200d", "\u2028", "\u3000", "\ufeff", "\ufffd", "▁"],
    *[
        "'s",
        "'T",
        "'LL",
        "'ſ",
        "n't",
        "1",
        "2024",
        "1234567",
        "½",
        "٣",
        ".",
        "...",
        "?!",
        "/",
        "##",
    ],
    *["the", "Hello", "WORLD", "camelCase", "naïve", "e\u0301", "a\u0323\u0307", "q\u0307\u0323"],
    *[
        "İ",
        "ΟΔΟΣ",
        "ẞ",
        "ǅ",
        "ﬁ",
        "Å",
        "\u0958",
        "한국어",
        "\u1112\u1161\u11ab",
        "가\u11a7",
        "中文",
    ],
    *["नमस्ते", "مرحبا", "привет", "ไทย", "😀", "👩\u200d👩\u200d👧", "🇫🇷", "<0x41>", "_", "<", "|>"],
    *["<|im_start|>", "<|endoftext|>", "<s>", "</s>", "<think>", "<mask>", "[CLS]", "[MASK]"],
]


@functools.cache
def settled_characters():
    """Those of Unicode 3.2 whose category has not changed since: all libraries agree on them."""
    return [
        character
        for character in map(chr, range(0x20100))
        if unicodedata.ucd_3_2_0.category(character) == unicodedata.category(character)
        and unicodedata.category(character) not in ("Cn", "Cs")
        and (not "\u3500" < character < "\uf800" or ord(character) % 64 == 0)
    ]


@functools.cache
def real_text():
    return (ROOT / "LICENSE").read_text() + (ROOT / "include/planish/ops.h").read_text()


def random_texts(count, seed):
    rng = random.Random(seed)
    pools = [FRAGMENTS, FRAGMENTS, settled_characters(), real_text().split()]
    texts = ("".join(rng.choice(rng.choice(pools)) for _ in range(i % 24)) for i in range(count))
    return [*texts, *FRAGMENTS]


BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
COMPONENTS = [
    *(("normalizer", getattr(normalizers, name)()) for name in ["NFC", "NFD", "NFKC", "NFKD"]),
    ("normalizer", normalizers.Lowercase()),
    ("normalizer", normalizers.StripAccents()),
    ("normalizer", normalizers.Strip()),
    ("normalizer", normalizers.Strip(left=False)),
    ("normalizer", normalizers.Replace(Regex(r"\s{2,}|^\d"), "_")),
    ("normalizer", normalizers.BertNormalizer(clean_text=False, strip_accents=False)),
    *(
        ("pre_tokenizer", pre.Split(Regex(r"[\se]"), behavior, invert))
        for behavior in BEHAVIORS
        for invert in (False, True)
    ),
    ("pre_tokenizer", pre.Split(Regex(r"\d*"), "isolated")),
    ("pre_tokenizer", pre.Split(".", "removed")),
    ("pre_tokenizer", pre.Digits()),
    ("pre_tokenizer", pre.Punctuation("contiguous")),
    ("pre_tokenizer", pre.Whitespace()),
    ("pre_tokenizer", pre.WhitespaceSplit()),
    ("pre_tokenizer", pre.Metaspace()),
    ("pre_tokenizer", pre.Metaspace(prepend_scheme="never")),
    ("pre_tokenizer", pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")])),
    ("pre_tokenizer", pre.ByteLevel(add_prefix_space=True)),
    ("decoder", decoders.Metaspace()),
    ("decoder", decoders.Metaspace(prepend_scheme="never")),
    ("decoder", None),
]
