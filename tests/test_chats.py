"""The generation prompt, and a tokenizer that is not the checkpoint's own."""

import copy
import json

import numpy as np
import pytest
from helpers import FLAGS, SMALL, passages, save_model, tiny_model, tiny_tokenizer

import pga_nbdev as pga

CHATS = {"n": 20, "min_tokens": 4, "max_tokens": 64}


def chat(text, answer=None):
    reply = [{"role": "assistant", "content": answer}] if answer else []
    return [{"role": "user", "content": text}, *reply]


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("chat") / "model")
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template += "{% if add_generation_prompt %}assistant:{% endif %}"
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def questions():
    return [text[:30] for text in passages(20)]


def test_the_prompt_is_measured_and_the_cache_tells_the_two_apart(chat_model, questions, tmp_path):
    file = tmp_path / "chats.jsonl"
    file.write_text("".join(json.dumps({"text": chat(q, "Yes.")}) + "\n" for q in questions))
    for prompt, ending in 2 * [(False, "assistant: Yes.\n"), (True, "assistant:")]:
        states = pga.extract(chat_model, file, generation_prompt=prompt, **CHATS)
        read = tiny_tokenizer().batch_decode(states.contexts.ids)
        assert read == [f"<s>user: {question}\n{ending}" for question in questions]
        profile = pga.measure(states, k=4, n_null=5)
        assert profile.run["settings"]["generation_prompt"] is prompt
        assert any("just before it: 20" in note for note in profile.notes) is prompt


def test_a_chat_is_never_cut_short_of_its_prompt(chat_model, questions):
    chats = [chat(passages(1)[0]), *map(chat, questions)]
    contexts = pga.extract(chat_model, chats, generation_prompt=True, **CHATS).contexts
    assert contexts.text_index == list(range(1, 21)) and "skipped: 1." in " ".join(contexts.notes)
    longest = max(map(len, contexts.ids))
    pga.extract(chat_model, chats, generation_prompt=True, **CHATS | {"max_tokens": longest})
    with pytest.raises(pga.PGAError, match="pass max_tokens="):
        pga.extract(
            chat_model, chats, generation_prompt=True, **CHATS | {"max_tokens": longest - 1}
        )


def test_a_prompt_needs_chats_with_questions(chat_model, questions):
    with pytest.raises(pga.PGAError, match="goes after a chat"):
        pga.extract(chat_model, questions, generation_prompt=True, **CHATS)
    with pytest.raises(pga.PGAError, match="no question"):
        pga.extract(chat_model, [chat("a", "b")[1:]] * 20, generation_prompt=True, **CHATS)
    with pytest.raises(pga.PGAError, match="already exist"):
        pga.measure(pga.extract(chat_model, questions, **CHATS), k=4, generation_prompt=True)


def test_a_checkpoint_without_a_tokenizer_borrows_one(pga_command, folder, tmp_path):
    tiny_model().save_pretrained(bare := tmp_path / "bare")
    status, _, error = pga_command("measure", bare, *FLAGS)
    assert status == 2 and "--tokenizer" in error
    assert "holds no tokenizer" in pga_command("measure", bare, *FLAGS, "--tokenizer", bare)[2]
    pga_command("measure", bare, *FLAGS, "--tokenizer", folder, "--out", tmp_path / "run")
    borrowed = pga.load(tmp_path / "run")
    own = pga.measure(folder, **SMALL)
    assert np.allclose(borrowed.table.rho, own.table.rho)
    assert borrowed.run["tokenizer"] == str(folder) and "tokenizer" not in own.run
    tiny_tokenizer(300).save_pretrained(tmp_path / "smaller")
    other = pga.measure(folder, tokenizer=tmp_path / "smaller", **SMALL)
    assert not np.allclose(other.table.rho, own.table.rho)
