import io
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image, ImageOps

from finetune import predict
from finetune_api.reasons import JobError
from finetune_runtime.data import media
from finetune_runtime.tasks.common.images import decode
from tests.engine.runs import config_for, inputs_for, train
from tests.samples import write_csv
from tests.tasks.prepared import Prepared, card_example

TASK = "image-classification"


def test_images_of_any_mode_train_together_as_the_pipeline_sees_them(workspace):
    folder, source = workspace / "dev-images/red", Image.open(workspace / "dev-images/red/0.png")
    for mode, name in (
        ("L", "a.JPG"),
        ("P", "b.gif"),
        ("RGBA", "c.webp"),
        ("CMYK", "d.jpeg"),
        ("1", "e.bmp"),
    ):
        source.convert(mode).save(folder / name)
    turned = Image.Exif()
    turned[0x0112] = 6
    source.save(folder / "f.jpg", exif=turned)
    Image.new("RGB", (1, 3)).save(folder / "g.png")
    (folder / "Thumbs.db").touch()
    (folder / ".DS_Store").touch()

    job = Prepared(workspace, TASK, data={"train": "dev-images"}, training={"epochs": 1})
    trained, _ = train(job.config)

    assert (job.dataset.labels, job.dataset.ignored_files, trained.steps) == ({"blue": 5, "red": 12}, 2, 2)
    pipeline = transformers.pipeline(TASK, model=str(job.config.run_folder.local_path / "model"))
    files = sorted(path for path in workspace.glob("dev-images/*/*.*") if path.stat().st_size)
    theirs = torch.cat([pipeline.preprocess(str(path))["pixel_values"] for path in files])
    torch.testing.assert_close(job.batch(epoch=None, split="validation")["pixel_values"], theirs)


def test_crops_are_new_each_epoch_and_belong_to_the_row(workspace):
    job, plain = Prepared(workspace, TASK), Prepared(workspace, TASK, training={"augmentation": "none"})
    first, second = job.batch(epoch=0)["pixel_values"], job.batch(epoch=1)["pixel_values"]

    assert not first.equal(second)
    assert job.batch([7, 3], epoch=1)["pixel_values"][1].equal(second[3])
    assert plain.batch(epoch=1)["pixel_values"].equal(job.batch(epoch=None)["pixel_values"])


def test_tables_archives_and_patterns_give_the_folders_rows(workspace):
    files = sorted(workspace.glob("train-images/*/*"))
    (workspace / "tables").mkdir()
    write_csv(
        workspace / "tables/rows.csv",
        [(f"..\\train-images\\{file.parent.name}\\{file.name}", file.parent.name) for file in files],
        header=("image", "label"),
    )
    embedded = [
        {"image": {"bytes": file.read_bytes(), "path": None}, "label": file.parent.name} for file in files
    ]
    pq.write_table(pa.Table.from_pylist(embedded), workspace / "rows.parquet")
    shutil.make_archive(workspace / "photos", "zip", workspace, "train-images")
    expected = Prepared(workspace, TASK).batch()

    for location in ("tables/rows.csv", "rows.parquet", "photos.zip", "train-images/**/*.png"):
        torch.testing.assert_close(Prepared(workspace, TASK, data={"train": location}).batch(), expected)

    before = inputs_for(workspace, TASK, data={"train": "tables/rows.csv"}).checksums
    shutil.copy(files[0], files[1])
    assert inputs_for(workspace, TASK, data={"train": "tables/rows.csv"}).checksums != before


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        (
            "train-images/red/x.jpg",
            lambda path: path.write_text("<html>"),
            r"red/x\.jpg: the image cannot be read",
        ),
        ("train-images/red/0.png", lambda path: path.write_bytes(path.read_bytes()[:200]), "truncated"),
        ("train-images/red/x.png", Image.new("I;16", (4, 4)).save, "more than 8 bits"),
        ("train-images/red/x.png", Image.new("1", (15_000, 15_000)).save, "over 150,000,000 pixels"),
        ("train-images/x.png", Image.new("L", (4, 4)).save, r"x\.png: is not directly in one of"),
        (
            "train-images/red/old/x.png",
            Image.new("L", (4, 4)).save,
            r"x\.png: is not directly in one of",
        ),
        (
            "dev-images/green/x.png",
            Image.new("L", (4, 4)).save,
            "the label 'green' is in no training row",
        ),
    ],
    ids=range(7),
)
def test_a_bad_image_or_layout_is_named_before_training(workspace, name, write, message):
    (workspace / name).parent.mkdir(exist_ok=True)
    write(workspace / name)
    with pytest.raises(JobError, match=message):
        Prepared(workspace, TASK)


def test_a_file_past_the_limit_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(media, "MAX_FILE_BYTES", 100)
    with pytest.raises(JobError, match="over 100 bytes"):
        Prepared(workspace, TASK)


def saved(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def drawing(colour):
    image = Image.new("RGBA", (4, 2))
    image.putpixel((0, 0), colour)
    return image


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG")])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_ground_stays_visible(mode, kind, ink, ground):
    seen = decode(saved(drawing((ink, ink, ink, 255)).convert(mode), kind))
    assert [seen.getpixel(at) for at in ((0, 0), (1, 0))] == [(ink,) * 3, (ground,) * 3]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_its_tag_says(kind, orientation):
    (tags := Image.Exif())[0x0112] = orientation
    content = saved(drawing((255, 0, 0, 255)).convert("RGB"), kind, exif=tags)
    assert decode(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


def test_another_tag_of_the_wrong_type_is_ignored():
    (tags := Image.Exif()).update({0x0112: 6, 0x010E: "abc"})
    content = saved(Image.new("RGB", (4, 2)), "JPEG", exif=tags)
    as_resolution = content.replace(b"\x01\x0e\x00\x02", b"\x01\x1a\x00\x02")
    with pytest.raises(TypeError):
        ImageOps.exif_transpose(Image.open(io.BytesIO(as_resolution)))
    assert decode(as_resolution).size == (2, 4)


def test_predict_and_the_card_see_a_transparent_image_as_training_does(workspace, monkeypatch):
    train(config_for(workspace, task=TASK, training={"maxSteps": 3}))
    drawing((0, 0, 0, 255)).save(clear := workspace / "clear.png")
    decode(clear.read_bytes()).save(flat := workspace / "flat.png")

    of_clear, of_flat = (answer["labels"] for answer in predict(workspace / "run", [str(clear), str(flat)]))
    of_card = card_example(workspace / "run/model", monkeypatch, {"image.png": str(clear)})

    assert of_clear == of_flat == {each["label"]: each["score"] for each in of_card}
