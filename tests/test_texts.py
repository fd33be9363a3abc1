"""Files as people save them, and the contexts that come of them."""

import bz2
import copy
import csv
import gzip
import hashlib
import io
import json
import lzma
import os
import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest
from helpers import SMALL, passages, run_pga, tiny_tokenizer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pga_nbdev as pga
from pga_nbdev import PGAError
from pga_nbdev.core.files import csv_text
from pga_nbdev.core.options import Options
from pga_nbdev.texts.contexts import choose_contexts, matching_contexts
from pga_nbdev.texts.sources import count_items, read_labels, read_texts

TEXTS = ['Café “au lait”, he said; "twice".', "NA", "007", "Two\nlines,\tand a tab", "=1+1"]


def table(texts=TEXTS, delimiter=",", header=("id", "text"), before=(), between=(), **dialect):
    buffer = io.StringIO()
    rows = [row for i, text in enumerate(texts) for row in ([i, text][-len(header) :], *between)]
    csv.writer(buffer, delimiter=delimiter, **{"lineterminator": "\n"} | dialect).writerows(
        [*before, header, *rows]
    )
    return buffer.getvalue()


LINES = "".join(
    json.dumps({"id": i, "text": text}, ensure_ascii=False) + "\n" for i, text in enumerate(TEXTS)
)
FILES = {
    "comma.csv": table().encode(),
    "semicolon.csv": table(delimiter=";").encode(),
    "tab.tsv": table(delimiter="\t").encode(),
    "tab.csv": table(delimiter="\t").encode(),
    "quoted.csv": table(quoting=csv.QUOTE_ALL).encode(),
    "single.csv": table(header=["text"]).encode(),
    "single quoted.csv": table(header=["text"], quoting=csv.QUOTE_ALL).encode(),
    "single semicolon.csv": table(header=["text"], delimiter=";").encode(),
    "header.csv": table(header=["ID", " Text "]).encode(),
    "title.csv": table(delimiter=";", before=[["Survey, 2024"], []]).encode(),
    "padded title.csv": table(before=[["Survey", ""], ["", ""]]).encode(),
    "empty rows.csv": table(between=[[]]).encode(),
    "bom.csv": table(header=["text"]).encode("utf-8-sig"),
    "windows.CSV": table(lineterminator="\r\n").encode(),
    "packed.csv.gz": gzip.compress(table().encode()),
    "strings.json": json.dumps(TEXTS).encode(),
    "objects.JSON": json.dumps(
        [{"Text": text, "source": "web"} for text in TEXTS], indent=1
    ).encode("utf-8-sig"),
    "lines.jsonl": LINES.encode(),
    "blank.jsonl": ("\n" + LINES.replace("\n", "\r\n \r\n")).encode("utf-8-sig"),
    "packed.jsonl.GZ": gzip.compress(LINES.encode()),
    "lines.json.gz": gzip.compress(LINES.encode()),
    "packed.jsonl.bz2": bz2.compress(LINES.encode()),
    "packed.jsonl.xz": lzma.compress(LINES.encode()),
    "frames.jsonl.zst": b"".join(
        pa.compress(line, "zstd", asbytes=True) for line in LINES.encode().splitlines(True)
    ),
}


