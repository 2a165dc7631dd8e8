"""Prefill on premises, and decode in the data centre from the KV cache. The prompt's text never crosses.

Start `decode` first. A prompt of 900 tokens makes a cache of 33 MB. `whole` does both halves here, for comparison.
"""

import argparse
from pathlib import Path

import torch
from tensor_stream import TensorStream, address
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

PROMPT_TOKENS, NEW_TOKENS = 900, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a directory")
roles = parser.add_subparsers(dest="role", required=True)
decoder, prefiller, alone = (roles.add_parser(role) for role in ["decode", "prefill", "whole"])
for role in [decoder, prefiller]:
    role.add_argument("address", type=address, help="HOST:PORT, where decode listens or prefill connects")
for role in [prefiller, alone]:
    role.add_argument("prompts", type=Path, nargs="+", help=f"text files, of which {PROMPT_TOKENS} tokens are read")
args = parser.parse_args()

torch.set_grad_enabled(False)
model, tokenizer = AutoModelForCausalLM.from_pretrained(args.model), AutoTokenizer.from_pretrained(args.model)


def prefill(stream: TensorStream, prompt: torch.Tensor) -> list[int]:
    output = model(prompt, use_cache=True, logits_to_keep=1)
    layers = output.past_key_values.layers
    stream.send(
        keys=torch.stack([layer.keys for layer in layers]),
        values=torch.stack([layer.values for layer in layers]),
        token=output.logits.argmax(dim=-1),
    )
    return list(stream.receive()["tokens"][0].tolist())


def decode(request: dict[str, torch.Tensor]) -> torch.Tensor:
    cache, tokens = DynamicCache(config=model.config), [request["token"]]
    for layer, (keys, values) in enumerate(zip(request["keys"], request["values"], strict=True)):
        cache.update(keys, values, layer)
    while len(tokens) < NEW_TOKENS and tokens[-1].item() != tokenizer.eos_token_id:
        tokens.append(model(tokens[-1], past_key_values=cache).logits.argmax(dim=-1))
    return torch.cat(tokens, dim=1)


def whole(prompt: torch.Tensor) -> list[int]:
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, do_sample=False)
    return list(output[0, prompt.shape[1] :].tolist())


if args.role == "decode":
    client = TensorStream.accept(args.address)
    while client.has_more():
        client.send(tokens=decode(client.receive()))
else:
    server = TensorStream.connect(args.address) if args.role == "prefill" else None
    for file in args.prompts:
        prompt = tokenizer(file.read_text(), truncation=True, max_length=PROMPT_TOKENS, return_tensors="pt").input_ids
        tokens = prefill(server, prompt) if server else whole(prompt)
        print(f"{file.name} {tokens} {tokenizer.decode(tokens)!r}", flush=True)
