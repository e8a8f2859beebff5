"""Parameters as leaves, for suites that keep them as attributes of the environment object."""

import functools
import inspect
import types
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from enfold.adapters._shared.limits import LimitedAdapter
from enfold.adapters._shared.options import INNER, layers
from enfold.struct import assign


class AttributeAdapter(LimitedAdapter):
    """An adapter whose `env_params` is a dict of attributes of the suite's object.

    Attributes:
        env_params: Attribute names, less any leading underscore, and their values. By default,
            all that may be traced. One that is left out keeps the object's value, as a constant.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        found = {n.removeprefix("_"): v for x in layers(self.suite_env) for n, v in vars(x).items()}
        known = {name: found[name] for name in self._param_names() if name in found}
        params = known if self.env_params is None else self.env_params
        if not isinstance(params, Mapping):
            raise TypeError(
                f"env_params is a dict with keys among {list(known)}, got {type(params).__name__}."
            )
        if unknown := sorted(params.keys() - known.keys()):
            raise TypeError(
                f"{self._name} has no parameter {unknown[0]!r}; it has "
                f"{', '.join(known) or 'none'}. Other settings go in env_kwargs."
            )
        assign(self, env_params={name: _with_model(x, None) for name, x in params.items()})

    def _param_names(self) -> Iterable[str]:
        """The attributes that the suite can take as tracers. It need not have them all."""
        return ()


def _with_model(value: Any, model: Any) -> Any:
    """A brax system holds a MuJoCo model that compares by identity, which would cause retracing."""
    return value.replace(mj_model=model) if hasattr(value, "mj_model") else value


def bind(env: Any, values: Mapping[str, Any]) -> Any:
    """A copy of a suite's object, and of those in it, with some attributes replaced.

    The copy's methods are free of `jit`, whose cache would otherwise keep the copy's tracers.
    """
    attributes, methods = {}, []
    for name, value in vars(env).items():
        if isinstance(value, types.MethodType) and value.__self__ is env:
            methods.append((name, value.__func__))
        elif name.removeprefix("_") in values:
            model = getattr(value, "mj_model", None)
            attributes[name] = _with_model(values[name.removeprefix("_")], model)
        elif name in INNER and hasattr(value, "__dict__"):
            attributes[name] = bind(value, values)
        else:
            attributes[name] = value
    copy: Any = object.__new__(_without_jit(type(env), tuple(methods)))  # type: ignore[arg-type]
    vars(copy).update(attributes)
    return copy


@functools.lru_cache(maxsize=256)
def _without_jit(cls: type, methods: tuple[tuple[str, Any], ...]) -> type:
    members = {name: inspect.getattr_static(cls, name, None) for name in dir(cls)}
    jitted = {name: m for name, m in members.items() if isinstance(m, jax.stages.Wrapped)}
    plain = {
        name: method.__wrapped__ if isinstance(method, jax.stages.Wrapped) else method  # type: ignore[attr-defined]
        for name, method in {**jitted, **dict(methods)}.items()
    }
    return types.new_class(cls.__name__, (cls,), exec_body=lambda body: body.update(plain))