def read(tmp_path, name, content, column=None, encoding=None):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_texts(tmp_path / name, column, encoding))


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_texts(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == TEXTS


@settings(
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    texts=st.lists(
        st.text("ab é,;\t\"'\r\n€\u2028", min_size=1).filter(str.strip), min_size=1, max_size=40
    ),
    delimiter=st.sampled_from(",;\t"),
    header=st.sampled_from([["text"], ["id", "text"]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_round_trips(tmp_path, texts, delimiter, header, encoding):
    assert (
        read(
            tmp_path,
            "any.csv",
            table(texts, delimiter, header, lineterminator="\r\n").encode(encoding),
            encoding=encoding if encoding == "utf-16" else None,
        )
        == texts
    )


@pytest.mark.parametrize(
    ("name", "content", "column", "wanted"),
    [
        (
            "a.txt",
            "One \r\n\r\nTwo, too\u2028still two\r\n",
            None,
            ["One", "", "Two, too\u2028still two"],
        ),
        ("a.csv", "review\nGood film.\nNot for me.\n", None, ["Good film.", "Not for me."]),
        ("a.csv", "Title\nid;Full Review\n1;Good, yes\n", "full review", ["Good, yes"]),
        (
            "a.csv",
            '"3","A title","The body."\n"1","Another","More."\n',
            "3",
            ["The body.", "More."],
        ),
        ("a.csv", 'id, text\n1, "Good, yes"\n2, Fine\n', None, ["Good, yes", "Fine"]),
        ("a.jsonl", '{"id": 1, "body": "x"}\n{"id": 2, "body": null}\n', None, ["x", ""]),
        (
            "a.jsonl",
            '{"title": "a"}\n{"title": "b", "text": "x"}\n{"Text": "y"}\n',
            None,
            ["", "x", "y"],
        ),
        ("a.jsonl", '{"id": 1}\n{"id": 2, "body": "x"}\n', "body", ["", "x"]),
        (
            "a.jsonl",
            '{"body": "x", "score": 0.5}\n{"body": 1.10}\n{"body": NaN}\n',
            None,
            ["x", "1.10", ""],
        ),
        ("a.csv", 'id,text\r\n1,"a\r\nb\rc\nd "\r\n2,text\r\n', None, ["a\r\nb\rc\nd ", "text"]),
        ("a.csv", "id,text\r1,a\r2,b\r", None, ["a", "b"]),
        (
            "a.csv",
            "review\nGood film.\ntext\nNot for me.\n",
            None,
            ["Good film.", "text", "Not for me."],
        ),
        ("a.csv", "kind,body\ntext,Rain\nphoto,body\n", "body", ["Rain", "body"]),
        ("a.csv", "Author,Jane\n\nid,text\n1,a\n", None, ["a"]),
        ("a.csv", "Exported,2024-05-01\nid,text\n1,a\n", None, ["a"]),
        ("a.csv", "My survey\ntext\nGood, yes\n", None, ["Good, yes"]),
        ("a.csv", "sep=;\nid;text\n1;a, b\n", None, ["a, b"]),
        ("a.csv", '"How did you\nfind the film today?",text,2024\nFine,a,1\n', None, ["a"]),
        ("a.csv", "# Exported: today\nsep=,\ntext\nGood\n", None, ["Good"]),
        ("a.csv", "Details,,Values\nid,text,score\n1,a,2\n", None, ["a"]),
        ("a.csv", "Who,What\nid,text\n1,a\n", "text", ["a"]),
        ("a.txt", "GIF89a is a format\n\x1b[1mBold\n", None, ["GIF89a is a format", "\x1b[1mBold"]),
    ],
)
def test_other_layouts(tmp_path, name, content, column, wanted):
    assert read(tmp_path, name, content, column) == wanted


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "title,body\na,b\n", "'title', 'body'.*column="),
        ("a.csv", "My export\ntitle;body\na;b\nc;d\n", "column="),
        ("a.csv", "text,text\na,b\n", "column="),
        ("a.csv", "This file has no header at all\nonly texts\n", "column=1"),
        ("a.csv", "id,text\n1,unquoted, comma\n", "Line 2 .* 3 cells"),
        ("a.csv", 'id,text\n1,"never closed\n2,b\n', "not valid CSV"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "Line 2 .* not valid JSON"),
        ("a.jsonl", '{"title": "a", "body": "b"}\n', "column="),
        ("a.csv", "input_ids\n[1 2 3 ... 7 8 9]\n", "cut short"),
        ("a.jsonl", '{"input_ids": [1, 2], "attention_mask": [1]}', "a 0 or 1 for each id"),
        ("a.jsonl", '{"text": [{"from": "Ann", "value": "Hi"}]}', "'Ann', whose role"),
        ("a.jsonl.zst", FILES["frames.jsonl.zst"][:-5], "Cannot read"),
        ("a.arrow", b"not arrow", "Cannot read"),
        ("a.json", '{"data": []}', "must hold a list"),
        ("a.txt", bytes(range(128)), "binary"),
        ("a.csv", "id,kind,body\n1,photo,A street\n2,text,Rain\n", "'id', 'kind', 'body'"),
        ("a.csv", "kind,body\n\ntext,Rain\n\nphoto,Sun\n", "'kind', 'body'"),
        ("a.csv", ",kind\n0,text\n1,photo\n,\n", "column="),
        ("a.csv", "id;body\n1;Words, text, and more\n2;Rain\n", "'id', 'body'"),
        ("a.csv", 'id;body\n1;"Three\ntext\nlines"\n', "'id', 'body'"),
        ("a.csv", "1,photo,A street\n2,text,Rain\n3,photo,Sun\n", "number from 1 to 3"),
        ("a.csv", "1,text,A street\n2,text,Rain\n", "number from 1 to 3"),
        ("a.csv", "Full review\nGood film\ntext\nNot for me\n", "column="),
        (
            "a.jsonl",
            '{"title": "a", "body": null}\n{"title": "b", "body": "c"}\n',
            "'title', 'body'",
        ),
        pytest.param(
            "a.jsonl", '{"title": "a"}\n' * 300 + '{"text": "b"}\n', "later ones", id="late text"
        ),
        pytest.param(
            "a.jsonl", '"a"\n' + "[" * 50_000, "Line 2 .* nested too deeply", id="deep lines"
        ),
        pytest.param("a.json", '[{"text":' * 50_000, "nested too deeply", id="deep json"),
        ("a.txt.gz", b"not gzip", "Cannot read"),
        ("a.parquet", b"not parquet", "Cannot read"),
        ("a.xlsx", b"PK", "Cannot tell the format"),
    ],
)
def test_an_unreadable_file_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(PGAError, match=cause):
        read(tmp_path, name, content)


def test_a_folder_gives_a_text_per_file_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in {
        "b.txt": "two\nlines\n",
        "a.TXT": "one",
        "sub/c.md": "three",
        ".hidden.txt": "no",
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "README.md").write_text("What these files are.")
    (tmp_path / "sub" / "d.pdf").touch()
    notes = []
    assert list(read_texts(tmp_path, notes=notes)) == ["one", "two\nlines", "three"]
    assert [note.split(": ")[1] for note in notes] == ["sub/d.pdf.", "README.md.", ".hidden.txt."]


def test_parquet_as_a_file_and_as_a_hub_data_set(tmp_path, monkeypatch):
    from pga_nbdev.reproduction.jobs import labelled_texts

    (tmp_path / "set").mkdir()
    frame = pd.DataFrame({"text": list("abcdefgh"), "label": [0, 0, 1, 1, 2, 2, 3, 3]})
    frame.to_parquet(tmp_path / "set" / "test.parquet")
    monkeypatch.chdir(tmp_path)
    assert (
        list(read_texts("set/test.parquet"))
        == list(read_texts("hf:set::test"))
        == list(read_texts(frame))
        == [*frame.text]
    )
    assert labelled_texts("hf:set::test", 4) == (list("aceg"), list("0123"))
    with pytest.raises(PGAError, match="Cannot read the data set"):
        next(read_texts("hf:set::validation"))


@pytest.mark.slow
def test_leaving_a_stream_early_does_not_hang(tmp_path, folder):
    (tmp_path / "set").mkdir()
    pd.DataFrame({"text": passages(1000) * 5}).to_parquet(
        tmp_path / "set" / "train.parquet", row_group_size=50
    )
    done = run_pga("measure", folder, "--texts", "hf:set", "-n", 20, "-k", 4, cwd=tmp_path)
    assert done.returncode == 0 and "texts: hf:set" in done.stdout


def test_a_large_file_is_read_only_as_far_as_needed(tmp_path):
    with (tmp_path / "large.jsonl").open("wb") as file:
        file.write('{"text": "é is kept"}\n'.encode() * 400_000)
        file.truncate(2**30)  # the rest is no JSON at all
    tracemalloc.start()
    assert next(read_texts(tmp_path / "large.jsonl")) == "é is kept"
    assert tracemalloc.get_traced_memory()[1] < 100e6
    tracemalloc.stop()


def contexts(texts, **options):
    return choose_contexts(
        texts, [tiny_tokenizer()], Options(**{"min_tokens": 5, "max_tokens": 20} | options)
    )[0]


def test_a_long_document_is_not_tokenised_whole(monkeypatch):
    tokenizer, text, lengths = tiny_tokenizer(), passages(1)[0], []
    wanted, encode = tokenizer.encode(text)[:20], tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda text, **more: lengths.append(len(text)) or encode(text, **more)
    )
    assert contexts([text * 25_000]).ids == [wanted] and max(lengths) < 5000


