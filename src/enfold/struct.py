"""Frozen dataclasses that are pytrees."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

PyTree: TypeAlias = Any


def field(*, pytree_node: bool = True, **options: Any) -> Any:
    """Declare a field. It holds leaves, unless `pytree_node` is False.

    Further options are those of `dataclasses.field`.
    """
    metadata = {**options.pop("metadata", {}), "static": not pytree_node}
    return dataclasses.field(metadata=metadata, **options)


def static_field(**options: Any) -> Any:
    """Declare a field that is never traced: a size, a name or a function.

    A new value means a new compilation, so values must compare with `==`.
    """
    return field(pytree_node=False, **options)


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def summarize(value: Any) -> str:
    """Describe a value briefly: small arrays by value, large ones by dtype and shape."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {summarize(v)}" for k, v in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(summarize, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(summarize, value))}{',' * (len(value) == 1)})"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        parts = (f"{k}={summarize(v)}" for k, v in zip(value._fields, value, strict=True))
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if value.size <= 4 and _is_readable(value):
            return np.array2string(
                np.asarray(value),
                separator=", ",
                formatter={"float_kind": "{:.4g}".format, "int_kind": str, "bool": str},
            ).replace("\n", "")
        return f"{value.dtype}{list(value.shape)}"
    return str(getattr(value, "__name__", None) or repr(value))


def _is_readable(array: Any) -> bool:
    if is_traced(array) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return False
    return not isinstance(array, jax.Array) or (
        array.is_fully_addressable and not array.is_deleted()
    )


def _same_leaf(a: Any, b: Any) -> bool:
    if a is b or is_traced((a, b)):
        return a is b
    if getattr(a, "dtype", type(a)) != getattr(b, "dtype", type(b)):
        return False
    return np.shape(a) == np.shape(b) and bool(np.all(np.asarray(a == b)))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field, static_field))
class FrozenPyTreeNode:
    """Subclass this to get a frozen dataclass that is also a pytree.

    `__post_init__` runs on construction and on `replace`. It never runs when JAX rebuilds the
    node, since the leaves may then be placeholders.
    """

    _leaf_fields: ClassVar[tuple[str, ...]] = ()
    _static_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._static_fields = tuple(f.name for f in fields if f.metadata.get("static"))
        cls._leaf_fields = tuple(f.name for f in fields if not f.metadata.get("static"))
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def __post_init__(self) -> None:
        """Override this to validate the fields."""

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        known = self._leaf_names() + self._static_fields
        if unknown := sorted(changes.keys() - set(known)):
            raise TypeError(
                f"{type(self).__name__} has no field {unknown[0]!r}; "
                f"its fields are {', '.join(known)}."
            )
        copy = self._copy(**changes)
        copy.__post_init__()
        return copy

    def _copy(self, **changes: Any) -> Self:
        """`replace` without validation."""
        copy = object.__new__(type(self))
        copy._set(**{**self.__getstate__(), **changes})
        return copy

    def _set(self, **values: Any) -> None:
        """Assign fields while the node is being built."""
        self.__dict__.update(values)

    def _leaf_names(self) -> tuple[str, ...]:
        return self._leaf_fields

    def _flatten(self) -> tuple[list[Any], Any]:
        names, values = self._leaf_names(), self.__dict__
        return [values[n] for n in names], (names, tuple(values[n] for n in self._static_fields))

    def _flatten_with_keys(self) -> tuple[list[Any], Any]:
        children, aux = self._flatten()
        return list(zip(map(jax.tree_util.GetAttrKey, aux[0]), children, strict=True)), aux

    @classmethod
    def _unflatten(cls, aux: Any, children: Any) -> Self:
        node = object.__new__(cls)
        node.__dict__.update(zip(aux[0] + cls._static_fields, (*children, *aux[1]), strict=True))
        return node

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self._leaf_names() + self._static_fields}

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        (ours, our_tree), (theirs, their_tree) = jax.tree.flatten(self), jax.tree.flatten(other)
        return bool(our_tree == their_tree) and all(map(_same_leaf, ours, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash((type(self), self._leaf_names()))

    def __repr__(self) -> str:
        parts = (f"{name}={summarize(value)}" for name, value in self.__getstate__().items())
        return f"{type(self).__name__}({', '.join(parts)})"


def _accept_extras(cls: type["Container"]) -> None:
    """Let the generated constructor take keywords beyond the declared fields."""
    construct = cls.__init__

    @functools.wraps(construct)
    def with_extras(self: Container, *args: Any, **values: Any) -> None:
        declared = cls._leaf_fields + cls._static_fields
        extras = {name: values.pop(name) for name in list(values) if name not in declared}
        self._check_names(extras)
        self._set(**extras)
        construct(self, *args, **values)

    cls.__init__ = with_extras  # type: ignore[method-assign]


class Container(FrozenPyTreeNode):
    """A frozen pytree of declared fields plus any named extras, all read as attributes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _accept_extras(cls)

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **values: Any) -> None: ...

    def update(self, **changes: Any) -> Self:
        """Return a copy with fields changed and extras changed or added."""
        self._check_names(changes)
        copy = self._copy(**changes)
        copy.__post_init__()
        return copy

    def without(self, *names: str) -> Self:
        """Return a copy that lacks the named extras."""
        copy = self._copy()
        for name in names:
            if name in self._leaf_fields + self._static_fields:
                raise ValueError(f"{name!r} is a fixed field; only extras can be removed.")
            copy.__dict__.pop(name, None)
        return copy

    def items(self) -> Iterator[tuple[str, Any]]:
        """Iterate over names and values: the declared fields, then the extras by name."""
        return iter(self.__getstate__().items())

    def get(self, name: str, default: Any = None) -> Any:
        """Return a field or an extra, or `default` where there is none."""
        return self.__dict__.get(name, default)

    def _check_names(self, values: dict[str, Any]) -> None:
        for name in values.keys() - {*self._leaf_fields, *self._static_fields}:
            if hasattr(type(self), name):
                raise ValueError(
                    f"{name!r} is a member of {type(self).__name__} and cannot be set; "
                    "give the extra another name."
                )

    def _leaf_names(self) -> tuple[str, ...]:
        extras = self.__dict__.keys() - {*self._leaf_fields, *self._static_fields}
        return self._leaf_fields + tuple(sorted(extras))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"This {type(self).__name__} has no field {name!r}; it has {', '.join(self.__dict__)}."
        )


_accept_extras(Container)
