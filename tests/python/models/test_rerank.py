"""planish rerank, against transformers."""

import numpy as np
import pytest
import torch
from command import hub_model, planish, refusal
from embedding_models import convert_to_gguf, make_tokenizer, write_encoder, write_reranker
from package import planish as package
from transformers import AutoModelForSequenceClassification, AutoTokenizer

QUERY = "Why does the bread rise?"
TEXTS = ["Yeast makes gas.", "", "Café [SEP] 3", "It is 9 km to the next town. " * 40]


def rerank(model, query, texts, *options):
    result = planish("rerank", model, "--precision", "exact", *options, "--", query, *texts)
    return np.array(result.stdout.split(), np.float32)


def judge(model, folder, query, texts, length):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = dict(truncation=True, max_length=length, return_tensors="pt")
    return [model(**tokenizer([query], [text], **options)).logits.item() for text in texts]


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta", "mpnet"])
def test_logits_match_transformers(tmp_path, device, model_type):
    model = write_reranker(tmp_path, model_type)
    for query, length in [(QUERY, 98), (QUERY, 24), (QUERY * 9, 61)]:
        options = ("--long", "truncate", "--max-tokens", length, "--device", device)
        expected = judge(model, tmp_path, query, TEXTS, length)
        np.testing.assert_allclose(rerank(tmp_path, query, TEXTS, *options), expected, atol=2e-4)


def test_a_gguf_with_both_of_the_classifiers_linears(tmp_path):
    import gguf

    model = write_reranker(tmp_path)
    weights = dict(model.bert.named_parameters())
    for old, new in [(model.bert.pooler.dense, "dense"), (model.classifier, "out_proj")]:
        weights |= {f"classifier.{new}.{name}": value for name, value in old.named_parameters()}
    model.bert.named_parameters = weights.items
    kind, pooling = gguf.GGMLQuantizationType.F32, gguf.PoolingType.RANK
    path = convert_to_gguf(tmp_path / "model.gguf", model.bert, kind, pooling)
    expected = rerank(tmp_path, QUERY, TEXTS[:3])
    np.testing.assert_allclose(rerank(path, QUERY, TEXTS[:3]), expected, atol=1e-6)
    assert "use it to rerank" in refusal("embed", path, "a")


def test_a_long_text_is_refused_or_split(tmp_path):
    model, tokenizer = write_reranker(tmp_path), make_tokenizer()
    text = " ".join("abcdefghijklmnopq")
    message = refusal("rerank", tmp_path, "x", "a", text, "--max-tokens", 12)
    assert "text 2: with the query it has 21 tokens, and the limit is 12" in message
    logits = []
    for start in (0, 4, 8, 9):
        pair = tokenizer.encode("x", text[2 * start : 2 * start + 16])
        ids, types = torch.tensor([pair.ids]), torch.tensor([pair.type_ids])
        logits.append(model(ids, token_type_ids=types).logits.item())
    actual = rerank(tmp_path, "x", [text], "--max-tokens", 12, "--long", "split")
    np.testing.assert_allclose(actual, [max(logits)], atol=2e-4)
    assert "no room" in refusal(
        "rerank", tmp_path, text, "a", "--max-tokens", 12, "--long", "split"
    )


def test_lines_python_and_batches_give_the_same_bits(tmp_path, device):
    write_reranker(tmp_path)
    reranker = package.load_reranker(tmp_path, device=device, long="split")
    together = reranker.score(QUERY, TEXTS * 30)
    alone = [reranker.score(QUERY, [text])[0] for text in TEXTS]
    assert together.tolist() == alone * 30
    options = ("--long", "split", "--device", device)
    printed = planish("rerank", tmp_path, QUERY, *options, input="\r".join(TEXTS)).stdout
    assert np.array(printed.split(), np.float32).tolist() == alone
    with pytest.raises(package.LimitError, match="text 4"):
        reranker.score(QUERY, TEXTS, long="refuse")


def test_each_command_refuses_the_others_model(tmp_path):
    write_reranker(tmp_path / "one")
    assert "use it to rerank" in refusal("embed", tmp_path / "one", "a")
    assert planish("embed", tmp_path / "one", "a", "--pooling", "cls").stdout.startswith("[")
    planish("inspect", tmp_path / "one")
    write_reranker(tmp_path / "three", num_labels=3)
    assert "3 labels" in refusal("rerank", tmp_path / "three", "a", "b")
    write_encoder(tmp_path / "none")
    assert "no classifier" in refusal("rerank", tmp_path / "none", "a", "b")


def test_a_real_model_matches_transformers(device):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    folder = hub_model(name, ["*.json", "model.safetensors"])
    if not folder:
        pytest.skip(f"{name} is not cached and cannot be downloaded")
    model = AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    actual = rerank(folder, QUERY, TEXTS, "--device", device)
    np.testing.assert_allclose(actual, judge(model, folder, QUERY, TEXTS, 512), rtol=2e-4)
