"""What is saved of a live model: its tensors, by its library's names, and the files beside them."""

import copy
import sys
from collections import OrderedDict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..checkpoints.folders import has_weights_suffix
from ..checkpoints.state_dicts import State, bare_name
from ..core.libraries import is_a, saved_name, unwrapped
from .ranks import is_sharded, local, reshard

PEFT_PREFIX = "base_model.model."  # of every name in an adapter's file


class SavedForm:
    """Reads a model as its library would save it.

    That is the adapter alone for peft, and a sub-folder per module for sentence-transformers.
    Without `as_library`, any model is taken for a plain module, as in the oldest pools.
    """

    def __init__(self, as_library: bool = True) -> None:
        self.as_library = as_library
        self._with_embeddings: bool | None = None

    def state(self, model: nn.Module) -> State:
        """The state dict to save. Its tensors are the model's own, and no copies."""
        reshard(model)
        inner = unwrapped(model)
        if self.as_library and _is_in_modules(inner):
            return self._state_in_modules(inner)
        if self.as_library and _adapter_name(inner):
            return self._adapter_state(inner)
        return model.state_dict()

    def bare_state(self, model: nn.Module) -> State:
        """The same, by names that don't depend on the model's wrappers."""
        state = self.state(unwrapped(model))
        bare: Any = OrderedDict((bare_name(key), value) for key, value in state.items())
        bare._metadata = getattr(state, "_metadata", {})
        return bare

    def keys(self, model: nn.Module) -> dict[str, str]:
        """For each name in `bare_state`, the key under which the model itself loads it."""
        keys = {}
        for key in self.state(unwrapped(model)):
            if keys.setdefault(bare_name(key), key) != key:
                raise ValueError(
                    f"{key} can't be told from {keys[bare_name(key)]} inside a wrapper such as "
                    "DDP; give that submodule another name"
                )
        return keys

    def has_files(self, model: nn.Module) -> bool:
        """Whether its library needs more than the tensors to load it."""
        inner = unwrapped(model)
        is_known = is_a(inner, "PreTrainedModel") or is_a(inner, "PeftModel")
        return self.as_library and (is_known or _is_in_modules(inner))

    def write_files(self, model: nn.Module, tokenizer: Any, folder: Path) -> None:
        """Write all that its library needs but for the tensors."""
        inner = unwrapped(model)
        if _is_in_modules(inner):
            inner.save(str(folder), create_model_card=False)
            for file in list(folder.rglob("*")):
                if has_weights_suffix(file) or file.name.endswith(".index.json"):
                    file.unlink()
            return
        if adapter := _adapter_name(inner):
            config = copy.copy(inner.peft_config[adapter])
            config.inference_mode = True
            config.save_pretrained(str(folder))
        else:
            config = copy.copy(inner.config)
            config.architectures = [type(inner).__name__.removeprefix("FSDP")]
            config.dtype = inner.dtype
            config.save_pretrained(str(folder))
            if inner.can_generate():
                inner.generation_config.to_json_file(folder / "generation_config.json")
        if tokenizer is not None:
            tokenizer.save_pretrained(str(folder))

    def _state_in_modules(self, model: Any) -> State:
        state = {saved_name(model, bare_name(k)): value for k, value in model.state_dict().items()}
        for network in model[0].children():
            if _adapter_name(network):
                others = {name: value for name, value in state.items() if "/" in name}
                return self._adapter_state(network) | others
        return state

    def _adapter_state(self, model: Any) -> State:
        from peft import get_peft_model_state_dict

        # peft would gather sharded tensors, so it picks among the shards.
        whole = {bare_name(key): value for key, value in model.state_dict().items()}
        shards = {key: local(v) if isinstance(v, Tensor) else v for key, v in whole.items()}
        originals = {id(shard): whole[key] for key, shard in shards.items()}
        adapter = _adapter_name(model) or ""

        def picked(embeddings: Any) -> State:
            return get_peft_model_state_dict(model, shards, adapter, False, embeddings)

        if self._with_embeddings is None:  # peft asks the hub whether they were resized, so once
            self._with_embeddings = len(picked("auto")) > len(picked(False))
        prefix = "" if is_a(model, "PeftModel") else PEFT_PREFIX
        state = OrderedDict()
        for name, value in picked(self._with_embeddings).items():
            state[prefix + name] = originals.get(id(value), value)

        encoder = [key for key in whole if key.startswith(f"prompt_encoder.{adapter}.")]
        if len(encoder) == 1 and saved_name(model, encoder[0]) in state:  # peft gives a copy
            state[saved_name(model, encoder[0])] = whole[encoder[0]]
        return state


def adapter_config(model: nn.Module) -> dict[str, Any]:
    """peft's config of the adapter that is saved. It is empty if there is none."""
    inner = unwrapped(model)
    for network in inner[0].children() if _is_in_modules(inner) else [inner]:
        if adapter := _adapter_name(network):
            return network.peft_config[adapter].to_dict()  # pyright: ignore
    return {}


def _adapter_name(model: Any) -> str | None:
    if is_a(model, "PeftModel"):
        return model.active_adapters[0]
    if is_a(model, "PreTrainedModel") and getattr(model, "_hf_peft_config_loaded", False):
        return model.active_adapters()[0]
    return None


def _is_in_modules(model: Any) -> bool:
    """Whether it is a SentenceTransformer whose folder we can write: flat, and from one rank."""
    if not is_a(model, "SentenceTransformer") or is_sharded(model):
        return False
    is_nested = any(is_a(module, "Router") for module in model.children())
    return getattr(model[0], "save_in_root", False) and not is_nested


def lightning_header(module: Any) -> dict[str, Any]:
    """What `load_from_checkpoint` needs beside the weights. Only plain hyperparameters go in."""
    base = next(kind for kind in type(module).__mro__ if kind.__name__ == "LightningModule")
    version = sys.modules[base.__module__.partition(".")[0]].__version__
    header: dict[str, Any] = {"pytorch-lightning_version": version}
    settings = {name: value for name, value in module.hparams.items() if _is_plain(value)}
    if settings:
        header |= {"hyper_parameters": settings, "hparams_name": module._hparams_name}
    return header


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain([*value, *value.values()])
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str, type(None))
