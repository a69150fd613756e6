"""Generates text with a pretrained GPT-2 under `torch.compile`. It needs `pip install torch transformers`.

Run it with TORCH_LOGS=lanefold to see what stays in PyTorch.
"""

import time

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"

if __name__ == "__main__":
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
    prompt = tokenizer("A compiler that starts in a millisecond", return_tensors="pt")

    def generate(label):
        start = time.perf_counter()
        tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        print(f"{label:>20} {time.perf_counter() - start:5.2f} s  {tokenizer.decode(tokens[0])!r}")

    generate("eager")
    model.compile(backend="lanefold")
    generate("Lanefold, first call")
    generate("Lanefold")
