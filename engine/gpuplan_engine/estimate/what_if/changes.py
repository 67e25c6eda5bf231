"""The changes that advice tries, from the least invasive. None of them knows what it saves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...schema.estimate import EstimateRequest
from ..placement.rules import ZERO

LORA_RANK = 16
_EIGHT_BIT_LAYER = "Linear8bitLt(i, o, has_fp16_weights=False, threshold=6.0)"
_TORCH_DTYPES = {"fp32": "torch.float32", "fp16": "torch.float16", "bf16": "torch.bfloat16"}


@dataclass(frozen=True, kw_only=True)
class Change:
    id: str
    title: str
    settings: dict[str, Any]
    cost: str
    code: str


@dataclass(frozen=True, kw_only=True)
class Facts:
    """About the job as asked. `request` has its dtype and task filled in."""

    request: EstimateRequest
    has_bf16: bool
    is_nvidia: bool
    is_transformers: bool
    mostly_linear: bool
    quadratic_attention: bool
    softcap: float | None

    @property
    def half(self) -> str:
        return "bf16" if self.has_bf16 else "fp16"

    @property
    def in_fp32(self) -> bool:
        return upcast_to_fp32(self.request) or (
            self.request.dtype == "fp32" and not self.request.amp
        )

    @property
    def under_zero(self) -> bool:
        return self.request.strategy in ZERO

    @property
    def off_bf16(self) -> dict[str, Any]:
        """The settings that take the job out of bf16, on a card that only emulates it."""
        request = self.request
        if self.has_bf16 or "bf16" not in (request.dtype, request.amp):
            return {}
        if request.training and not request.lora_rank:  # pure fp16 does not train
            return {"dtype": "fp32", "amp": "fp16"}
        return {
            "dtype": "fp32" if request.dtype == "fp32" else "fp16",
            "amp": request.amp and "fp16",
        }


def upcast_to_fp32(request: EstimateRequest) -> bool:
    """PEFT prepares a quantised model in fp32, whatever its dtype, and no autocast undoes that."""
    unsharded = request.strategy in (None, "ddp")
    return bool(request.training and request.quant and unsharded and not request.amp)


def smaller_batch(request: EstimateRequest, batch: int) -> Change:
    """`batch` divides the request's own."""
    times = request.batch_size // batch
    if not request.training:
        call = f"model.generate(part, max_new_tokens={request.new_tokens})"
        call = call if request.new_tokens else "model(part)"
        return Change(
            id="micro-batch",
            title=f"Batch {batch:,}, {times:,} times",
            settings={"batch_size": batch},
            cost="The same outputs, if each is used or moved to the CPU before the next is made. "
            "Throughput falls if the smaller batch leaves the GPU idle.",
            code=f"for part in batch.split({batch}): use({call})  # keep nothing on the GPU",
        )
    steps = request.grad_accum * times
    return Change(
        id="micro-batch",
        title=f"Micro-batch {batch:,} x {steps:,} steps",
        settings={"batch_size": batch, "grad_accum": steps},
        cost="The same effective batch. Slower if the smaller batch leaves the GPU idle; batch "
        "norm and in-batch negatives see fewer samples.",
        code=f"(loss / {steps}).backward()  # batch_size={batch}; step once in {steps} batches",
    )


