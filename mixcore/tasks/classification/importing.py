"""Importing images that are labelled with classes."""

from mixcore.data.importer.images import ImageFormat


class ClassifiedImages(ImageFormat):
    @property
    def task(self) -> str:
        return "multilabel" if self.source.multilabel else "classification"


FORMAT = ClassifiedImages
