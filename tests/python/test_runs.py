"""Training, embedding and searching, which need no PyTorch."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tessera
from PIL import Image

CONFIG = Path(__file__).parents[2] / "configs" / "synthetic_arcface.yaml"
COMMAND = Path(sys.executable).with_name("tessera")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "[é] #1"
    overrides = {"output": folder, "data": {"channels": 3}, "train.epochs": np.int64(2), "model.widths": (8, 8)}
    return folder, tessera.train(CONFIG, overrides | {"precision": "fp32"})


@pytest.fixture(scope="module")
def run(trained):
    return tessera.load(trained[0])


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(256, size=(3, 20, 24, 3), dtype=np.uint8)


def test_train_gives_what_the_command_evaluates(trained, run):
    folder, metrics = trained
    printed = json.loads(subprocess.run([COMMAND, "eval", folder], check=True, capture_output=True).stdout)
    assert metrics["top1"] > 0.9 and metrics["top1"] == pytest.approx(printed["top1"])
    assert (run.step, run.features, run.classes) == (64, 32, 32)
    assert tessera.load(folder, {"device": "cpu"}, checkpoint=64).step == 64


def test_every_form_of_an_image_embeds_as_the_command_does(trained, run, pixels, tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for image, file in zip(pixels, files):
        Image.fromarray(image).save(file)
    subprocess.run([COMMAND, "embed", trained[0], *files, "-o", tmp_path / "out.npy"], check=True)
    expected = np.load(tmp_path / "out.npy")
    mixed = [str(files[0]), Image.open(files[1]), files[2].read_bytes()]
    for inputs in files, np.array(list(map(str, files))), pixels, np.asfortranarray(pixels), mixed, iter(mixed):
        np.testing.assert_allclose(run.embed(inputs), expected, atol=1e-5)
    frame = np.empty_like(pixels[0])
    np.testing.assert_allclose(run.embed(np.copyto(frame, image) or frame for image in pixels), expected, atol=1e-5)
    encoded = files[0].read_bytes()
    for one in files[0], pixels[0], Image.open(files[0]), bytearray(encoded), io.BytesIO(encoded):
        np.testing.assert_allclose(run.embed(one), expected[:1], atol=1e-5)
    np.testing.assert_allclose(run.embed(files * 50), np.tile(expected, (50, 1)), atol=1e-5)
    assert run.embed([]).shape == (0, 32) and run.embed(files).dtype == np.float32
    assert not np.allclose(run.embed(files, flip=True), expected, atol=1e-3)
    assert not np.allclose(np.linalg.norm(run.embed(files, normalize=False), axis=1), 1)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_a_pil_image_embeds_as_its_file(run, pixels, tmp_path, mode):
    image = Image.fromarray(np.dstack([pixels[0], pixels[1, :, :, 0]]))
    image = Image.fromarray(pixels[0, :, :, 0].astype(np.uint16) * 250) if mode == "I;16" else image.convert(mode)
    turned = Image.Exif()
    turned[0x0112] = 6
    image.save(file := tmp_path / "image.png", exif=turned)
    np.testing.assert_array_equal(run.embed(Image.open(file)), run.embed(file))


def test_16_bits_embed_alike_in_any_order_of_bytes(run, pixels):
    grey = pixels[0, :, :, 0].astype("<u2") * 250
    little = Image.frombytes("I;16L", grey.shape[::-1], grey.tobytes())
    np.testing.assert_array_equal(run.embed(little), run.embed(Image.fromarray(grey)))


THREADS_OUTLIVE_THE_SCRIPT = """
import os, sys, threading, time
import tessera
config, output = sys.argv[1:]
def search():
    threading.main_thread().join()
    print(tessera.search([[0, 1]], [[1, 0], [0, 1]])[1].item())
threading.Thread(target=search).start()
threading.Thread(target=tessera.train, args=(config, {"output": output, "train.steps": 10**8}), daemon=True).start()
while not os.path.exists(output + "/metrics.jsonl"):
    time.sleep(0.01)
