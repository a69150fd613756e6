"""Times pretrained models under `torch.compile(backend="lanefold")`, beside eager mode and Inductor.

Each result is compared with eager mode's before it is timed. The back ends take turns, and the best turn counts.
"""

import argparse
import itertools
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import torch

TOKENS, PIXELS = 128, 224
TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
"""Of the error's norm, relative to the result's."""


def minilm(batch, dtype):
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", dtype=dtype)
    tokens = torch.randint(1000, 20000, (batch, TOKENS))
    return model, lambda model: model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state


def distilgpt2(batch, dtype):
    """Reads a prompt of 16 tokens and then takes 8 steps with a growing cache, on given tokens so that runs agree."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=dtype)
    pieces = [torch.randint(1000, 20000, (batch, length)) for length in [16] + [1] * 8]

    def generate(model):
        cache = None
        for tokens in pieces:
            output = model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache = output.past_key_values
        return output.logits

    return model, generate


def resnet18(batch, dtype):
    import timm

    images = torch.randn(batch, 3, PIXELS, PIXELS).to(dtype)
    return timm.create_model("resnet18.a1_in1k", pretrained=True).to(dtype), lambda model: model(images)


MODELS = {load.__name__: load for load in (minilm, distilgpt2, resnet18)}


def compiled(model, backend):
    if backend == "eager":
        return model
    name, _, option = backend.partition("+")
    return torch.compile(model, backend=name, options={option: True} if option else None)


def load(name, dtype, batch):
    torch.manual_seed(0)
    model, run = MODELS[name](batch, getattr(torch, dtype))
    return model.eval(), run


def check(actual, expected):
    assert (actual.dtype, actual.shape, actual.stride()) == (expected.dtype, expected.shape, expected.stride())
    error = (actual.double() - expected.double()).norm() / expected.double().norm()
    assert error < TOLERANCES[str(expected.dtype).removeprefix("torch.")], f"it is {error:.1e} from eager mode's result"


def seconds(run, model):
    start = time.perf_counter()
    run(model)
    return time.perf_counter() - start


def warmed_up(name, dtype, batch, backends):
    """The function that runs a case, and its model on each back end, compiled and checked."""
    torch._dynamo.reset()
    model, run = load(name, dtype, batch)
    expected = run(model)
    models = {backend: compiled(model, backend) for backend in backends}
    for each in models.values():
        if each is not model:
            check(run(each), expected)
    return run, models


def steady(run, models, budget):
    """The seconds for one run on each back end."""
    best, end = dict.fromkeys(models, math.inf), time.perf_counter() + budget
    while time.perf_counter() < end:
        for backend, model in models.items():
            best[backend] = min(best[backend], seconds(run, model))
    return best


def first_run(name, dtype, batch, backend):
    """Prints the seconds from `torch.compile` to the first result, and then the process's peak memory in MiB."""
    model, run = load(name, dtype, batch)
    print(seconds(lambda model: run(compiled(model, backend)), model))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


def cold(name, dtype, batch, backends):
    """The seconds to the first result on each back end, in a new process with empty caches."""
    times = {}
    for backend in backends:
        with tempfile.TemporaryDirectory() as cache:
            case = ["--models", name, "--dtypes", dtype, "--batches", str(batch), "--first-run", backend]
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
            *_, time_taken, peak = subprocess.check_output([sys.executable, __file__, *case], env=environment).split()
        times[backend] = float(time_taken)
        print(f"  {backend}: peak memory {int(peak)} MiB")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument(
        "--backends",
        nargs="+",
        default=["lanefold", "eager", "inductor"],
        help="the first is compared with the others; lanefold+freeze sets that option",
    )
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each case for")
    parser.add_argument("--cold", action="store_true", help="time the first result, and report peak memory")
    parser.add_argument("--first-run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)

    subject, *peers = backends = arguments.backends
    ratios = {peer: [] for peer in peers}
    for case in itertools.product(arguments.models, arguments.dtypes, arguments.batches):
        if arguments.first_run:
            return first_run(*case, arguments.first_run)
        times = cold(*case, backends) if arguments.cold else steady(*warmed_up(*case, backends), arguments.seconds)
        for peer in peers:
            ratios[peer].append(times[peer] / times[subject])
        others = "".join(f", {peer} {times[peer] * 1e3:.1f} ms ({ratios[peer][-1]:.2f}x)" for peer in peers)
        print(*case, f"{subject} {times[subject] * 1e3:.1f} ms{others}", flush=True)
    for peer, values in ratios.items():
        print(f"over {peer}: geometric mean {statistics.geometric_mean(values):.2f}x, least {min(values):.2f}x")


if __name__ == "__main__":
    main()