def test_one_bos_and_no_eos_for_text_ids_and_chats():
    plain = tiny_tokenizer().encode("user: Hello there\n")[:-1]
    items = [
        "user: Hello there\n",
        "<s>user: Hello there\n",
        plain,
        [{"role": "user", "content": "Hello there"}],
    ]
    assert contexts(items).ids == [plain] * 4 and plain.count(0) == 1 and 1 not in plain


def test_short_and_repeated_texts_are_counted():
    found = contexts(["a", *passages(2), "", passages(1)[0], "never read"], n=3)
    assert found.text_index == [1, 2, 4]
    assert (
        "Of 5 texts" in found.notes[0]
        and "2 had fewer than 5" in found.notes[0]
        and "1 of 3" in found.notes[1]
    )
    with pytest.raises(PGAError, match=r"Of 3 texts .* 1 had fewer .* leaves 2, and n is 3"):
        contexts(["a", *passages(2)], n=3)


def test_token_ids_that_are_padded_or_of_another_vocabulary():
    padded = tiny_tokenizer()(
        ["One text.", "A longer text here."], padding=True, add_special_tokens=False
    ).input_ids
    with pytest.raises(PGAError, match=r"Text 1 is padded .* attention_mask"):
        contexts(padded)
    own_pad = copy.deepcopy(tiny_tokenizer())
    own_pad.add_special_tokens({"pad_token": "<pad>"})
    pad = own_pad.pad_token_id
    (found,) = choose_contexts([[pad, 5, 6], [7, 1, pad]], [own_pad], Options(min_tokens=1))
    assert found.ids == [[5, 6], [7, 1]] and "1 contexts end in an EOS" in found.notes[0]
    with pytest.raises(PGAError, match="different vocabularies"):
        choose_contexts([[5, 6]], [tiny_tokenizer(), tiny_tokenizer(280)], Options(min_tokens=1))


