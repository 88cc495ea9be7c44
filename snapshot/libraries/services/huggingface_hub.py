"""huggingface_hub. What it downloads into its cache, the pipeline reads from there, so those files are inputs."""

from snapshot.libraries.interface import Hook, Library, Meaning

_DOWNLOADERS = ("huggingface_hub.file_download", "huggingface_hub._snapshot_download")
# They ask the hub about a model before they load its files.
_LOADERS = ("transformers.", "sentence_transformers.", "timm.", "diffusers.", "peft.", "open_clip.")
_STREAMS = ("huggingface_hub.hf_file_system", "huggingface_hub.inference")


def _is_filling_cache(modules: list[str]) -> bool:
    if any(module.startswith(_STREAMS) for module in modules):
        return False
    is_through_the_hub = any(module.startswith("huggingface_hub.") for module in modules)
    return is_through_the_hub and any(module.startswith(_DOWNLOADERS + _LOADERS) for module in modules)


LIBRARY = Library(
    hooks=(Hook("huggingface_hub.file_download", "hf_hub_download", Meaning.FILLS_ITS_CACHE),),
    plumbing=("huggingface_hub",),
    file_systems=("huggingface_hub.hf_file_system",),
    is_filling_cache=_is_filling_cache,
)
