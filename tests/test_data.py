"""Arrays, folders, lists and pairs: the model gets exactly what the files hold, or the user a clear message."""

import io
import os
import zipfile

import numpy as np
import onnx
import pytest
from feeding import Feeder
from numpy.testing import assert_array_equal
from PIL import Image

X, NUMBER, PIXEL = "float[1,2,3,4] x", "float[1] x", "uint8[1,1,1,1] x"
STACK = np.random.default_rng(0).integers(0, 100, (5, 2, 3, 4)).astype(np.float32)
WRITERS = {
    "a.npy": np.save,
    "version3.NPY": lambda file, x: np.lib.format.write_array(file, x, (3, 0)),
    "a.npz": lambda file, x: np.savez(file, x=x, other=np.zeros(2)),
    "unnamed.npz": np.savez,
    "compressed.NPZ": lambda file, x: np.savez_compressed(file, x=x),
}
FORMS = {
    "plain": lambda x: x,
    "big-endian": lambda x: x.astype(">f4"),
    "fortran": np.asfortranarray,
    "float64, big-endian, fortran": lambda x: np.asfortranarray(x.astype(">f8")),
    "float16": lambda x: x.astype("f2"),
    "uint8": lambda x: x.astype("u1"),
}


@pytest.fixture
def feed(tare, tmp_path):
    return Feeder(tare, tmp_path)


