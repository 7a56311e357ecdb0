import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from capsteer.annotate.corpus.splits import hashed_split
from capsteer.annotate.records import split_of_file
from capsteer.common.errors import UserError

OWNERS = {"a": "train", "b": "val", "c": "test"}


def table(*rows, header="image,caption"):
    return "\n".join([header, *(f"{row},a thing" if "," not in row else row for row in rows)])


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("Flickr_8k.devImages.txt", "val"),
        ("flickr8ktest.txt", "test"),
        ("annotations/captions_val2017.json", "val"),
        ("data/validation-00000-of-00002.parquet", "val"),
        ("test/metadata.jsonl", "test"),
        ("test/train.csv", "train"),
        ("trainval.txt", None),
        ("train_val.csv", None),
        ("contest/latest_values.csv", None),
        ("test_tubes/captions.csv", None),
    ],
)
def test_the_signs_in_a_name(path, split):
    assert split_of_file(path) == split


ALL = table("a.jpg", "b.jpg", "c.jpg")
SOURCES = {
    "split column": ({"captions.csv": "image,caption,split\na.jpg,x,train\nb.jpg,x,val\nc.jpg,x,test"}, {}),
    "the column fold": ({"captions.csv": "image,caption,fold\na.jpg,x,train\nb.jpg,x,dev\nc.jpg,x,test"}, {}),
    "or keys": (
        {"captions.json": {s: [{"image": f"{p}.jpg", "caption": "x"}] for p, s in OWNERS.items()}},
        {},
    ),
    "names of test.csv": (
        {f"{s}.csv": table(f"{p}.jpg") for p, s in OWNERS.items()},
        {"captions": ["*.csv"]},
    ),
    "folders in the photos' names": (
        {"captions.csv": table(*(f"{s}/{p}.jpg" for p, s in OWNERS.items()))},
        {},
    ),
    "photo folders train, val, test": (
        {"captions.csv": ALL, **{f"{split}/{photo}.jpg": ord(photo) for photo, split in OWNERS.items()}},
        {"photo_folders": ["train", "val", "test"]},
    ),
    "lists in set8kval.txt, set8ktest.txt": (
        {"captions.csv": ALL, "set8kval.txt": "b", "set8ktest.txt": "c"},
        {},
    ),
    "lists in val.csv, test.csv": (
        {"captions.csv": ALL, "val.csv": table("b.jpg"), "test.csv": table("c.jpg")},
        {},
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_sign_of_the_owners_splits_is_followed_and_named(write, read_corpus, source):
    files, settings = SOURCES[source]
    corpus = read_corpus(write(files), **settings)
    assert {photo[-5]: split for photo, split in corpus.splits.items()} == OWNERS
    assert source in corpus.said["splits"]
    hashed = read_corpus(write(files), **settings, split_from="hash")
    assert hashed.splits == {photo: hashed_split(photo) for photo in corpus.splits}


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": ALL},
        {"all.csv": "image,caption,vehicle\na.jpg,x,train\nb.jpg,x,train"},
        {"all.csv": table("train/a.jpg", "plane/b.jpg", "test_tube/c.jpg")},
        {"all.csv": table("/home/dev/a.jpg", "/home/dev/b.jpg")},
        {"all.csv": table("https://photos.invalid/test/a.jpg", "https://photos.invalid/b.jpg")},
        {"all.csv": ALL, "test_notes.txt": "Try it.", "test_1.txt": "a.jpg", "test_1.jpg": 1},
        {"all.csv": ALL, "test_predictions.csv": table("a.jpg")},
    ],
)
def test_what_holds_nothing_out_leaves_the_splits_to_an_announced_hash(write, read_corpus, files):
    corpus = read_corpus(write(files), captions=[next(iter(files))])
    assert corpus.splits == {photo: hashed_split(photo) for photo in corpus.splits}
    assert corpus.said["splits"].startswith("a hash")


def test_a_lone_list_is_neither_ignored_nor_trusted(write, read_corpus):
    data = write({"captions.csv": ALL, "test_examples.txt": "c.jpg"})
    with pytest.raises(UserError, match=r"corpus.test_list=test_examples.txt.*corpus.split_from=hash"):
        read_corpus(data)
    assert read_corpus(data, test_list="test_examples.txt").splits["c.jpg"] == "test"


def test_a_list_does_not_turn_rows_that_a_column_holds_out_into_training(write, read_corpus):
    data = write(SOURCES["split column"][0] | {"held.txt": "c.jpg", "all.txt": "a.jpg\nb.jpg"})
    with pytest.raises(UserError, match=r"b.jpg is train by the first, and val.*split_from=lists or =column"):
        read_corpus(data, test_list="held.txt")
    assert read_corpus(data, test_list="held.txt", split_from="column").splits["b.jpg"] == "val"
    assert read_corpus(data, test_list="held.txt", split_from="lists").splits["b.jpg"] == "train"
    stated = read_corpus(data, test_list="held.txt", train_list="all.txt")
    assert stated.splits["b.jpg"] == "train"
    assert "differ for 1 photos: b.jpg" in stated.said["remarks"]


def test_a_missing_split_is_filled_from_training_alone(write, read_corpus):
    training = [f"{number}.jpg" for number in range(60)]
    data = write({"train.csv": table(*training), "val.csv": table("x.jpg", "y.jpg")})
    corpus = read_corpus(data, captions=["*.csv"], fill_splits=True)
    expected = {photo: "test" if hashed_split(photo) == "test" else "train" for photo in training}
    assert corpus.splits == expected | {"x.jpg": "val", "y.jpg": "val"}
    assert "with test taken from the training photos" in corpus.said["splits"]


def test_a_list_of_another_folder_or_with_classes_moves_no_photo(write, read_corpus):
    data = write({"captions.csv": table("cats/1.jpg", "2", "3.jpg"), "held.txt": "dogs/1.jpg 2\n3.jpg 2"})
    assert read_corpus(data, test_list="held.txt").splits == {
        "cats/1.jpg": "train",
        "2": "train",
        "3.jpg": "test",
    }


@given(st.sets(st.integers(0, 10**6), min_size=10, max_size=40), st.booleans())
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
def test_few_photos_are_divided_so_that_each_split_has_two(write, read_corpus, numbers, has_test):
    names = [f"{number}.jpg" for number in sorted(numbers)]
    given_splits = ["test"] * 2 * has_test + ["train"] * len(names)
    rows = [f"{name},a thing,{split}" for name, split in zip(names, given_splits, strict=False)]
    text = table(*rows, "empty.jpg,,train", header="image,caption,split")
    split_from = "auto" if has_test else "hash"
    splits = read_corpus(write({"captions.csv": text}), fill_splits=True, split_from=split_from).splits
    assert min(list(splits.values()).count(split) for split in ("train", "val", "test")) >= 2
    assert has_test or sum(splits[name] != hashed_split(name) for name in names) <= 4