"""


def test_at_exit_a_thread_still_searches_and_a_daemon_saves(tmp_path):
    command = [sys.executable, "-c", THREADS_OUTLIVE_THE_SCRIPT, CONFIG, tmp_path]
    assert subprocess.run(command, check=True, capture_output=True, timeout=300).stdout == b"1\n"
    assert tessera.load(tmp_path).step > 0


def test_a_run_on_features_embeds_rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(32, 5))
    np.save(tmp_path / "rows.npy", rows)
    np.save(tmp_path / "labels.npy", np.arange(32) % 4)
    config = tmp_path / "config.yaml"
    config.write_text("data: {batch_size: 8}\nmodel: {type: mlp, embedding: 6}\nprecision: fp32\n")
    data = {"type": "features", "path": tmp_path / "rows.npy", "labels": tmp_path / "labels.npy"}
    assert "loss" in tessera.train(config, {"data.train": data, "output": tmp_path / "run"})
    subprocess.run([COMMAND, "embed", tmp_path / "run", data["path"], "-o", tmp_path / "out.npy"], check=True)
    run = tessera.load(tmp_path / "run")
    np.testing.assert_allclose(run.embed(rows), np.load(tmp_path / "out.npy"), atol=1e-5)
    for wrong, message in (rows[:, 1:], "of the shape"), ("rows.npy", "rows of numbers"), (rows * np.nan, "not finite"):
        with pytest.raises(tessera.InputError, match=message):
            run.embed(wrong)


@pytest.mark.parametrize("similarity", ["cosine", "inner_product"])
def test_search_finds_what_numpy_does(device, similarity):
    generator = np.random.default_rng(0)
    queries, gallery = generator.normal(size=(5000, 6)), generator.normal(size=(6, 40)).T
    gallery.flags.writeable = False
    exact = queries @ gallery.T
    if similarity == "cosine":
        exact /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(gallery, axis=1))
    scores, rows = tessera.search(queries, gallery, k=5, similarity=similarity, device=device)
    np.testing.assert_allclose(scores, -np.sort(-exact)[:, :5], atol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(exact, rows, 1), atol=1e-5)


def test_search_at_its_edges():
    gallery = np.eye(3)
    assert tessera.search([0, 1, 0], gallery, 9)[1].tolist() == [[1, 0, 2]]
    assert tessera.search(gallery[:0], gallery, 2)[0].shape == (0, 2)
    assert tessera.search(gallery, gallery[:0], 2)[0].shape == (3, 0)
    for message, arguments in {
        r"needs queries \[Q, D\]": (np.eye(2), gallery),
        "cannot take the best -1": (gallery, gallery, -1),
        "row 1 of the gallery is not finite": (gallery, [[0, 0, 1], [0, np.nan, 0]]),
        "must be a matrix of numbers": (gallery, "gallery.npy"),
    }.items():
        with pytest.raises(tessera.Error, match=message):
            tessera.search(*arguments)


def test_faults_are_exceptions_with_the_commands_messages(trained, run, pixels, tmp_path):
    for message, call in {
        "unknown key 'head.margn'. Did you mean 'head.margin'": lambda: tessera.train(CONFIG, {"head.margn": 1}),
        "must be a dictionary": lambda: tessera.train(CONFIG, ["seed=1"]),
        "absent": lambda: tessera.load(tmp_path / "absent"),
        "7": lambda: tessera.load(trained[0], checkpoint=7),
        r"\\xff.png": lambda: run.embed(os.fsdecode(b"\xff.png")),
        "synthetic_arcface.yaml": lambda: run.embed([pixels[0], CONFIG]),
        r"but is float64\[20, 24, 3\]": lambda: run.embed(pixels / 255),
        r"but is uint8\[0, 24, 3\]": lambda: run.embed(pixels[0, :0]),
        "channels first, or three grey ones": lambda: run.embed(pixels[0].transpose(2, 0, 1)),
        "cannot read input 100: it is empty": lambda: run.embed([pixels[0]] * 100 + [b""]),
        "null character": lambda: run.embed("a.png\0b"),
        "but got <class 'int'>": lambda: run.embed(3),
    }.items():
        with pytest.raises(tessera.InputError, match=message):
            call()


def test_ctrl_c_saves_and_stops(tmp_path, capsys):
    overrides = {"output": tmp_path, "train.steps": 1_000_000, "train.log_every": 1}
    refusals = []

    def interrupt():  # which could not run if training held the GIL
        metrics, deadline = tmp_path / "metrics.jsonl", time.monotonic() + 120
        while not (metrics.exists() and metrics.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.01)
        try:
            tessera.train(CONFIG, {"output": tmp_path / "second"})
        except tessera.Error as error:
            refusals.append(str(error))
        os.kill(os.getpid(), signal.SIGINT)

    outer = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        tessera.train(CONFIG, overrides)
    signal.signal(signal.SIGINT, outer)
    step = tessera.load(tmp_path).step
    assert f"Interrupted at step {step} of 1000000" in capsys.readouterr().err and "already training" in refusals[0]
    tessera.train(CONFIG, overrides | {"train.stop_at": step + 2})
    assert f"Resuming from step {step}" in capsys.readouterr().err
