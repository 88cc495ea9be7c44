"""OpenCV."""

from snapshot.libraries.interface import Library

_READERS = ("imread", "imreadmulti", "imreadanimation", "imreadWithMetadata", "imcount", "ImageCollection")
_READERS_OF_MODELS = ("CascadeClassifier", "FileStorage", "dnn", "ml", "load", "read", "create", "readOpticalFlow")

LIBRARY = Library(
    essences={("cv2", "CLAHE"): lambda v: (v.getClipLimit(), v.getTilesGridSize())},
    reads_in_c={"cv2": (*_READERS, "VideoCapture", *_READERS_OF_MODELS)},
)