def test_positions_and_distinct_endings():
    texts = passages(30)
    whole = contexts(texts).ids
    assert contexts(texts, position=6).ids == [ids[:7] for ids in whole]
    assert contexts(texts, position=-2).ids == [ids[:-1] for ids in whole]
    drawn = contexts(texts, position="random").ids
    assert (
        drawn[:9]
        == contexts(texts, position="random", n=9).ids
        != contexts(texts, position="random", n=9, seed=1).ids
    )
    assert all(
        ids == full[: len(ids)] and len(ids) >= 5 for ids, full in zip(drawn, whole, strict=True)
    )
    endings = [ids[-1] for ids in contexts(texts, distinct=True).ids]
    assert endings == list(dict.fromkeys(ids[-1] for ids in whole)) and len(endings) < 30


def test_matching_contexts_end_on_the_same_word():
    tokenizers = [tiny_tokenizer(), tiny_tokenizer(280)]
    a, b = matching_contexts(
        iter(["", *passages(20)]), tokenizers, Options(n=20, min_tokens=5, max_tokens=30)
    )
    assert tokenizers[0].batch_decode(a.ids) == tokenizers[1].batch_decode(b.ids) and a.ids != b.ids
    assert a.text_index == list(range(1, 21)) and max(map(len, a.ids + b.ids)) <= 30


