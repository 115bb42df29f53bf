"""Published models with random weights: their configs and their files, at full size or shrunk."""

import io
import json
import random

from tests.samples import WORDS, make_tokenizer

_DECODER = {"rms_norm_eps": 1e-6, "tie_word_embeddings": True, "torch_dtype": "bfloat16"}
_BASE_ENCODER = {
    **{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12},
    **{"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1, "hidden_act": "gelu"},
}
# By preset. The keys are spelt as in the published files, of which some are older than transformers 5.
CONFIGS = {
    "roberta-base": _BASE_ENCODER
    | {"model_type": "roberta", "vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1}
    | {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "layer_norm_eps": 1e-5},
    "deberta-v3": _BASE_ENCODER
    | {"model_type": "deberta-v2", "vocab_size": 128100, "max_position_embeddings": 512, "type_vocab_size": 0}
    | {"relative_attention": True, "position_buckets": 256, "max_relative_positions": -1}
    | {"norm_rel_ebd": "layer_norm", "share_att_key": True, "pos_att_type": "p2c|c2p"}
    | {"position_biased_input": False, "layer_norm_eps": 1e-7},
    "qwen3": _DECODER
    | {"model_type": "qwen3", "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1e6}
    | {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "max_window_layers": 28}
    | {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "use_sliding_window": False}
    | {"bos_token_id": 151643, "eos_token_id": 151645},
    "gemma3": _DECODER
    | {"model_type": "gemma3_text", "vocab_size": 262144, "max_position_embeddings": 32768}
    | {"hidden_size": 640, "intermediate_size": 2048, "num_hidden_layers": 18, "sliding_window": 512}
    | {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256, "query_pre_attn_scalar": 256}
    | {"layer_types": [*["sliding_attention"] * 5, "full_attention"] * 3}
    | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh"}
    | {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2},
    "llama3.2": _DECODER
    | {"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5}
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    | {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64, "rope_theta": 5e5}
    | {"bos_token_id": 128000, "eos_token_id": [128001, 128008, 128009]}
    | {
        "rope_scaling": {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 8192}
        | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    },
}
WRITERS = ["qwen3", "gemma3", "llama3.2"]


def shrunk(preset, layers=None):
    """The same kind of model, so narrow that it trains in a moment."""
    config = CONFIGS[preset] | {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 320}
    config |= {"num_attention_heads": 4, "num_hidden_layers": layers or config["num_hidden_layers"]}
    if preset in WRITERS:
        config |= {"head_dim": 8, "num_key_value_heads": min(2, config["num_key_value_heads"])}
        config |= {"bos_token_id": 0, "eos_token_id": [2, 3] if preset == "llama3.2" else 2}
    if "layer_types" in config:
        config["layer_types"] = config["layer_types"][-config["num_hidden_layers"] :]
    return config


def save_published(folder, config, weights=True):
    """In the files and the type of the published model. The tokenizer has only made-up words."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    if config["model_type"] == "deberta-v2":
        _save_sentencepiece(folder)
    else:
        tokenizer = make_tokenizer(with_types=False)
        tokenizer.eos_token = "[SEP]"
        tokenizer.save_pretrained(folder)
    if weights:
        _save_weights(folder)
    return folder


def _save_sentencepiece(folder):
    from sentencepiece import SentencePieceTrainer

    generator, model = random.Random(0), io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(" ".join(generator.choices(WORDS, k=9)) for _ in range(200)),
        model_writer=model,
        **{"vocab_size": 60, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1},
        **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    )
    (folder / "spm.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "vocab_type": "spm"}))


def _save_weights(folder):
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        backbone = AutoModel.from_config(config)
    dtype = {"roberta": torch.float32, "deberta-v2": torch.float16}.get(config.model_type, torch.bfloat16)
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, parameter in backbone.named_parameters():
        # Gemma's norms multiply by one more than their weight.
        mean = float("norm.weight" in name.lower() and config.model_type != "gemma3_text")
        values = torch.empty(parameter.shape).normal_(mean, 0.02, generator=generator)
        tensors[f"{backbone.base_model_prefix}.{name}"] = values.to(dtype)
    if config.model_type == "deberta-v2":
        torch.save(tensors, folder / "pytorch_model.bin")
    else:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
