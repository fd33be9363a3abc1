"""Every command and every line of Python in docs/recipes.md runs as it is written.

A folder takes precedence over a hub id of the same name, so tiny models stand in for the real ones.
"""

import json
import re
import shlex
import shutil

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from helpers import ROOT, passages, save_model

PAGE = (ROOT / "docs" / "recipes.md").read_text("utf-8")
SHAPE = {"hidden_size": 256, "num_hidden_layers": 2}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def make_models(home):
    large = save_model(home / "EleutherAI" / "pythia-70m", **SHAPE)
    small = save_model(home / "EleutherAI" / "pythia-14m", seed=1, **SHAPE)
    shutil.copytree(small, home / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    for copy in (large / "step512", large / "step4000", large / "main"):
        shutil.copytree(small, copy)
    for step in (500, 1000):
        save_model(home / "training" / f"checkpoint-{step}", seed=step, **SHAPE)


def make_texts(home):
    texts = [" ".join(text.split()) for text in passages(300)]
    (home / "prose.txt").write_text("\n".join(texts[:150]), "utf-8")
    (home / "code").mkdir()
    for number, text in enumerate(texts[150:]):
        (home / "code" / f"{number}.txt").write_text(f"print({text!r})", "utf-8")
    pd.DataFrame({"text": texts, "topic": ["a", "b"] * 150}).to_csv(home / "news.csv")
    chats = ({"text": [{"role": "user", "content": text[:40]}]} for text in texts)
    (home / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))


@pytest.mark.slow
def test_the_recipes_run(pga_command, tmp_path, monkeypatch):
    make_models(tmp_path)
    make_texts(tmp_path)
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line) for block in blocks("sh") for line in block.splitlines()]
    jobs = {"compare", "track", "spectral", "lens", "mantel", "probe", "rsa", "intervene"}
    assert jobs <= {command[1] for command in commands}
    for _, *arguments in commands:
        status, out, error = pga_command(*arguments)
        assert status == 0 and out, (arguments, error)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    plt.close("all")
    assert names["table"].layer.tolist() == [0, 1, 2] and not names["kinds"].paired
    assert not set(names["fitting"].text_index) & set(names["scored"].text_index)
    lens, control = (profile.table.z for profile in names["lensed"])
    assert lens[1] != control[1] and lens[2] == control[2]  # the last map is the identity
    assert names["run"].table.step.unique().tolist() == [500, 1000]
    assert (tmp_path / "runs" / "training" / "track.pdf").exists()
    assert len(names["ax"].get_legend().get_texts()) >= 2 and (tmp_path / "gap.pdf").exists()
    assert r"\toprule" in (tmp_path / "table.tex").read_text()
