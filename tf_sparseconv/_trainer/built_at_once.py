"""Saves the inner settings of a model that is built by the time its constructor returns.

Keras reads no build config for such a model, so they go into its config, whoever wrote the methods
that make and read that. Only what the constructor would not make again is added.
"""

import functools
import inspect
import json
from collections.abc import Callable
from typing import Any

import keras

from . import inner_settings

Method = Callable[..., Any]


def wrap_own_methods(cls: type[keras.Model]) -> None:
    own = vars(cls)
    if "__init__" in own:
        cls.__init__ = _noting_settings(own["__init__"])
    if "get_config" in own:
        cls.get_config = adding_changes(own["get_config"])
    if isinstance(own.get("from_config"), classmethod):
        cls.from_config = classmethod(restoring(own["from_config"].__func__))


def _noting_settings(constructor: Method) -> Method:
    @functools.wraps(constructor)
    def construct(self: keras.Model, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        if type(self).__init__ is not construct or not self.built:
            return
        # The process that loads it may have another global policy.
        is_repeatable = self._saves_its_policy or keras.config.dtype_policy().name == "float32"
        first = inner_settings.settings_of(self) if is_repeatable else {}
        self._first_settings = json.dumps(first)  # Keras would track a dict

    construct.__signature__ = inspect.signature(constructor)  # type: ignore[attr-defined]
    return construct


def adding_changes(get_config: Method) -> Method:
    @functools.wraps(get_config)
    def with_changes(self: keras.Model) -> dict[str, Any]:
        config = get_config(self)
        if inner_settings.KEY in config or not hasattr(self, "_first_settings"):
            return config
        first, now = json.loads(self._first_settings), inner_settings.settings_of(self)
        changed = tuple(f"{path}/" for path, each in now.items() if each != first.get(path))
        # With the layers within them, since freezing a layer freezes those.
        settings = {path: each for path, each in now.items() if f"{path}/".startswith(changed)}
        return {**config, inner_settings.KEY: settings} if settings else config

    return with_changes


def restoring(from_config: Method) -> Method:
    @functools.wraps(from_config)
    def restored(cls: type, config: dict[str, Any], *args: Any, **kwargs: Any) -> keras.Model:
        config = dict(config)
        settings = config.pop(inner_settings.KEY, {})
        model = from_config(cls, config, *args, **kwargs)
        inner_settings.restore(model, settings)
        return model

    return restored
