"""One class for each image."""

import base64
import io
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from PIL import Image, ImageOps

from finetune_api.spec import Data
from finetune_runtime.data.columns import ORIGIN, Row
from finetune_runtime.data.images import decode, read_images, require_usable
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.data.sources import Source
from finetune_runtime.data.tables import SkipStats
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.base import Batch
from finetune_runtime.tasks.common.classifier import Classifier

_THUMBNAIL = (128, 128)
_SMALLEST_CROP = 0.5  # of the area
_MOST_STRETCH = 4 / 3
_LENGTH = 196  # what an image weighs beside text: a vision transformer's patches


class ImageClassification(Classifier):
    auto_class = "AutoModelForImageClassification"
    pipeline = "image-classification"
    default_max_length = None
    collates_slowly = True

    @classmethod
    def read(cls, source: Source, data: Data, skips: SkipStats) -> Iterator[Row]:
        return read_images(source, data, skips)

    @classmethod
    def load_processor(cls, source: ModelLoader) -> Any:
        return source.image_processor()

    def encode(self, rows: pa.RecordBatch) -> dict[str, Any]:
        """The files stay as they are, since each epoch crops them anew."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            list(threads.map(require_usable, rows["image"].to_pylist(), rows[ORIGIN].to_pylist()))
        return {"image": rows["image"], "length": [_LENGTH] * len(rows), "targets": [1] * len(rows)}

    def shown(self, row: dict[str, Any]) -> dict[str, str]:
        image, jpeg = decode(row["image"]), io.BytesIO()
        image.thumbnail(_THUMBNAIL)
        image.save(jpeg, "JPEG")
        return {"image": base64.b64encode(jpeg.getvalue()).decode()}

    def load_model(self, source: ModelLoader) -> Loaded:
        """A new head starts at zero. Random numbers would outweigh what a short job teaches it."""
        loaded = source.weights(transformers.AutoModelForImageClassification, **self.head_settings)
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
        return batch | {"labels": torch.tensor(rows["label"].to_numpy())}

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
