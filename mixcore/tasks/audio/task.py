"""Sounds are classified as pictures of their spectrograms, which is where they are mixed."""

from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from mixcore.data import caches
from mixcore.data.augment import Draws
from mixcore.data.crops import crop
from mixcore.data.sound import decode_sound
from mixcore.data.store import Rows
from mixcore.schemas.dataset import Clip
from mixcore.schemas.model_card import INPUTS_VERSION
from mixcore.schemas.recipe import Augmentation, Recipe
from mixcore.tasks.audio.spectrogram import LogMel, delay
from mixcore.tasks.classification.task import ClassificationTask
from mixcore.training.defaults import Defaults, RunFacts


class AudioTask(ClassificationTask):
    @property
    def name(self) -> str:
        return "speech_multilabel" if self.store.manifest.multilabel else "speech"

    @property
    def worth_a_trial(self) -> bool:
        return True

    def own_defaults(self, run: RunFacts) -> Defaults:
        clip = self.usual_clip
        # At this size, a batch of 128 is as accurate as one of 64, and quicker.
        medium_sized = 800 <= run.samples < 5000 and run.model.name == "fastnet"
        augment = {"shift": 0.1, "mask": 0.15, "crop_scale": 1, "crop_ratio": 1}
        return {
            "sample_rate": clip.rate,
            "clip_seconds": clip.seconds,
            "start_size": run.image_size,
            "augment": {} if run.trains_top else augment,
        } | ({"batch_size": 128} if medium_sized else {})

    def adopt(self, recipe: Recipe, canvas: tuple[int, int] | None = None) -> None:
        super().adopt(recipe, canvas)
        rest = self.usual_clip.model_dump(exclude={"rate", "seconds"})
        version = INPUTS_VERSION if self.usual_clip.version > 1 else self.card.version
        self.card = self.card.model_copy(update={"clip": rest, "version": version})
        self.clip, needed = Clip.of(self.card), self.store.manifest.clip
        assert needed
        for field, own, suited in (
            ("sample_rate", self.clip.rate, needed.rate),
            ("clip_seconds", self.clip.seconds, needed.seconds),
        ):
            if own < suited and getattr(self.spec, field) is None:
                self.warnings.append(
                    f"The {field} of init_from, {own:g}, cuts away part of these sounds. "
                    f"Set it to {suited:g} to keep that part."
                )

    @cached_property
    def usual_clip(self) -> Clip:
        """The dataset's clip, with the rate and the length that a parent has learnt from."""
        clip = self.store.manifest.clip
        assert clip
        if not self.parent or not self.parent.spec.get("sample_rate"):
            return clip
        learnt = Clip.of(self.parent)
        newer = clip if clip.version >= learnt.version else learnt
        return newer.model_copy(update={"rate": learnt.rate, "seconds": learnt.seconds})

    @cached_property
    def log_mel(self) -> LogMel:
        return LogMel(self.clip, self.recipe.image_size).to(self.ranks.device)

    @cached_property
    def cache(self) -> caches.Cache:
        return caches.waves(self.clip)

    def decode(self, data: bytes) -> NDArray[Any]:
        return decode_sound(data, self.clip)

    def pictures(self, rows: Rows) -> Tensor:
        pictures: Tensor = self.log_mel(self.loader.batch(rows))
        return pictures

    def to_augment(self, rows: Rows, draws: Draws, size: int) -> tuple[Tensor, Augmentation]:
        """The cropped spectrograms. A shift moves the wave, since an image would move in pitch."""
        settings = self.recipe.augment
        offsets = draws.offsets(round(settings.shift * self.clip.length))[:, 0]
        pictures = self.log_mel(delay(self.loader.batch(rows), offsets))
        left = settings.model_copy(update={"shift": 0})
        return crop(pictures, draws.windows(settings), size), left


TASK = AudioTask
