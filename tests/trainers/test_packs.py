"""A model gives a packed example the logits and the loss that it gives that example alone."""

from importlib import metadata

import numpy as np
import pytest
import torch
import transformers
from packaging.version import Version

import snapshot
from snapshot.errors import SnapshotWarning, UsageError
from snapshot.integrations.torch import SnapshotLoader, collate_packs

EXAMPLES = [[3, 4, 5, 6], [7, 8, 9], [10, 11], [12, 13, 14, 1, 2], [5, 3, 9]]
SIZES = {"vocab_size": 16, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def model_of(kind, attention="sdpa"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, intermediate_size=16, num_key_value_heads=2)
    config.initializer_range = 0.5
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def packs_of(root, kind=list):
    rows = [{"input_ids": kind(ids), "attention_mask": kind([1] * len(ids))} for ids in EXAMPLES]
    return snapshot.SnapshotDataset(rows, root).pack(9, whole=True).materialize()


def alone(model, examples):
    """The logits of the examples side by side, and their mean loss for each token."""
    outputs = [model(torch.tensor([ids]), labels=torch.tensor([ids])) for ids in examples]
    total = sum(output.loss * (len(ids) - 1) for output, ids in zip(outputs, examples))
    return torch.cat([output.logits for output in outputs], 1), total / sum(len(ids) - 1 for ids in examples)


def examples_in(batch):
    starts = (batch["position_ids"][0] == 0).nonzero().flatten()[1:]
    return [ids.tolist() for ids in batch["input_ids"][0].tensor_split(starts)]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("items", [list, np.uint16, torch.tensor])
def test_collate_packs(root, kind, attention, items):
    if kind == "gpt2" and Version(transformers.__version__).major < 5:
        pytest.skip("as the guide says, this GPT-2 cannot keep examples apart")
    model = model_of(kind, attention)
    (batch,) = SnapshotLoader(packs_of(root, items), batch_size=9, collate=collate_packs)
    assert sorted(examples_in(batch)) == sorted(EXAMPLES)
    output = model(**batch)
    torch.testing.assert_close((output.logits, output.loss), alone(model, examples_in(batch)), atol=1e-4, rtol=1e-4)


def test_labels_are_kept_and_what_is_no_pack_is_refused():
    pack = {"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 4], "position_ids": [0, 1, 2, 0]}
    assert collate_packs([pack])["labels"].tolist() == [[-100, -100, 3, -100]]
    assert "attention_mask" not in collate_packs([pack | {"attention_mask": [1] * 4}])
    assert collate_packs([pack | {"completion_mask": [1, 1, 0, 1]}])["labels"].tolist() == [[-100] * 4]
    with pytest.raises(UsageError, match="'name' is no sequence"):
        collate_packs([pack | {"name": "a"}])
    with pytest.raises(UsageError, match="hold padding"):
        collate_packs([pack | {"attention_mask": [1, 1, 1, 0]}])
    with pytest.raises(UsageError, match=r"use pack\(\)"):
        collate_packs([{"input_ids": [1]}])


def test_trl_keeps_them_apart_or_is_said_to_be_too_old(root):
    from tokenizers import Tokenizer, models
    from trl import SFTConfig, SFTTrainer

    packs = snapshot.SnapshotDataset(packs_of(root).select([1, 0]), root, name="stored-again", preprocess=dict)
    if Version(metadata.version("trl")) < Version("1.20"):
        with pytest.warns(SnapshotWarning, match="attend to each other"):
            packs.to_huggingface()
        return
    words = Tokenizer(models.WordLevel({str(i): i for i in range(16)}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="15", pad_token="0")
    model = model_of("llama")
    expected = alone(model, EXAMPLES)[1].item()
    settings = SFTConfig("sft", use_cpu=True, bf16=False, report_to=[], max_steps=1, disable_tqdm=True)
    trainer = SFTTrainer(model, settings, train_dataset=packs.to_huggingface(), processing_class=tokenizer)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
@pytest.mark.parametrize("kind", [list, np.uint16, torch.tensor])
def test_trainer_learns_no_token_that_a_mask_leaves_out(root, mask, kind):
    rows = [{"input_ids": kind([5, 6, 7]), mask: kind([0, 0, 1])}] * 2
    packs = snapshot.SnapshotDataset(rows, root).pack(8, whole=True).materialize()
    arguments = transformers.TrainingArguments("run", report_to=[], use_cpu=True)
    trainer = transformers.Trainer(model_of("llama"), arguments, collate_packs, train_dataset=packs)
    (batch,) = trainer.get_train_dataloader()
    assert batch["labels"].tolist() == [[-100, -100, 7] * 2]