def divisors(number: int) -> list[int]:
    """Ascending. Past a million only those with a small partner are found, which is enough."""
    small = [d for d in range(1, min(int(number**0.5), 1000) + 1) if not number % d]
    return sorted({*small, *(number // d for d in small)})


def _without_cost(facts: Facts) -> Iterator[Change]:
    request = facts.request
    if not request.expandable_segments and facts.is_nvidia:
        yield Change(
            id="expandable-segments",
            title="Expandable segments",
            settings={"expandable_segments": True},
            cost="The same results, and rarely any slower. PyTorch ignores it on Windows.",
            code="export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        )
    if request.attention == "eager":
        yield _attention("sdpa", "Fused attention (SDPA)", 'attn_implementation="sdpa"')
    # Where flash cannot run, SDPA may fall back to the quadratic path in turn.
    no_flash = not facts.has_bf16 or facts.in_fp32
    if facts.quadratic_attention or (request.attention == "eager" and no_flash):
        yield _efficient_attention(facts)
    elif request.attention in ("sdpa", "efficient") and facts.is_transformers and not no_flash:
        yield _attention("flash", "FlashAttention", 'attn_implementation="flash_attention_2"')
    if request.training and request.optimizer in ("adamw", "adam"):
        name = "AdamW" if request.optimizer == "adamw" else "Adam"
        yield Change(
            id="fused-optimizer",
            title=f"Fused {name}",
            settings={"optimizer": "adamw-fused"},
            cost="The same update up to rounding, and usually faster.",
            code=f"torch.optim.{name}(model.parameters(), fused=True)",
        )
    if request.batch_size > 1:
        yield smaller_batch(request, divisors(request.batch_size)[-2])


def _efficient_attention(facts: Facts) -> Change:
    change = Change(
        id="efficient-attention",
        title="Memory-efficient attention",
        settings={"attention": "efficient"},
        cost="The same results up to rounding, and faster than the quadratic path.",
        code="transformers.integrations.sdpa_attention.use_gqa_in_sdpa = lambda *_, **__: False"
        if facts.is_transformers
        else "k, v = (t.repeat_interleave(q.size(1) // t.size(1), 1) for t in (k, v))"
        "  # before SDPA, without enable_gqa",
    )
    if not (settings := facts.off_bf16):
        return change
    scaler = " Train under fp16 autocast, with a GradScaler." * bool(settings["amp"])
    return replace(
        change,
        title="Efficient attention in fp16",
        settings=change.settings | settings,
        cost="Faster: this card has no fused attention in bf16. fp16 can overflow in a model "
        f"that was trained in bf16.{scaler}",
        code=f"model.to({_TORCH_DTYPES[settings['dtype']]})\n{change.code}",
    )


def _attention(kind: str, title: str, argument: str) -> Change:
    needs = " Needs the flash-attn package." * (kind == "flash")
    return Change(
        id="attention",
        title=title,
        settings={"attention": kind},
        cost=f"The same results up to rounding, and faster. No attention weights come back.{needs}",
        code=f"from_pretrained(name, {argument})  # or F.scaled_dot_product_attention",
    )


def _for_training(facts: Facts) -> Iterator[Change]:
    request, half = facts.request, _TORCH_DTYPES[facts.half]
    if not request.checkpointing:
        yield Change(
            id="checkpointing",
            title="Checkpointing",
            settings={"checkpointing": True},
            cost="The same results. Each block's forward pass runs twice: about a third more "
            "arithmetic, or half with frozen weights.",
            code='model.gradient_checkpointing_enable({"use_reentrant": False})'
            if facts.is_transformers
            else "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)",
        )
    if not request.chunked_loss and request.task == "causal-lm":
        softcap = f"softcap={facts.softcap}" * bool(facts.softcap)
        yield Change(
            id="chunked-loss",
            title="Chunked loss",
            settings={"chunked_loss": True},
            cost="The same loss up to rounding, a little slower, and no logits come back. Needs "
            "the liger-kernel package.",
            code=f"loss = LigerFusedLinearCrossEntropyLoss({softcap})(model.lm_head.weight, "
            "hidden[:, :-1].flatten(0, 1), labels[:, 1:].flatten())",
        )
    if facts.in_fp32:
        scaler = "" if facts.has_bf16 else " Needs a GradScaler."
        code = f'with torch.autocast("cuda", {half}): loss = ...'
        if request.strategy == "fsdp":
            policy = f"MixedPrecisionPolicy(param_dtype={half}, reduce_dtype=torch.float32)"
            code = f"fully_shard(block, mp_policy={policy})"
        elif facts.under_zero:
            code, scaler = f'"{facts.half}": {{"enabled": true}}', ""
        yield Change(
            id="autocast",
            title=f"{'Autocast to' if 'autocast' in code else 'Compute in'} {facts.half}",
            settings={"amp": facts.half},
            cost=f"Faster. Products round to 16 bits, which rarely changes quality.{scaler}",
            code=code,
        )
    if request.optimizer in ("adamw", "adam", "adamw-fused"):
        yield Change(
            id="8bit-optimizer",
            title="8-bit AdamW",
            settings={"optimizer": "adamw-8bit"},
            cost="About as fast. Its moments are quantised, which seldom changes the loss curve. "
            "Needs bitsandbytes.",
            code="bitsandbytes.optim.AdamW8bit(model.parameters())",
        )
    if not request.offload and request.optimizer not in ("none", "sgd"):
        yield _offload(request, "optimizer")
    if request.dtype == "fp32" and (facts.has_bf16 or request.lora_rank) and not facts.under_zero:
        yield _half_weights(
            facts,
            "Faster. The frozen weights lose precision, which rarely matters."
            if request.lora_rank
            else "Faster, but small updates are lost to rounding, so training can end worse.",
        )
    if not request.lora_rank and facts.mostly_linear:
        yield _lora({}, "lora", f"LoRA, rank {LORA_RANK}", "")


def _offload(request: EstimateRequest, what: str) -> Change:
    strategy = request.strategy or ""
    code = {
        "optimizer": "torchao.optim.CPUOffloadOptimizer(model.parameters(), torch.optim.AdamW)",
        "weights": 'accelerate.cpu_offload(model, execution_device="cuda")',
    }[what]
    if strategy == "fsdp":
        code = "fully_shard(block, offload_policy=CPUOffloadPolicy())"
    elif strategy.startswith("zero"):
        code = f'"offload_{"param" if what == "weights" else what}": {{"device": "cpu"}}'
    return Change(
        id="offload",
        title=f"{what.title()} on the CPU",
        settings={"offload": what},
        cost="The same results, but slow: gradients and weights cross the bus on every step, and "
        "the CPU does the update. Needs that much more RAM."
        if what == "optimizer"
        else "The same results, but many times slower: every weight crosses the bus on every pass. "
        "Needs that much RAM.",
        code=code,
    )


def _half_weights(facts: Facts, cost: str) -> Change:
    return Change(
        id="16bit-weights",
        title=f"{facts.half} weights",
        settings={"dtype": facts.half, "amp": None},
        cost=cost + " fp16 can overflow." * (not facts.has_bf16),
        code=f"model.to({_TORCH_DTYPES[facts.half]})",
    )


def _lora(settings: dict[str, Any], id: str, title: str, loading: str) -> Change:
    return Change(
        id=id,
        title=title,
        settings={"lora_rank": LORA_RANK, "target_modules": ("all-linear",), **settings},
        cost="Trains small adapters on the linear layers, and freezes the rest: close to full "
        "fine-tuning on narrow tasks, weaker at learning much that is new. It needs a pretrained "
        "model." + " 4-bit weights cost a little more quality, and slow each step." * bool(loading),
        code=f"{loading}\n" * bool(loading)
        + f'model = get_peft_model(model, LoraConfig(r={LORA_RANK}, target_modules="all-linear"))',
    )


def _quantising_code(facts: Facts, bits: int, half: str) -> str:
    sharded = facts.request.training and (facts.request.strategy == "fsdp" or facts.under_zero)
    options = {"quant_type": '"nf4"', "compute_dtype": half}
    if sharded:
        options["quant_storage"] = half
    if not facts.is_transformers:
        listed = ", ".join(f"{name}={value}" for name, value in options.items())
        layer = f"Linear4bit(i, o, {listed})" if bits == 4 else _EIGHT_BIT_LAYER
        return f"layer = bitsandbytes.nn.{layer}  # for each nn.Linear(i, o)"
    listed = "".join(f", bnb_4bit_{name}={value}" for name, value in options.items()) * (bits == 4)
    config = f"BitsAndBytesConfig(load_in_{bits}bit=True{listed})"
    model = f"from_pretrained(name, dtype={half}, quantization_config={config})"
    if facts.request.training and not sharded:  # it would checkpoint unless told
        model = f"prepare_model_for_kbit_training({model}, use_gradient_checkpointing=False)"
    return f"model = {model}"


def _quantised(facts: Facts) -> Iterator[Change]:
    request = facts.request
    dtype = "bf16" if request.dtype == "bf16" and facts.has_bf16 else "fp16"
    dtype = facts.half if request.dtype == "fp32" else dtype
    settings, upcast = {"dtype": dtype}, ""
    eight, four = (_quantising_code(facts, bits, _TORCH_DTYPES[dtype]) for bits in (8, 4))
    if request.training and request.strategy in (None, "ddp"):
        settings["amp"], upcast = dtype, " Train under autocast: the rest becomes fp32."
    if request.training and not request.lora_rank:
        if facts.mostly_linear:
            qlora = _lora({"quant": "nf4", **settings}, "qlora", f"QLoRA, rank {LORA_RANK}", four)
            yield replace(qlora, cost=qlora.cost + upcast)
        return
    if not request.quant:
        yield Change(
            id="8bit-weights",
            title="8-bit weights",
            settings={"quant": "int8", **settings},
            cost="Little loss of quality, but each product is markedly slower. Needs "
            f"bitsandbytes.{upcast}",
            code=eight,
        )
    if request.quant in (None, "int8"):
        yield Change(
            id="qlora" if request.training else "4bit-weights",
            title="4-bit weights" + " (QLoRA)" * request.training,
            settings={"quant": "nf4", **settings},
            cost=f"Some loss of quality, and slower at large batches. Needs bitsandbytes.{upcast}",
            code=four,
        )


def _for_inference(facts: Facts) -> Iterator[Change]:
    if facts.request.dtype == "fp32":
        yield _half_weights(facts, "Faster. Outputs change in their last digits.")


def _last_resort(facts: Facts) -> Iterator[Change]:
    request = facts.request
    if request.offload != "weights" and (not request.training or request.strategy == "zero3"):
        yield _offload(request, "weights")


def changes_for(facts: Facts) -> list[Change]:
    middle: Callable[[Facts], Iterator[Change]]
    middle = _for_training if facts.request.training else _for_inference
    return [*_without_cost(facts), *middle(facts), *_quantised(facts), *_last_resort(facts)]
