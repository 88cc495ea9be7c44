"""`snapshot checkpoint convert`, to and from safetensors."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from snapshot import Saver
from snapshot.cli.main import main


def model():
    return GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=4, n_layer=1, n_head=1)).bfloat16()


def convert(*arguments):
    return main(["checkpoint", "convert", *arguments])


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: torch.compile(model, backend="eager")])
def test_other_libraries_take_the_weights_and_they_come_back(wrap):
    trained, loaded, restored = model(), model(), model()
    Saver("run").save({"model": wrap(trained), "model2": {"w": torch.ones(1)}, "step": 3})
    assert not convert("run", "out/model.safetensors", "--only", "model")
    assert [file.name for file in Path("out").iterdir()] == ["model.safetensors"]
    loaded.load_state_dict(safetensors.torch.load_file("out/model.safetensors"))
    trained.config.save_pretrained("out")
    assert not convert("out/model.safetensors", "back/model")
    Saver("back").restore(restored, prefix="back/model")
    for other in (loaded, restored, GPT2LMHeadModel.from_pretrained("out", dtype=torch.bfloat16)):
        torch.testing.assert_close(other.state_dict(), trained.state_dict(), atol=0, rtol=0)


def test_mistakes_are_named(capsys):
    Saver("run").save({"model": torch.nn.Linear(1, 1)})
    Path("cut.safetensors").write_bytes(b"\x10" + bytes(9))
    for arguments, cause in (
        (["run", "a.safetensors", "--only", "net"], "['model']"),
        (["run", "model.pt"], "End the name in .safetensors"),
        (["cut.safetensors", "b"], "is damaged"),
    ):
        assert convert(*arguments) and cause in capsys.readouterr().err
