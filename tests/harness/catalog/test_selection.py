import pytest

import jaxcross
from jaxcross.harness.catalog.entries import Catalog, ExampleEntry, built_in_catalog
from jaxcross.harness.catalog.selection import select_columns, select_rows, shard_of

pytestmark = pytest.mark.quick

CATALOG = built_in_catalog(versions=False)
CNN = ["flax/cnn", "flax/cnn_[(b ...)]", "flax/cnn_[(_ b b _)]"]


@pytest.mark.parametrize(
    ("patterns", "prefix", "rows"),
    [
        (["flax/cnn"], "", CNN[:1]),
        (["flax/cnn_[(b, ...)], flax/cnn,"], "", [CNN[1], CNN[0]]),
        (["flax/cnn_['(b, ...)']"], "", CNN[1:2]),
        (["flax/cnn*", "flax/cnn"], "", CNN),
        (["flax/cnn_[(b*"], "", CNN[1:2]),
        (["flax/[cg]nn"], "", ["flax/cnn", "flax/gnn"]),
        (["flax/resnet50_[(_, 4*b, 4*b, _)]"], "", ["flax/resnet50_[(_ 4*b 4*b _)]"]),
        (None, "flax/cnn", CNN),
        (["*nn"], "flax/c", CNN[:1]),
    ],
)
def test_rows_are_selected_by_name_glob_and_prefix(patterns, prefix, rows):
    assert select_rows(CATALOG, patterns, prefix) == rows


def test_an_exact_name_wins_over_a_glob_and_over_its_commas():
    catalog = Catalog([ExampleEntry(n, (n,), (n,)) for n in ("a*", "ab", "x,y")], {}, {})
    assert select_rows(catalog, ["a*", "x,y"]) == ["a*", "x,y"]


def test_only_default_rows_run_without_a_filter():
    rows = select_rows(CATALOG, None)
    assert "flax/vae" in rows
    assert not [row for row in rows if row.startswith(("ops/", "pretrained/"))]


@pytest.mark.parametrize(
    ("patterns", "prefix", "words"),
    [
        (["flax/cnn,flax/resnet5"], "", "Did you mean 'flax/resnet50'"),
        (["CNN"], "", "Did you mean 'flax/cnn'"),
        ([" , "], "", "--examples is empty"),
        (None, "flux/", "Did you mean 'flax/'"),
        (["flax/cnn"], "ops/", "None of the rows"),
    ],
)
def test_a_name_that_selects_nothing_is_wrong_use(patterns, prefix, words):
    with pytest.raises(jaxcross.UsageError, match=words):
        select_rows(CATALOG, patterns, prefix)


def test_columns_keep_the_order_given():
    assert select_columns(CATALOG, ["stablehlo,jax2tflite+flex"]) == [
        "stablehlo",
        "jax2tflite+flex",
    ]


@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_shards_are_even_and_make_the_whole_in_any_order_of_loading(count):
    shards = [shard_of(CATALOG.rows, index, count) for index in range(1, count + 1)]
    assert sorted(row for shard in shards for row in shard) == sorted(CATALOG.rows)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert set(shard_of(CATALOG.rows[::-1], 1, count)) == set(shards[0])


def test_a_name_that_is_taken_is_an_error():
    with pytest.raises(ValueError, match="taken by a built-in example"):
        jaxcross.example("flax/cnn")(lambda: None)
    with pytest.raises(ValueError, match="taken by a built-in converter"):
        jaxcross.converter("stablehlo")(type("C", (jaxcross.Converter,), {"convert": print}))


@pytest.mark.parametrize("name", ["onnx+int3", "tfjs@openvino", "LiteRT+fp16@gpu"])
def test_a_combination_that_does_not_exist_lists_those_that_do(name):
    with pytest.raises(
        jaxcross.UsageError, match=r"are: onnx, onnx\+fp16, .* onnx@openvino, .* litert,"
    ):
        select_columns(CATALOG, [name])
