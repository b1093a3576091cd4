import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.harness.checkpoints import inputs
from jaxcross.harness.checkpoints.formats import mapped
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import store

PATHS = ["inputs[0]['image']", "inputs[0]['text'].ids"]
IMAGE = np.arange(15.0).reshape(5, 3)
IDS = np.arange(5)


def read_inputs(*args):
    return [arrays for arrays, _, _ in inputs.read_inputs(*args)]


def specs(*shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    return [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype)
        for shape, dtype in zip(shapes, (np.float32, np.int32), strict=False)
    ]


@pytest.fixture
def npz(tmp_path):
    def save(*unnamed, **named):
        np.savez(tmp_path / "inputs.npz", *unnamed, **named)
        return tmp_path / "inputs.npz"

    return save


@pytest.mark.parametrize(
    "keys",
    [PATHS, ("image", "ids"), ("image", "text/ids"), ("arr_0", "arr_1"), ("input_0", "1")],
)
def test_inputs_are_found_by_name_or_position_and_narrowed(npz, keys):
    path = npz(**{keys[1]: IDS, keys[0]: IMAGE})
    [[image, ids]] = read_inputs(path, PATHS, specs("5, 3", "5"))
    np.testing.assert_array_equal(image, IMAGE.astype(np.float32), strict=True)
    np.testing.assert_array_equal(ids, IDS.astype(np.int32), strict=True)


def test_a_single_input_may_have_any_name_or_be_an_npy(npz, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(IMAGE).astype(">f4"))
    for path in (npz(x=IMAGE), tmp_path / "x.npy"):
        [[image]] = read_inputs(path, ["inputs[0]"], specs("5, 3"))
        np.testing.assert_array_equal(image, IMAGE.astype(np.float32), strict=True)


def test_rows_are_cut_into_batches_and_none_is_dropped(npz):
    trials = read_inputs(npz(IMAGE, IDS), PATHS, specs("2, 3", "2"))
    assert [ids.tolist() for _, ids in trials] == [[0, 1], [2, 3], [3, 4]]
    assert all((image == IMAGE[ids]).all() for image, ids in trials)


def test_an_input_without_a_batch_goes_into_every_trial(npz):
    trials = read_inputs(npz(IMAGE[:4], 7), PATHS, specs("2, 3", ""))
    assert [ids.item() for _, ids in trials] == [7, 7]


def test_a_symbolic_batch_takes_all_rows(npz):
    [[image, _]] = read_inputs(npz(IMAGE, IDS), PATHS, specs("b, 3", "b"))
    assert image.shape == (5, 3)


def test_float32_stands_in_for_bfloat16(npz):
    spec = jax.ShapeDtypeStruct((5, 3), jnp.bfloat16)
    for dtype in (np.float32, jnp.bfloat16):
        [[image]] = read_inputs(npz(IMAGE.astype(dtype)), ["inputs[0]"], [spec])
        np.testing.assert_array_equal(image, IMAGE.astype(jnp.bfloat16), strict=True)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arrays", "shapes", "message"),
    [
        (
            {"idz": IDS},
            ("5, 3", "5"),
            r"unknown name: idz.*\n  missing: inputs\[0\]\['text'\]\.ids",
        ),
        ({"ids": IDS, "1": IDS}, ("5, 3", "5"), "given twice"),
        ({"ids": IDS}, ("5, 4", "5"), r"wrong shape: .*'image'\] is float64\[5, 3\]"),
        ({"ids": IDS}, ("6, 3", "6"), r"wrong shape: .*ids is int64\[5\]"),
        ({"ids": IDS[:2]}, ("2, 3", "2"), "same number of rows"),
        ({"ids": IDS[:2]}, ("b, 3", "b"), r"wrong shape: \[5, 3\], \[2\]"),
        ({"ids": IDS}, ("2*b, 3", "5"), "wrong shape.*remainder"),
        ({"ids": IDS[:0]}, ("5, 3", "n"), "wrong shape.*>= 1"),
        ({"ids": IDS / 1}, ("5, 3", "5"), r"wrong dtype: .*ids is float64\[5\]"),
        ({"ids": IDS << 30}, ("5, 3", "5"), "holds 2147483648, which does not fit int32"),
    ],
)
def test_wrong_inputs_say_what_was_expected(npz, arrays, shapes, message):
    with pytest.raises(UsageError, match=message) as caught:
        read_inputs(npz(image=IMAGE, **arrays), PATHS, specs(*shapes))
    assert f"inputs[0]['image']: float32[{shapes[0]}], saved as image" in str(caught.value)


def test_constraints_hold(npz):
    with pytest.raises(UsageError, match="wrong shape"):
        read_inputs(npz(IMAGE), ["inputs[0]"], specs("b, 3", constraints=["b >= 8"]))


def test_pickles_and_other_files_are_refused(npz, tmp_path):
    with pytest.raises(UsageError, match="pickled"):
        read_inputs(npz({"image": IMAGE}), PATHS, specs("5, 3", "5"))
    (tmp_path / "x.csv").write_text("1,2,3\n")
    with pytest.raises(UsageError, match="neither npz nor npy"):
        read_inputs(tmp_path / "x.csv", PATHS, specs("5, 3", "5"))


