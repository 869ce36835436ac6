"""One class for each image."""

import base64
import io
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from PIL import Image, ImageOps

from finetune_api.base import Json
from finetune_runtime.data.file import ORIGIN
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.base import Batch, Given, top_labels
from finetune_runtime.tasks.common.classifier import Classifier
from finetune_runtime.tasks.common.images import EXAMPLE_CODE, decode, require_usable

_THUMBNAIL = (128, 128)
_SMALLEST_CROP = 0.5  # of the area
_MOST_STRETCH = 4 / 3
_LENGTH = 196  # what an image weighs beside text: a vision transformer's patches


class ImageClassification(Classifier):
    auto_class = "AutoModelForImageClassification"
    default_max_length = None
    collates_slowly = True

    @classmethod
    def load_processor(cls, loader: ModelLoader) -> Any:
        return loader.image_processor()

    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        """The files stay as they are, since each epoch crops them anew."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            list(threads.map(require_usable, rows["image"].to_pylist(), rows[ORIGIN].to_pylist()))
        return {"image": rows["image"], "length": [_LENGTH] * len(rows), "targets": [1] * len(rows)}

    def preview(self, row: dict[str, Any]) -> dict[str, str]:
        image, jpeg = decode(row["image"]), io.BytesIO()
        image.thumbnail(_THUMBNAIL)
        image.save(jpeg, "JPEG")
        return {"image": base64.b64encode(jpeg.getvalue()).decode()}

    def input_of(self, row: dict[str, Any]) -> str:
        return "an image of {} by {} pixels".format(*decode(row["image"]).size)

    def load_with_head(self, loader: ModelLoader, **settings: Any) -> Loaded:
        return loader.weights(transformers.AutoModelForImageClassification, **settings)

    def load_model(self, loader: ModelLoader) -> Loaded:
        """A new head starts at zero. Random numbers would outweigh what a short job teaches it."""
        loaded = super().load_model(loader)
        for name, parameter in loaded.model.named_parameters():
            if name in loaded.missing_keys and "classifier" in name and len(parameter) == len(self.labels):
                torch.nn.init.zeros_(parameter)
        return loaded

    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch:
        def pixels(content: bytes, random: np.random.RandomState) -> dict[str, Any]:
            image = decode(content) if rng.epoch is None else self._varied(decode(content), random)
            return dict(self.processor(image, return_tensors="np"))

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            images = list(threads.map(pixels, rows["image"].to_pylist(), rng.of_rows()))
        # torch.cat would start a second team of OpenMP threads, which slows the first.
        batch = {
            name: torch.from_numpy(np.concatenate([image[name] for image in images])) for name in images[0]
        }
        return batch | {"labels": self.label_tensor(rows)}

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        if not (path := Path(str(given))).is_file():
            raise ValueError(f"There is no image {given}.")
        require_usable(content := path.read_bytes(), str(path))
        return top_labels(pipeline(decode(content)))

    def example_code(self) -> str:
        return f"{EXAMPLE_CODE}result = pipe(image)"

    def _varied(self, image: Image.Image, random: np.random.RandomState) -> Image.Image:
        augmentation = self.spec.training.augmentation
        if augmentation == "none":
            return image
        area, stretch = random.uniform(_SMALLEST_CROP, 1), _MOST_STRETCH ** random.uniform(-1, 1)
        width = math.ceil(image.width * min(1, math.sqrt(area * stretch)))
        height = math.ceil(image.height * min(1, math.sqrt(area / stretch)))
        left, top = random.randint(image.width - width + 1), random.randint(image.height - height + 1)
        image = image.crop((left, top, left + width, top + height))
        return ImageOps.mirror(image) if augmentation == "crop-and-flip" and random.rand() < 0.5 else image
