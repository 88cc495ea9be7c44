"""Packages of which only this is known: they open files from C, under names that no guess is sure to find."""

from snapshot.libraries.interface import Library

_OF_MEDIA = ("av", "decord", "librosa", "openslide", "pyvips", "SimpleITK", "torchaudio", "torchcodec")
_OF_MAPS_AND_ARRAYS = ("fiona", "pyogrio", "tables")
_OF_MODELS = ("faiss", "fasttext", "onnxruntime", "safetensors", "sentencepiece")
_OTHERS = ("fitz", "lmdb", "lxml", "pysam")

LIBRARY = Library(reads_in_c=dict.fromkeys((*_OF_MEDIA, *_OF_MAPS_AND_ARRAYS, *_OF_MODELS, *_OTHERS), ()))