def test_labels_are_cut_with_their_rows(npz):
    found = inputs.read_inputs(npz(x=IMAGE, Labels=IDS), ["inputs[0]"], specs("2, 3"))
    assert [(y.tolist(), overlaps) for _, y, overlaps in found] == [
        ([0, 1], False),
        ([2, 3], False),
        ([3, 4], True),
    ]
    with pytest.raises(UsageError, match=r"labels .* int64\[4\], and the inputs have 5 rows"):
        read_inputs(npz(x=IMAGE, labels=IDS[:4]), ["inputs[0]"], specs("2, 3"))


def test_a_long_symbolic_batch_is_cut_into_multiples_of_the_examples(npz):
    found = read_inputs(npz(np.zeros((60, 3))), ["inputs[0]"], specs("2*b, 3"), None, 4)
    assert [len(x) for (x,) in found] == [60]
    found = read_inputs(npz(np.zeros((60, 3))), ["inputs[0]"], specs("b, 3"), None, 3)
    assert [len(x) for (x,) in found] == [6] * 10


def test_a_large_set_is_mapped_and_never_copied_for_other_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "LARGE_BYTES", 1000)
    whole = np.arange(60_000.0).reshape(-1, 300)
    np.savez_compressed(tmp_path / "x.npz", whole)
    batches = read_inputs(tmp_path / "x.npz", ["inputs[0]"], specs("10, 300"), tmp_path)
    store.save(batches, tmp_path / "kept.pickle")
    assert (tmp_path / "kept.arrays").stat().st_size < 100
    found = np.concatenate([x for (x,) in store.load(tmp_path / "kept.pickle")])
    np.testing.assert_array_equal(found, whole.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("paths", "exported", "keys"),
    [
        (["inputs[0]", "inputs[1]"], ["image", "ids"], ["image", "ids"]),
        (["inputs[0]", "inputs[1]"], ["x", "y"], ["x", "y"]),
        (["inputs[0]", "inputs[1]"], ["image", "ids"], ["arr_0", "ids"]),
        (PATHS, ["batch.image", "batch.text.ids"], ["batch.image", "batch.text.ids"]),
        (["inputs[0]", "inputs[1]['a']"], ["a", "b.a"], ["a", "b.a"]),
        (["inputs[0]", "inputs[1]['a']"], ["a", "b.a"], ["arr_0", "a"]),
    ],
)
def test_inputs_are_found_by_the_names_of_an_exported_file(npz, paths, exported, keys):
    path = npz(**{keys[1]: IDS, keys[0]: IMAGE})
    [(arrays, labels, _)] = inputs.read_inputs(path, paths, specs("5, 3", "5"), None, 0, exported)
    assert (arrays[0].shape, arrays[1].shape, labels) == ((5, 3), (5,), None)


@pytest.mark.parametrize("name", ["labels", "y", "Target", "y_true"])
@pytest.mark.parametrize("values", [IDS, np.array(list("abcde"))])
def test_labels_under_a_usual_name_are_used_even_as_strings(npz, name, values):
    [(_, labels, _)] = inputs.read_inputs(
        npz(X=IMAGE, **{name: values}), ["inputs[0]"], specs("5, 3")
    )
    np.testing.assert_array_equal(labels, values)


@pytest.mark.parametrize("more", [{"species": np.array(list("abcde"))}, {"labels": IDS, "y": IDS}])
def test_no_array_is_dropped_in_silence(npz, more):
    with pytest.raises(UsageError, match=r"(?s)unknown name: (species|y),.*saved as labels"):
        inputs.read_inputs(npz(x=IMAGE, **more), ["inputs[0]"], specs("5, 3"), None, 0, ["x"])


def shuffled(path, rows_are_samples):
    found = inputs.read_inputs(
        path, ["inputs[0]"], specs("50, 1"), rows_are_samples=lambda *_: rows_are_samples
    )
    return np.stack([x[:, 0] for (x,), _, _ in found]), np.stack([y for _, y, _ in found])


def test_shuffled_rows_keep_their_labels_whatever_the_files_order(npz):
    values = np.maximum(np.arange(-100, 100), 0)  # Half of the rows are equal.
    x, labels = shuffled(npz(x=values[:, None] / 1, labels=values), True)
    np.testing.assert_array_equal(x, labels)
    np.testing.assert_array_equal(np.sort(x, None), values)
    assert all(15 < count < 35 for count in (x == 0).sum(1))
    backwards, _ = shuffled(npz(x=values[::-1, None] / 1, labels=values), True)
    np.testing.assert_array_equal(backwards, x)


def test_rows_that_belong_together_are_shuffled_as_whole_batches(npz):
    x, labels = shuffled(npz(x=np.arange(400.0)[:, None], labels=np.arange(400)), False)
    np.testing.assert_array_equal(x, labels)
    assert (np.diff(x) == 1).all()
    assert sorted(x[:, 0]) == list(range(0, 400, 50)) != list(x[:, 0])
