"""Models of one layer that answer the prompt "Q" with a given script, as folders and as GGUF."""

import gguf
import transformers
from gguf_files import interleave, write_gguf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = "<|stop|>"
WIDTH = 32


def byte_tokenizer(controls=(), **settings):
    """A token for each byte, and one for "34"."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "34"]
    inner = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("3", "4")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([END, *controls])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, **settings)


def reciter(tokenizer, script):
    """No token may come twice in the script. Each one's runner-up is the token after it."""
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.fill_(weight.ndim == 1)
    chain = [*tokenizer.encode("Q" + script), tokenizer.eos_token_id]
    for place, token in enumerate(chain[:-1]):
        model.model.embed_tokens.weight[token, place] = 1
        for following, score in zip(chain[place + 1 :], (9, 5), strict=False):
            model.lm_head.weight[following, place] = score
    return model


def describe_tokenizer(writer, tokenizer, pre="gpt-2"):
    """Names one end token, as llama.cpp's converter does."""
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    added = tokenizer.get_added_vocab()
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_merges(["3 4"])
    writer.add_token_types([3 if token in added else 1 for token in tokens])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if pre:
        writer.add_tokenizer_pre(pre)


def save_gguf(path, model, tokenizer, describe=lambda writer: None):
    def describe_all(writer):
        describe_tokenizer(writer, tokenizer)
        writer.add_block_count(1)
        writer.add_context_length(256)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_head_count(1)
        writer.add_layer_norm_rms_eps(model.config.rms_norm_eps)
        describe(writer)

    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1), {}
    for name, weight in model.named_parameters():
        rows = weight.numpy()
        rows = interleave(rows, 1) if "q_proj" in name or "k_proj" in name else rows
        tensors[names.get_name(name, (".weight",))] = rows, gguf.GGMLQuantizationType.F32
    return write_gguf(path, "llama", tensors, describe_all)
