"""rasterio, and GDAL under it."""

import os
from typing import Any

from snapshot.libraries.interface import Hook, Library, Meaning, Parts, WatchedPath


def _reader(raster: Any) -> Parts | None:
    """Its files include the sidecars, and the sources of a mosaic."""
    if raster.closed or not os.path.isfile(raster.name):
        return None
    files = [WatchedPath(path) for path in raster.files]
    layout = raster.driver, raster.shape, raster.dtypes, raster.nodatavals, tuple(raster.transform), str(raster.crs)
    return raster.name, files, layout, dict(raster.options)


LIBRARY = Library(
    essences={("rasterio", "DatasetReader"): _reader, ("rasterio", "CRS"): lambda crs: (crs.to_wkt(),)},
    files={("rasterio", "DatasetBase"): lambda raster: raster.files},
    hooks=(Hook("rasterio", "open", Meaning.LOOKS_FOR_SIDECARS),),
    reads_in_c={"rasterio": ()},
)