def test_no_text_that_we_write_is_a_formula():
    texts = ["=1+1", " +1", "-x", "@a", "\t=1", "a\r=1", 'say "hi"\r\n=2']
    rows = list(
        csv.reader(io.StringIO(csv_text(pd.DataFrame({"text": texts, "z": -1.5})), newline=""))
    )
    assert rows[1:] == [[f"'{text}" if i < 5 else text, "-1.5"] for i, text in enumerate(texts)]


PROSE = {
    "cp1252": "Le garçon a dit qu\u2019il préférait le café très chaud, à 5 €.",
    "cp1251": "Сегодня хорошая погода, и мы идём гулять в парк.",
    "gb18030": "今天天气很好。我们一起去公园散步。",
    "utf-16": "Grüße aus München",
    "utf-16-le": "No mark of byte order here",
}


@pytest.mark.parametrize("encoding", PROSE)
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json"])
def test_another_encoding_must_be_named(tmp_path, encoding, name):
    texts = [f"{PROSE[encoding]} {i}" for i in range(4)]
    saved = {
        "a.txt": "\r\n".join(texts),
        "a.csv": table(texts),
        "a.json": json.dumps(texts, ensure_ascii=False),
    }[name].encode(encoding)
    assert read(tmp_path, name, saved, encoding=encoding) == texts
    with pytest.raises(PGAError, match=rf"{name} is .* encoding=.* cp1252.* utf-16"):
        read(tmp_path, name, saved)


@pytest.mark.parametrize("ending", [b"\nA stray \xe9 byte\n", "\nCut at é".encode()[:-1]])
def test_a_bad_byte_is_an_error(tmp_path, ending):
    with pytest.raises(PGAError, match=r"a.txt is not UTF-8: it holds the byte 0x(e9|c3)"):
        read(tmp_path, "a.txt", PROSE["cp1251"].encode() * 200 + ending)


def test_remembered_contexts_follow_the_encoding(tmp_path, folder):
    file = tmp_path / "a.txt"
    texts = [f"{i}: {PROSE['cp1252']}" for i in range(4)]

    def extracted(saved_as, **more):
        file.write_bytes("\n".join(texts).encode(saved_as))
        return pga.extract(folder, file, n=4, min_tokens=5, **more).contexts

    clean = extracted("utf-8")
    assert extracted("cp1252", encoding="cp1252") == clean
    assert extracted("cp1252", encoding="cp1251").ids != clean.ids


def test_an_option_that_cannot_apply_is_noted():
    notes = contexts(passages(2), column="body", encoding="cp1252").notes
    assert len(notes) == 2 and "--encoding" in notes[0] and "--column" in notes[1]


def test_the_hash_of_ordinary_texts_is_that_of_their_json(tmp_path):
    chat = [{"role": "user", "content": "Hello there"}]
    items = [passages(1)[0], [5, 6, 7, 8, 9], chat]
    wanted = hashlib.sha256("".join(map(json.dumps, items)).encode()).hexdigest()[:16]
    assert contexts([{"text": item, "tools": None} for item in items]).text_hash == wanted


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("a.txt", "One\n \nTwo\n\n", ["One", "", "Two", ""]),
        ("a.csv", "text\nOne\n\nTwo\n\n", ["One", "", "Two", ""]),
        ("a.csv", "id,text\n1,One\n\n,\n3,Two\n4, \n", ["One", "", "Two", ""]),
        ("a.jsonl", '"One"\n\nnull\n"Two"\n""\n', ["One", "", "Two", ""]),
    ],
)
def test_blank_items_keep_their_place(tmp_path, name, content, wanted):
    assert read(tmp_path, name, content) == wanted
    assert contexts(tmp_path / name, n=2, min_tokens=1).text_index == [0, 2]
    assert count_items(tmp_path / name, Options()) == 4
    assert count_items(tmp_path / name, Options(), trailing_blanks=False) == 3


