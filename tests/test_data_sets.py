"""Token ids, chats and labels give the same result in every container that can hold them."""

import copy
import json
import shutil

import datasets
import pandas as pd
import pyarrow as pa
import pytest
from helpers import passages, tiny_tokenizer

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.texts.contexts import choose_contexts
from pga_nbdev.texts.sources import count_items, read_labels, read_texts


def data_set(records):
    return datasets.Dataset.from_list(records)


def saved(name, write):
    def container(records, folder):
        write(records, folder / name)
        return folder / name

    return container


def write_lines(records, path):
    path.write_text("\n".join(map(json.dumps, records)))


PARQUET = saved("a.parquet", lambda records, path: data_set(records).to_parquet(path))
PANDAS_CSV = saved("a.csv", lambda records, path: pd.DataFrame(records).to_csv(path))
CONTAINERS = {
    "records": lambda records, _: records,
    "columns": lambda records, _: pd.DataFrame(records).to_dict("list"),
    "frame": lambda records, _: pd.DataFrame(records),
    "frame from parquet": lambda *given: pd.read_parquet(PARQUET(*given)),
    "frame from csv": lambda *given: pd.read_csv(PANDAS_CSV(*given)),
    "arrow table": lambda records, _: pa.Table.from_pylist(records),
    "data set": lambda records, _: data_set(records).with_format("torch"),
    "stream": lambda records, _: data_set(records).to_iterable_dataset(),
    "splits": lambda records, _: datasets.DatasetDict(
        test=data_set(records[::-1]), train=data_set(records)
    ),
    "jsonl": saved("a.jsonl", write_lines),
    "parquet": PARQUET,
    "feather": saved("a.arrow", lambda records, path: pd.DataFrame(records).to_feather(path)),
    "saved": saved("set", lambda records, path: data_set(records).save_to_disk(path)),
    "pandas csv": PANDAS_CSV,
    "datasets csv": saved("a.csv", lambda records, path: data_set(records).to_csv(path)),
}
TEMPLATE = (
    "{% if tools %}{{ tools | tojson(sort_keys=true) }}{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}{% endif %};{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)


def with_template(template=TEMPLATE):
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def rendered(texts, n, template=TEMPLATE):
    tokenizer = with_template(template)
    (found,) = choose_contexts(texts, [tokenizer], Options(n=n, min_tokens=1))
    return tokenizer.batch_decode(found.ids)


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_attention_mask_takes_the_padding_off(tmp_path, container):
    real = [list(range(5, 45)), [7, 1, 1], [9]]
    records = [
        {"input_ids": real[0], "attention_mask": [1] * 40},
        {"input_ids": [1, 1, *real[1]], "attention_mask": [0, 0, 1, 1, 1]},
        {"input_ids": [*real[2], 1, 1], "attention_mask": [1, 0, 0]},
    ]
    texts = CONTAINERS[container](records, tmp_path)
    assert choose_contexts(texts, [tiny_tokenizer()], Options(n=3, min_tokens=1))[0].ids == real
    assert count_items(texts, Options()) == 3


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_a_tokenizers_output_is_a_source(side, tensors):
    tokenizer = tiny_tokenizer()
    texts = [text[: 10 * i + 5] for i, text in enumerate(passages(5))]
    batch = tokenizer(texts, padding=True, padding_side=side, return_tensors=tensors)
    (found,) = choose_contexts(batch, [tokenizer], Options(min_tokens=1))
    assert found.ids == tokenizer(texts).input_ids


@pytest.mark.parametrize("container", CONTAINERS)
def test_tools_and_variables_reach_the_template(tmp_path, container):
    messages = [{"role": "user", "content": "It's {wet} {out}?"}, {"role": "tool", "content": "4"}]
    tools = [{"name": "rain", "about": "Rain"}, {"name": "sun", "needs": ["sky"]}]
    records = [
        {"id": "a", "messages": messages, "tools": tools, "chat_template_kwargs": None},
        {"id": "b", "messages": messages, "tools": []}
        | {"chat_template_kwargs": {"enable_thinking": False}},
    ]
    chat = "user: It's {wet} {out}?;tool: 4;"
    wanted = [json.dumps(tools, sort_keys=True) + chat, chat + "<think></think>"]
    assert rendered(CONTAINERS[container](records, tmp_path), 2) == wanted


def test_a_column_stored_as_json_keeps_its_nulls(tmp_path):
    tools = [{"name": "rain", "default": None}]
    record = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools}
    if not hasattr(datasets, "Json"):
        pytest.skip("this version of datasets stores no JSON")
    features = datasets.Features(dict.fromkeys(record, datasets.List(datasets.Json())))
    data = datasets.Dataset.from_list([record], features=features)
    data.to_parquet(tmp_path / "a.parquet")
    wanted = [json.dumps(tools, sort_keys=True) + "user: Hi;"]
    assert rendered(data, 1) == rendered(tmp_path / "a.parquet", 1) == wanted


