"""Converts SmolLM2 (Llama architecture, bf16 safetensors) to an f16 GGUF file: `to_gguf.py DIR OUT`."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np


def read_json(path):
    return json.loads(path.read_text())


def add_architecture(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer, config, folder):
    tokenizer = read_json(folder / "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    types = [gguf.TokenType.NORMAL] * len(vocabulary)
    for token in tokenizer["added_tokens"]:
        types[token["id"]] = gguf.TokenType.CONTROL
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(types)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(folder / "tokenizer_config.json")["chat_template"])


def read_tensors(path):
    """Yields each tensor's name and its values as f32. The file has a header's length, that header, and the data."""
    raw = np.memmap(path, mode="r")
    (header_bytes,) = struct.unpack("<Q", raw[:8].tobytes())
    header = json.loads(raw[8 : 8 + header_bytes].tobytes())
    header.pop("__metadata__", None)
    data = raw[8 + header_bytes :]
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"
        start, end = entry["data_offsets"]
        upper_halves = np.array(data[start:end]).view("<u2")  # A bf16 is the upper half of an f32.
        values = (upper_halves.astype("<u4") << 16).view("<f4")
        yield name, values.reshape(entry["shape"])


def interleave_rotary_halves(tensor, heads):
    """llama.cpp wants the query and key projections in this order."""
    halves = tensor.reshape(heads, 2, tensor.shape[0] // heads // 2, -1)
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def add_tensors(writer, config, folder):
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_tensors(folder / "model.safetensors"):
        if "q_proj" in name:
            tensor = interleave_rotary_halves(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            tensor = interleave_rotary_halves(tensor, config["num_key_value_heads"])
        if tensor.ndim > 1:
            tensor = tensor.astype("<f2")
        writer.add_tensor(gguf_names.get_name(name, try_suffixes=(".weight",)), tensor)


def main():
    folder = Path(sys.argv[1])
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(sys.argv[2], "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config, folder)
    add_tensors(writer, config, folder)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