def test_labels_stay_in_step(tmp_path):
    (tmp_path / "a.txt").write_text("A document")
    (tmp_path / "b.csv").write_text("Label,text\n-1,One\n,\n,Two\npos,\n")
    (tmp_path / "c.jsonl").write_text('{"text": "Three"}\n\n{"text": "Four", "label": 0}')
    pairs = zip(read_texts(tmp_path), read_labels(tmp_path, "label", Options()), strict=True)
    assert list(pairs) == [
        *[("A document", None), ("One", "-1"), ("", None), ("Two", None), ("", "pos")],
        *[("Three", None), ("Four", 0)],
    ]
    for name in ("topic", "text"):
        with pytest.raises(PGAError, match=f"no column '{name}' beside them.*'Label'"):
            list(read_labels(tmp_path, name, Options()))


def test_ranks_choose_from_the_whole_source():
    texts = [*passages(3), "", *passages(6)[3:]]
    options = Options(n=3, min_tokens=5, max_tokens=20)
    (found,) = choose_contexts(texts, [tiny_tokenizer()], options, [5, None, 3, 0, 4, 1])
    assert found.text_index == [2, 4, 5] and "Of 4 texts" in found.notes[0]
    assert found.text_hash == contexts([texts[i] for i in (2, 4, 5)]).text_hash
    (found,) = choose_contexts(texts, [tiny_tokenizer()], Options(min_tokens=5), [1, None, 0, 2])
    assert found.text_index == [0, 2]


def test_a_fault_beyond_the_texts_that_are_needed_does_no_harm(tmp_path):
    (file := tmp_path / "a.jsonl").write_text('{"body": "a"}\n{"body": "b"}\n{"bo')
    texts = read_texts(file)
    assert [next(texts), next(texts)] == ["a", "b"]
    with pytest.raises(PGAError, match="Line 3"):
        next(texts)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_tool_calls_reach_the_template_as_written(tmp_path, name):
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m | dictsort | tojson(sort_keys=true) }}{% endfor %}"
    )
    calls = [
        {"name": "weather", "arguments": arguments}
        for arguments in ({"lat": 1.25e-3}, {"city": "Oslo"})
    ]
    chats = [
        [{"role": "user", "content": "Rain?"}, {"role": "assistant", "tool_calls": [call]}]
        for call in calls
    ]
    records = [{"messages": chat} for chat in chats]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "a.json").write_text(json.dumps(records))
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    (found,) = choose_contexts(tmp_path / name, [tokenizer], Options(n=2, min_tokens=1))
    assert tokenizer.batch_decode(found.ids) == tokenizer.apply_chat_template(chats, tokenize=False)
    with pytest.raises(PGAError, match="needs a 'role', and a 'content'"):
        contexts([[{"role": "user", "text": "Rain?"}]])


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.json", "folder/a.md"])
def test_one_endless_line_is_refused_unread(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with (tmp_path / name).open("wb") as file:
        file.write(b"word " * 100)
        file.truncate(2**31)
    tracemalloc.start()
    with pytest.raises(PGAError, match="above the limit"):
        next(read_texts(tmp_path / name.split("/")[0]))
    assert tracemalloc.get_traced_memory()[1] < 300e6
    tracemalloc.stop()


def test_a_deeply_nested_item_is_refused():
    nested = []
    for _ in range(5000):
        nested = [nested]
    for item in (nested, [{"role": "user", "content": "Hello there", "more": nested}]):
        with pytest.raises(PGAError, match=r"[Tt]ext 1"):
            contexts([item])


def test_a_file_name_that_is_not_utf8(tmp_path, folder):
    file = tmp_path / os.fsdecode(b"caf\xe9.parquet")
    file.write_bytes(pd.DataFrame({"text": passages(40)}).to_parquet())
    saved = pga.measure(folder, file, **SMALL).save(tmp_path / os.fsdecode(b"r\xe9sultat"))
    assert pga.load(saved).run["texts"] == r"caf\xe9.parquet"
