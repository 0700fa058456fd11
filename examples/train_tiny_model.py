"""Trains the tiny Llama that `quantloom demo` runs, on a text file, and writes it as GGUF.

    pip install torch gguf 'tokenizers<1'    # in an environment of its own
    python examples/train_tiny_model.py moby-dick.txt model.gguf

The shipped model learned Herman Melville's Moby-Dick (1851), which is in the public domain.
"""

import argparse
import json
import math
from pathlib import Path

import gguf
import tokenizers
import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, CONTEXT = 1024, 128, 256, 3, 4, 2, 64
HEAD, EPSILON, BATCH = WIDTH // HEADS, 1e-5, 24
END = "<|endoftext|>"


def rope(x):
    angles = torch.arange(x.shape[-2])[:, None] * 10_000 ** (-torch.arange(0, HEAD, 2) / HEAD)
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


class Block(nn.Module):
    """Its attributes have GGUF's names."""

    def __init__(self):
        super().__init__()
        self.attn_norm, self.ffn_norm = (nn.RMSNorm(WIDTH, EPSILON) for _ in range(2))
        self.attn_q, self.attn_output = (nn.Linear(WIDTH, WIDTH, False) for _ in range(2))
        self.attn_k, self.attn_v = (nn.Linear(WIDTH, KV_HEADS * HEAD, False) for _ in range(2))
        self.ffn_gate, self.ffn_up = (nn.Linear(WIDTH, HIDDEN, False) for _ in range(2))
        self.ffn_down = nn.Linear(HIDDEN, WIDTH, False)

    def forward(self, x):
        h = self.attn_norm(x)
        q, k, v = (
            each(h).unflatten(-1, (-1, HEAD)).transpose(1, 2)
            for each in (self.attn_q, self.attn_k, self.attn_v)
        )
        heads = functional.scaled_dot_product_attention(
            rope(q), rope(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.attn_output(heads.transpose(1, 2).flatten(2))
        h = self.ffn_norm(x)
        return x + self.ffn_down(functional.silu(self.ffn_gate(h)) * self.ffn_up(h))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.token_embd = nn.Embedding(VOCABULARY, WIDTH)
        nn.init.normal_(self.token_embd.weight, std=0.05)
        self.blk = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.output_norm = nn.RMSNorm(WIDTH, EPSILON)

    def forward(self, tokens):
        return self.output_norm(self.blk(self.token_embd(tokens))) @ self.token_embd.weight.T


def train_tokenizer(text):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text], VOCABULARY, special_tokens=[END], show_progress=False)
    return tokenizer


def train(tokens, steps):
    model = Llama()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 5e-3 * min((step + 1) / 100, 1 - step / steps)
        starts = torch.randint(len(tokens) - CONTEXT, (BATCH, 1))
        batch = tokens[starts + torch.arange(CONTEXT + 1)]
        loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step}: perplexity {math.exp(loss.item()):.1f}", flush=True)
    return model


def write(path, model, tokenizer):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("quantloom tiny")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    names = [tokenizer.id_to_token(n) for n in range(VOCABULARY)]
    writer.add_token_list(names)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if name == END else kinds.NORMAL for name in names])
    writer.add_token_merges(
        [" ".join(m) for m in json.loads(tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(names.index(END))
    writer.add_eos_token_id(names.index(END))
    for name, weights in model.state_dict().items():
        type = "F32" if weights.ndim == 1 else "Q8_0" if "embd" in name else "Q4_0"
        kind = gguf.GGMLQuantizationType[type]
        writer.add_tensor(name, gguf.quants.quantize(weights.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    torch.manual_seed(0)
    text = " ".join(args.text.read_text(encoding="utf-8-sig").split())
    tokenizer = train_tokenizer(text)
    write(args.output, train(torch.tensor(tokenizer.encode(text).ids), args.steps), tokenizer)


if __name__ == "__main__":
    main()
