"""Made-up models that write, and texts for them."""

import random

from tests.samples import WORDS

ENCODER_DECODERS = ["t5", "bart"]
# Those that pet runs without padding.
DECODERS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "smollm3", "phi3", "olmo2", "gemma2", "gemma3_text"]
VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", "<user>", "<assistant>", "<system>", *WORDS]
END = VOCABULARY.index("</s>")
CHAT_TEMPLATE = (
    "{% for each in messages %}<{{ each.role }}> {{ each.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)

_LLAMA = {
    **{"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 66},
}
_GEMMA = _LLAMA | {"sliding_window": 4, "query_pre_attn_scalar": 5}
_SETTINGS = {
    "t5": {
        "d_model": 32,
        "d_ff": 64,
        "d_kv": 8,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 1,
    },
    "bart": {"d_model": 32, "max_position_embeddings": 66, "init_std": 0.2, "scale_embedding": True}
    | {f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads")}
    | {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 66},
    "mistral": _LLAMA | {"sliding_window": 4},
    "qwen2": _LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "smollm3": _LLAMA | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4},
    "phi3": _LLAMA
    | {"partial_rotary_factor": 0.5, "sliding_window": 4, "original_max_position_embeddings": 66},
    # Caps so low that they change every score and logit.
    "gemma2": _GEMMA | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": _GEMMA | {"layer_types": ["sliding_attention", "full_attention"]},
}
_RELATIVES = {"mt5": "t5", "mbart": "bart", "marian": "bart"}
_SETTINGS |= {name: _SETTINGS[like] | {"decoder_start_token_id": 1} for name, like in _RELATIVES.items()}
_FRAMES = {"t5": "$A </s>", "bart": "<s> $A </s>", "gpt2": "$A"}


def save_writer(folder, architecture, **changes):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": END, "vocab_size": len(VOCABULARY)}
    settings = _SETTINGS.get(architecture, _LLAMA) | ids | {"initializer_range": 0.2} | changes
    config = AutoConfig.for_model(architecture, **settings)
    torch.manual_seed(0)
    auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    auto_class.from_config(config).save_pretrained(folder)

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing(
        single=_FRAMES.get(_RELATIVES.get(architecture, architecture), "<s> $A"),
        special_tokens=[("<s>", 0), ("</s>", END)],
    )
    PreTrainedTokenizerFast(
        tokenizer_object=words,
        **{"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"},
        model_input_names=["input_ids", "attention_mask"],
        chat_template=CHAT_TEMPLATE if architecture == "llama" else None,
    ).save_pretrained(folder)
    return folder


def pairs(split="test", count=10):
    """A translation is its source's first word, a few times over."""
    generator = random.Random(split)
    sources = [[WORDS[n % 2], *generator.choices(WORDS[2:], k=generator.randint(1, 9))] for n in range(count)]
    return [{"en": " ".join(words), "de": " ".join(words[:1] * (1 + len(words) // 3))} for words in sources]


def write_parallel(folder):
    folder.mkdir(parents=True)
    for split, count in {"train": 44, "val": 12, "test": 10}.items():
        for side in ("en", "de"):
            (folder / f"{split}.{side}").write_text("".join(f"{row[side]}\n" for row in pairs(split, count)))
    return folder


def written_rows(generator, count, skill):
    """Lines of a predictions file, of a model that gets this share of the words right."""
    rows = []
    for index in range(count):
        label = random.Random(index).choices(WORDS, k=4 + index % 9)
        right = generator.random(len(label)) < skill
        written = " ".join(word if is_right else "x" for word, is_right in zip(label, right, strict=True))
        counts = {"tokens": len(label), "correct": int(right.sum()), "loss": 0.5 + 3.0 * int((~right).sum())}
        rows.append({"index": index, "prediction": written, "label": " ".join(label), **counts})
    return rows


def tokens_of(examples, position):
    """A row's tokens as words, with a star on each that has a label."""
    row = examples.tokens.row(position)
    marked = zip(row["input_ids"], row["is_target"], strict=True)
    return " ".join(VOCABULARY[token] + ("*" if is_target else "") for token, is_target in marked)


def greedy_tokens(model, batches, most, ends=()):
    from pet.models.decoding import GreedySearch

    search = GreedySearch(model.passes)
    written = [row for batch in batches for row in search.add(batch, most, ends)[1]]
    search.run()
    return written
