"""Makes the weights for `savings` in a directory, and measures zipnn. It runs in the environment that has PyTorch."""

import json
import shutil
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from zipnn import ZipNN

BF16, FP32 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
FILE = "model.safetensors"
WARM_UP_STEPS, TOKENS = 8, 128
# As in reinforcement learning, and in supervised fine-tuning.
LEARNING_RATES = {"rl": 1e-6, "sft": 2e-5}


def save(tensors: dict[str, torch.Tensor], directory: Path) -> None:
    directory.mkdir(parents=True)
    save_file({name: tensor.detach().bfloat16().contiguous() for name, tensor in tensors.items()}, directory / FILE)


def fine_tune(rate: float, directory: Path) -> None:
    """Two steps in a row, of AdamW on fp32 master weights, saved in bf16."""
    model = AutoModelForCausalLM.from_pretrained(BF16, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(BF16)(Path("docs/architecture.md").read_text(), return_tensors="pt")
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    for step, batch in enumerate(tokens.input_ids.split(TOKENS, dim=1)[: WARM_UP_STEPS + 2]):
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step >= WARM_UP_STEPS:
            save(dict(model.named_parameters()), directory / str(step - WARM_UP_STEPS + 1))


def make(out: Path) -> None:
    torch.manual_seed(0)
    for name, model in [("bf16", BF16), ("fp32", FP32)]:
        (out / name).mkdir(parents=True)
        shutil.copyfile(hf_hub_download(model, FILE), out / name / FILE)
    weights = load_file(out / "bf16" / FILE)
    save(weights, out / "percent/1")
    # Each value that changes is drawn afresh, which is the most that a change can cost.
    drawn = {name: (torch.randn(it.shape) * it.float().std()).bfloat16() for name, it in weights.items()}
    save({name: drawn[name].where(torch.rand(it.shape) < 0.01, it) for name, it in weights.items()}, out / "percent/2")
    for name, rate in LEARNING_RATES.items():
        fine_tune(rate, out / name)


def changed(earlier: Path, later: Path) -> float:
    old, new = load_file(earlier), load_file(later)
    return sum(int((old[name] != new[name]).sum()) for name in new) / sum(int(it.numel()) for it in new.values())


def zipnn(file: Path) -> tuple[int, float]:
    """The bytes that its tensors take, and the seconds to compress and decompress them."""
    size, started = 0, time.monotonic()
    for tensor in load_file(file).values():
        packed = ZipNN(input_format="torch").compress(tensor.clone())
        ZipNN(input_format="torch").decompress(packed)
        size += len(packed)
    return size, time.monotonic() - started


if __name__ == "__main__":
    command, paths = sys.argv[1], [Path(path) for path in sys.argv[2:]]
    if command == "make":
        make(*paths)
    else:
        print(json.dumps(changed(*paths) if command == "changed" else zipnn(*paths)))