def write(path, values, name=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        WRITERS[name or "a" + path.suffix](file, values)


def write_number(path, number):
    """A sample that tells which one it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".npy", ".npz"):
        write(path, np.float32([number]))
    else:
        Image.new("L", (1, 1), number).save(path)


def numbers(feed, inputs, options, count):
    """The value of each input in each sample, of which there must be exactly `count`."""
    options = options.split() if isinstance(options, str) else options
    assert f"the data has {count}," in feed.error(inputs, [*options, "--sample", count])
    samples = [feed.all(inputs, [*options, "--sample", index]) for index in range(count)]
    return [value for sample in samples for name in sorted(sample) for value in sample[name].ravel().tolist()]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", WRITERS)
def test_untidy_arrays_give_the_clean_values(feed, tmp_path, name, form):
    for values, row, expected in ((STACK, 3, STACK[3:4]), (STACK[0], 0, STACK[:1])):
        write(tmp_path / name, FORMS[form](values), name)
        assert_array_equal(feed.x(X, f"--data {name} --sample {row}"), expected, strict=True)


@pytest.mark.parametrize(
    ("inputs", "values"), [(X, STACK), (X, STACK[:, None]), ("float[N,2,3,4] x", STACK), ("float[2,3,4] x", STACK)]
)
def test_a_stack_gives_one_sample_a_row(feed, tmp_path, inputs, values):
    write(tmp_path / "a.npy", values)
    assert numbers(feed, inputs, "--data a.npy", 5) == STACK.ravel().tolist()


def test_an_input_may_be_empty_as_a_cache_is_at_first(feed, tmp_path):
    write(tmp_path / "a.npz", np.zeros((1, 0, 4)))
    assert feed.x("float[N,L,4] x", "--data a.npz").shape == (1, 0, 4)


def test_stacks_of_several_files_and_inputs(feed, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.float32([1, 2]), y=np.int32([10, 20]), rate=7)
    np.savez(tmp_path / "b.npz", x=np.float32([3]), y=np.int32([30]), rate=8)
    inputs = f"{NUMBER}, int64[1] y, int64 rate"
    assert numbers(feed, inputs, "--data a.npz --data b.npz", 3) == [7, 1, 10, 7, 2, 20, 8, 3, 30]


def test_a_fixed_batch_is_filled_without_sharing_rows(feed, tmp_path):
    for number in range(7):
        write_number(tmp_path / f"data/{number}.npy", number)
    (tmp_path / "data/1.npy").write_bytes(b"broken")
    assert numbers(feed, "float[3,1] x", "--data data", 3) == [0, 2, 0, 3, 4, 5, 6, 6, 6]


def test_onnx_test_data(feed, tmp_path):
    for index in range(2):
        (tmp_path / f"data/test_data_set_{index}").mkdir(parents=True)
        for offset, name in enumerate(("input_0", "input_1", "output_0")):
            tensor = onnx.numpy_helper.from_array(np.float32([10 * index + offset]))
            onnx.save_tensor(tensor, tmp_path / f"data/test_data_set_{index}/{name}.pb")
    assert numbers(feed, f"{NUMBER}, float[1] y", "--data data", 2) == [0, 1, 10, 11]
    (tmp_path / "data/test_data_set_0/input_1.pb").unlink()
    assert "test_data_set_0: has no array for the input 'y'" in feed.error(f"{NUMBER}, float[1] y", "--data data")


def test_folders_are_walked_in_order_and_strays_ignored(feed, tmp_path):
    folder = tmp_path / "my photos, été=2"
    for number, name in enumerate(("a 1.png", "b/c/d.BMP", "z/写真.png")):
        write_number(folder / name, number)
    for name in (".hidden.png", "__MACOSX/a.png", ".cache/a.png", "labels.npy"):
        write_number(folder / name, 99)
    (folder / "Thumbs.db").write_text("stray")
    (folder / "b/loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.png")
    assert numbers(feed, PIXEL, ["--data", folder], 3) == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "b é.npy\na.npy\n",
        "\ufeffb é.npy\r\n\r\n  a.npy \r\n\r\n",
        "b é.npy\ra.npy",
        '# chosen\n"b é.npy"\n#c.npy\ndata/a.npy',
    ],
)
def test_lists_keep_their_order(feed, tmp_path, text):
    write_number(tmp_path / "data/a.npy", 1)
    write_number(tmp_path / "data/b é.npy", 2)
    (tmp_path / "data/list.txt").write_bytes(text.encode())
    assert numbers(feed, NUMBER, "--data data/list.txt", 2) == [2, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.npy\nlabels.csv\n", "list.txt: line 2 does not name a sample"),
        ("a.npy".encode("utf-16"), "list.txt: the list is in UTF-16"),
        (b"\x80\x04\x00pickle", "list.txt: is neither a sample nor a list"),
        (b"\n\n", "list.txt: holds no samples"),
        (b"gone.npy", "gone.npy: cannot read: No such file"),
        (b"gone.npz", "gone.npz: not a readable .npz file (No such file"),
        (b"gone.png", "gone.png: cannot read: No such file"),
    ],
)
def test_bad_lists(feed, tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    assert message in feed.error(PIXEL, "--data list.txt")


def test_list_size_limit(feed, tmp_path):
    (tmp_path / "list.txt").touch()
    os.truncate(tmp_path / "list.txt", (256 << 20) + 1)
    assert "list.txt: is no sample, and past the limit of 256 MiB" in feed.error(PIXEL, "--data list.txt")


STEREO = f"{PIXEL}, uint8[1,1,1,1] y"


@pytest.mark.parametrize(
    ("left", "right"), [("{}.png", "{}.bmp"), ("left_{}.png", "right_{}.png"), ("{}L.png", "{}R.png")]
)
def test_pairs_are_matched_by_name(feed, tmp_path, left, right):
    for number in (1, 2, 3):
        write_number(tmp_path / "left" / left.format(number), number)
    for number in (2, 3):
        write_number(tmp_path / "right" / right.format(number), 10 * number)
    options = "--data x=left --data y=right"
    assert f"{left.format(1)}: another input has no file of this name" in feed.error(STEREO, options)
    for index in (1, 2):
        fed = feed.all(STEREO, f"{options} --sample {index}")
        assert (fed["x"].item(), fed["y"].item()) == (index + 1, 10 * index + 10)


def test_lists_pair_by_position_and_one_sample_serves_all(feed, tmp_path):
    for number in range(3):
        write_number(tmp_path / f"{number}.png", number)
    write_number(tmp_path / "size.npy", 7)
    (tmp_path / "now.txt").write_text("0.png\n1.png")
    (tmp_path / "next.txt").write_text("1.png\n2.png")
    options = "--data x=now.txt --data y=next.txt --data size.npy"
    assert numbers(feed, f"{STEREO}, float[1] z", options, 2) == [0, 1, 7, 1, 2, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data nowhere", "nowhere: cannot read: No such file"),
        ("--data empty", "empty: holds no samples"),
        ("--data z=two", "starts with no input's name. Give PATH, or NAME=PATH with one of 'x', 'y'"),
        ("--data x=two", "No data for 'y'. Add --data y=PATH"),
        ("--data two", "holds one array, but the model needs 'x', 'y'"),
        ("--data x=two --data y=two --data two", "every input already has its own data"),
        ("--data x=two --data y=other", "no names match"),
        ("--data x=two --data y=three.npy", "has 2 samples but three.npy has 3"),
        ("--data x=two --data y=two --mean 0.5", "apply only to images"),
    ],
)
def test_bad_sources(feed, tmp_path, options, message):
    (tmp_path / "empty").mkdir()
    for name in ("two/1.npy", "two/2.npy", "other/7.npy", "other/8.npy"):
        write_number(tmp_path / name, 0)
    write(tmp_path / "three.npy", np.zeros(3))
    assert message in feed.error(f"{NUMBER}, float[1] y", options)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize(
    ("inputs", "values", "message"),
    [
        (X, np.zeros((2, 3, 5)), "the shape [2,3,5] does not fit the input 'x' float32 [1,2,3,4]"),
        (X, np.zeros((3, 4, 2)), "Transpose it so that the channels come before height and width"),
        (X, np.zeros((4, 2, 3)), "Transpose it so that the channels come last"),
        (X, np.zeros((0, 2, 3, 4)), "the shape [0,2,3,4] does not fit"),
        ("float[600] x", np.float32([0] * 300 + [np.nan] + [0] * 299), "holds NaN or infinity"),
        (NUMBER, np.float16([np.inf]), "holds NaN or infinity"),
        (NUMBER, np.float64([1e300]), "holds values too large for the input"),
        ("int64[1] x", np.float32([0.5]), "holds the float32 value 0.5, which does not fit"),
        ("uint8[1] x", np.int64([-1]), "holds the int64 value -1, which does not fit"),
        (NUMBER, np.array(["text"]), "no plain number"),
        (NUMBER, np.zeros(1, complex), "no plain number"),
        (NUMBER, np.zeros(1, [("a", "f4")]), "no plain number"),
        (NUMBER, np.array([{"x": 1}]), "holds pickled Python objects, which are never loaded"),
    ],
)
def test_arrays_that_do_not_fit(feed, tmp_path, name, inputs, values, message):
    write(tmp_path / name, values)
    error = feed.error(inputs, f"--data {name}")
    assert error.startswith(f"tare: {name}") and message in error


def test_arrays_are_found_by_name_and_pickles_beside_them_left_alone(feed, tmp_path):
    np.savez(tmp_path / "a.npz", image=STACK[:1], labels=np.array([{}]))
    assert "has no array for the input 'x' float32 [1,2,3,4]; it holds 'image', 'labels'" in feed.error(
        X, "--data a.npz"
    )
    assert_array_equal(feed.all("float[1,2,3,4] image", "--data a.npz")["image"], STACK[:1])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 20, -4])
def test_truncated_arrays(feed, tmp_path, name, kept):
    write(tmp_path / name, STACK, name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    error = feed.error(X, f"--data {name}")
    assert error.startswith(f"tare: {name}: not a") and "rite it again with numpy.save" in error


def test_a_changed_byte_fails_the_checksum(feed, tmp_path):
    write(tmp_path / "a.npz", STACK[:1])
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[content.index(STACK[0].tobytes()) + 4] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    assert "a.npz (array 'x'): not a readable .npz file (CRC error)" in feed.error(X, "--data a.npz")


def header(*shape):
    text = io.BytesIO()
    np.lib.format.write_array_header_1_0(text, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return text.getvalue()


def test_array_size_limit_holds_for_a_sample_but_not_for_a_stack(feed, tmp_path):
    (tmp_path / "a.npy").write_bytes(header(1 << 21, 1 << 10))
    os.truncate(tmp_path / "a.npy", (8 << 30) + 128)  # a hole, which takes no room
    assert "takes more than the limit of 4 GiB" in feed.error("float[2097152,L] x", "--data a.npy")
    assert feed.x("float[N,L] x", "--data a.npy --sample 2000000").shape == (1, 1024)
    (tmp_path / "a.npy").write_bytes(header(1 << 62, 1 << 62))
    assert "not a NumPy array, or truncated" in feed.error("float[N,L] x", "--data a.npy")


def test_zip_expansion_limit(feed, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header(1 << 28))
        archive.filelist[0].file_size = (1 << 30) + 128
    assert "unpacks to 1024 MiB, past the limit of 200 times" in feed.error("float[L] x", "--data a.npz")


@pytest.mark.full
def test_a_folder_of_100000_files(feed, tmp_path):
    for number in range(100_000):
        if number % 1000 == 0:
            write_number(tmp_path / f"data/{number:05}.npy", number)
        else:
            os.link(tmp_path / f"data/{number // 1000:02}000.npy", tmp_path / f"data/{number:05}.npy")
    assert "the data has 100000," in feed.error(NUMBER, "--data data --sample 100000")
    assert feed.all(f"{NUMBER}, float[1] y", "--data x=data --data y=data --sample 99999") == {"x": 99000, "y": 99000}
