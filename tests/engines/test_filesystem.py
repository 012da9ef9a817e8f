import io
import os
import pickle
import zipfile

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.samples import framed, records

FILES = {
    "a.txt": b"first",
    "empty": b"",
    "cats/1.jpg": b"\xff\xd8one",
    "cats/2.jpg": b"\xff\xd8two!",
    "cats/young/3.jpg": b"three",
    "dogs/é 1.png": b"woof",
}


def mount(folder, files, **options):
    rows = [tfr.encode_example({"name": name, "body": body}) for name, body in files]
    folder.put("data-0", framed(rows[:3]))
    folder.put("data-1", framed(rows[3:]))
    source = {"fo": folder.url("data-*"), "target_options": folder.storage_options}
    return fsspec.filesystem("tfrecord", **source, **{"key": "name", "feature": "body", **options})


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return fsspec.filesystem("zip", fo=buffer)


def essence(answer):
    """Drops the `info` keys that only the zip filesystem gives, at any depth."""
    if isinstance(answer, dict):
        names = ("name", "size", "type") if "type" in answer else answer
        return {name: essence(answer[name]) for name in names}
    return list(map(essence, answer)) if isinstance(answer, list | tuple) else answer


def tree(root):
    return {str(x.relative_to(root)): x.is_dir() or x.read_bytes() for x in root.rglob("*")}


QUESTIONS = {
    "ls": lambda fs: fs.ls(""),
    "ls names": lambda fs: [fs.ls(path, detail=False) for path in ("/", "cats", "cats/")],
    "ls file": lambda fs: fs.ls("cats/1.jpg"),
    "glob": lambda fs: [fs.glob(x) for x in ("*", "**/*.jpg", "cats/?.jpg", "no*", "a.txt")],
    "glob details": lambda fs: fs.glob("cats/*", detail=True),
    "find": lambda fs: [fs.find(""), fs.find("cats", maxdepth=1), fs.find("cats", withdirs=True)],
    "walk": lambda fs: [*fs.walk(""), *fs.walk("cats", detail=True), *fs.walk("", maxdepth=1)],
    "info": lambda fs: [fs.info(path) for path in ("", "cats", "/a.txt", "empty")],
    "kinds": lambda fs: [(fs.exists(x), fs.isdir(x), fs.isfile(x)) for x in ("cats", "empty", "x")],
    "du": lambda fs: [fs.du(""), fs.size("a.txt")],
    "cat": lambda fs: [fs.cat("a.txt"), fs.cat("cats/*.jpg"), fs.cat(["empty", "dogs/é 1.png"])],
    "cat part": lambda fs: [fs.cat_file("a.txt", 1, 3), fs.cat_ranges(["a.txt"] * 2, [0, 2], 4)],
    "cat omit": lambda fs: fs.cat(["a.txt", "nothing", "empty"], on_error="omit"),
    "open": lambda fs: [fs.open("a.txt").read(3), fs.open("a.txt", "r").read(), fs.head("a.txt")],
}


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_answers_are_those_of_a_zip_file(local, question):
    assert essence(question(mount(local, FILES.items()))) == essence(question(zipped(FILES)))


@pytest.mark.parametrize("path", ["", "cats", "cats/", "a.txt", "cats/*.jpg", ["a.txt", "empty"]])
@pytest.mark.parametrize("target", ["new", "new/"])
def test_get_copies_what_it_does_from_a_zip_file(local, tmp_path, path, target):
    for name, fs in {"ours": mount(local, FILES.items()), "zip": zipped(FILES)}.items():
        fs.get(path, f"{tmp_path}/{name}/{target}", recursive=True)
    assert tree(tmp_path / "ours") == tree(tmp_path / "zip") != {}


def test_without_a_key_files_are_records_by_number(local):
    files = {str(number): record for number, record in enumerate(records(12))}
    fs = fsspec.filesystem("tfrecord", fo=local.put("data", framed(files.values())))
    assert essence(fs.ls("")) == essence(zipped(files).ls(""))
    assert pickle.loads(pickle.dumps(fs)).cat("*") == files
    assert not any(map(fs.exists, ["12", "-1", "01", "1/2", "9" * 30]))


@pytest.mark.parametrize("call", ["info", "ls", "cat", "open"])
def test_a_missing_file_is_not_found(local, call):
    with pytest.raises(FileNotFoundError, match="cats/9"):
        getattr(mount(local, FILES.items()), call)("cats/9")


@pytest.mark.sweep
def test_a_chained_url_needs_no_import(bucket):
    mount(bucket, FILES.items())
    options = {bucket.url().partition(":")[0]: bucket.storage_options}
    code = f"""
        import fsspec
        with fsspec.open("tfrecord://4::{bucket.url("data-*")}", **{options}) as file:
            print(b"three" in file.read())
        named = dict(key="name", feature="body")
        url = "tfrecord://cats/*.jpg::{bucket.url("data-*")}"
        with fsspec.open_files(url, tfrecord=named, **{options}) as files:
            print([file.read()[2:] for file in files])
    """
    assert python(code) == "True\n[b'one', b'two!']"


def test_listing_names_reads_no_record_and_many_files_are_one_take(s3):
    files = {f"{number}.bin": b"%d" % number for number in range(200)}
    fs = mount(s3, files.items())
    tfr.build_index(s3.url("data-*"), key="name", **s3.options)
    s3.requests()
    assert fs.glob("*") == fs.find("") == fs.ls("", detail=False) == sorted(files)
    assert all(request.is_index for request in s3.requests())
    assert fs.cat(list(files)) == files
    assert len([request for request in s3.requests() if not request.is_index]) == 2


def test_hostile_keys_stay_inside_the_target(local, tmp_path):
    outside = os.fsencode(tmp_path / "outside")
    keys = [
        b"../up",
        b"a/../../b",
        outside,
        b"..",
        b".",
        b"",
        b"a//b",
        b"c/",
        b"..\\w",
        b"\0",
        b"\xff",
    ]
    fs, target = mount(local, [(key, key) for key in keys]), tmp_path / "deep" / "target"
    before = set(tmp_path.rglob("*"))
    assert fs.cat("%2E%2E%2Fup") == b"../up"
    fs.get("", str(target), recursive=True)
    made = [path for path in set(tmp_path.rglob("*")) - before if path.is_file()]
    assert {path.parent for path in made} == {target}
    assert sorted(path.read_bytes() for path in made) == sorted(keys)


def test_integer_keys_are_named_in_decimal(local):
    fs = mount(local, [(-5, b"a"), (70, b"b")])
    assert fs.cat("-5") == b"a"
    assert fs.ls("", detail=False) == ["-5", "70"]


def test_unclear_keys_and_features_are_errors(local):
    fs = mount(local, [("a", b"1"), ("a", b"2"), ("b", [b"3", b"4"])])
    with pytest.warns(UserWarning, match="more than one"):
        assert fs.ls("", detail=False) == ["a", "b"]
    with pytest.raises(tfr.SchemaError, match="not unique"):
        fs.cat("a")
    with pytest.raises(tfr.SchemaError, match=r"data-0: record 2 .* 'body'"):
        fs.cat("b")
    with pytest.raises(tfr.SchemaError, match="also the folder"):
        mount(local, [("a", b"1"), ("a/b", b"2")]).ls("")


def test_it_is_read_only(local):
    fs = mount(local, FILES.items())
    for change in (fs.rm, fs.mkdir, fs.touch, lambda path: fs.pipe(path, b"")):
        with pytest.raises(PermissionError, match="read-only"):
            change("a.txt")