def test_remembered_contexts_follow_a_records_variables(tmp_path, folder):
    model = shutil.copytree(folder, tmp_path / "model")
    with_template().save_pretrained(model)
    found = []
    for thinking in (True, False):
        record = {"messages": [{"role": "user", "content": "Hi"}]}
        record["chat_template_kwargs"] = {"enable_thinking": thinking}
        write_lines([record] * 4, tmp_path / "a.jsonl")
        found.append(pga.extract(model, tmp_path / "a.jsonl", n=4, min_tokens=1).contexts)
    assert found[0].text_hash != found[1].text_hash
    assert tiny_tokenizer().decode(found[1].ids[0]) == "user: Hi;<think></think>"


@pytest.mark.parametrize("container", ["records", "parquet", "datasets csv"])
def test_sharegpt(tmp_path, container):
    turns = {"human": "Rain?", "function_call": '{"name": "look"}', "observation": "Wet"}
    messages = [{"from": who, "value": what} for who, what in (turns | {"gpt": "Yes"}).items()]
    record = {"id": "a1", "system": "Be brief", "conversations": messages, "tools": '[{"a": 1}]'}
    wanted = '[{"a": 1}]system: Be brief;user: Rain?;assistant: look;tool: Wet;assistant: Yes;'
    assert rendered(CONTAINERS[container]([record], tmp_path), 1) == [wanted]


def test_a_templates_clock_stands_still():
    template = "  {% if strftime_now is defined %}{{ strftime_now('%-d %b %Y %H:%M') }}{% endif %}"
    assert rendered([[{"role": "user", "content": "Hi"}]], 1, template) == ["26 Jul 2024 00:00"]


def test_brackets_in_prose_stay_prose():
    texts = ["[1] Smith, 2019", "[2019]", "[citation needed]"]
    assert list(read_texts(pd.DataFrame({"text": texts}))) == texts


def split(name):
    data = datasets.Dataset.from_dict({"text": [f"{name} {i}" for i in range(4)]})
    feature = datasets.ClassLabel(names=["bad", "good"])
    return data.add_column("label", [1, -1, 0, 1], feature=feature)


def save_shards(folder):
    split("train").save_to_disk(folder, num_shards=2)
    datasets.load_from_disk(folder).map(lambda _: {"text": "left in a cache file"})


def save_splits(folder):
    datasets.DatasetDict(test=split("test"), train=split("train")).save_to_disk(folder)


def download(folder, card="# Reviews", names=("test", "train")):
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text(card)
    for name, content in zip(names, ("test", "train"), strict=True):
        split(content).to_parquet(folder / "data" / f"{name}-00000-of-00001.parquet")


def download_with_configs(folder):
    files = "[{split: train, path: data/b-*}, {split: test, path: data/a-*}]"
    download(folder, f"---\nconfigs:\n- {{config_name: default, data_files: {files}}}\n---\n", "ab")


@pytest.mark.parametrize(
    ("make", "unread"),
    [
        (save_shards, "state.json"),
        (save_splits, "test/data-00000-of-00001.arrow"),
        (download, "data/test-00000-of-00001.parquet"),
        (download_with_configs, "data/a-00000-of-00001.parquet"),
    ],
)
def test_a_data_sets_folder_gives_its_training_split(tmp_path, make, unread):
    make(folder := tmp_path / "set")
    notes = []
    assert list(read_texts(folder, notes=notes)) == [f"train {i}" for i in range(4)]
    assert unread in " ".join(notes)
    assert list(read_labels(folder, "label", Options())) == ["good", None, "bad", "good"]


def test_a_streams_classes_have_names(tmp_path):
    download(tmp_path / "set")
    labels = read_labels(f"hf:{tmp_path / 'set'}::test", "label", Options())
    assert list(labels) == ["good", None, "bad", "good"]


def test_packed_shards_beside_a_plain_validation_file(tmp_path):
    write_lines([{"text": "validation"}], tmp_path / "dev.jsonl")
    for i in range(2):
        packed = pa.compress(b'{"text": "00%d"}\n' % i, "zstd", asbytes=True)
        (tmp_path / f"train-0{i}.jsonl.zst").write_bytes(packed)
    assert list(read_texts(tmp_path)) == ["000", "001"]


def test_splits_without_a_training_split_are_refused(tmp_path):
    splits = datasets.DatasetDict(test=split("test"), validation=split("validation"))
    splits.save_to_disk(tmp_path / "set")
    for texts in (splits, tmp_path / "set"):
        with pytest.raises(pga.PGAError, match="splits test, validation, and no train"):
            list(read_texts(texts))
    assert next(read_texts(tmp_path / "set" / "test")) == "test 0"
