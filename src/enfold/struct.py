"""Frozen dataclasses that are pytrees."""

import copyreg
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from enfold._base import is_key, is_traced, same_structure, summarize
from enfold._base.contents import ByValue, is_fixed, is_ours
from enfold._base.keys import PickledKey

NodeT = TypeVar("NodeT", bound="FrozenPyTreeNode")

# The name of one static value that a node may hold beside its fields: an environment's backend.
NOTE = "__backend__"

# The name under which a pickle has the version of its fields. The first releases wrote none.
_VERSION = "__version__"


def field(*, pytree_node: bool = True, **options: Any) -> Any:
    """Declare a field of a `FrozenPyTreeNode`.

    Args:
        pytree_node: Whether the field holds leaves. If not, it is static.
        **options: Those of `dataclasses.field`.

    Returns:
        The field's declaration.
    """
    metadata = {**options.pop("metadata", {}), "static": not pytree_node}
    return dataclasses.field(metadata=metadata, **options)


def static_field(**options: Any) -> Any:
    """Declare a field that is never traced: a size, a name or a function.

    A new value means a new compilation, so values must compare with `==`. Arrays compare by
    their contents.

    Args:
        **options: Those of `dataclasses.field`, such as `default`.

    Returns:
        The field's declaration.
    """
    return field(pytree_node=False, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field, static_field))
class FrozenPyTreeNode:
    """Subclass this to get a frozen dataclass that is also a pytree.

    `__post_init__` runs on construction and on `replace`. It never runs when JAX rebuilds the
    node, since the leaves may then be placeholders.

    Example:
        >>> class Point(enfold.FrozenPyTreeNode):
        ...     x: float
        ...     name: str = enfold.static_field(default="origin")
        >>> jax.tree.leaves(Point(1.0).replace(x=2.0))
        [2.0]
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_pytree_with_keys(
            cls, _flatten_with_keys, cls.__unflatten__, cls.__flatten__
        )

    def __post_init__(self) -> None:
        """Override this to validate the fields."""

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed.

        Args:
            **changes: New values, by field.

        Returns:
            The copy.
        """
        known = self.__getstate__()
        if unknown := sorted(changes.keys() - known.keys()):
            raise TypeError(
                f"{type(self).__name__} has no field {unknown[0]!r}; "
                f"its fields are {', '.join(known)}."
            )
        copy = copy_with(self, **changes)
        copy.__post_init__()
        return copy

    def __flatten__(self) -> tuple[list[Any], Any]:
        (names, static), values = _names(self), self.__dict__
        return [values[n] for n in names], (names, tuple(_comparable(values[n]) for n in static))

    @classmethod
    def __unflatten__(cls, aux: Any, children: Any) -> Self:
        node, static = object.__new__(cls), (*declared_fields(cls).static, NOTE)
        values = (x.value if type(x) is _HoldsArrays else x for x in aux[1])
        node.__dict__.update(zip(aux[0] + static, (*children, *values), strict=False))
        return node

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for names in _names(self) for name in names}

    def __setstate__(self, values: dict[str, Any]) -> None:
        # A field that is newer than the pickle gets its default.
        specs = dataclasses.fields(self)  # type: ignore[arg-type]
        defaults = {x.name: x.default for x in specs if x.default is not dataclasses.MISSING}
        self.__dict__.update(defaults | values)
        if self.__dict__.pop(_VERSION, None) is None:
            migrate(self)

    def __reduce__(self) -> Any:
        values = {name: with_pickled_keys(x) for name, x in self.__getstate__().items()}
        return copyreg.__newobj__, (type(self),), values | {_VERSION: 1}  # type: ignore[attr-defined]

    def __copy__(self) -> Self:
        return copy_with(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return same_structure(self, other) and all(
            map(_same_leaf, jax.tree.leaves(self), jax.tree.leaves(other))
        )

    def __hash__(self) -> int:
        return hash((type(self), _names(self)))

    def __repr__(self) -> str:
        parts = (f"{name}={summarize(value)}" for name, value in self.__getstate__().items())
        return f"{type(self).__name__}({', '.join(parts)})"


@functools.singledispatch
def migrate(node: object) -> None:
    """Bring an object that an earlier release pickled up to date. `_stored.py` has the rules."""


def with_pickled_keys(tree: Any) -> Any:
    """A tree whose keys pickle as their bits. The nodes in it see to their own."""
    leaves, structure = jax.tree.flatten(tree, lambda x: isinstance(x, FrozenPyTreeNode))
    kept = [PickledKey(x) if isinstance(x, jax.Array) and is_key(x) else x for x in leaves]
    return jax.tree.unflatten(structure, kept) if PickledKey in map(type, kept) else tree


@is_fixed.register
def _(node: FrozenPyTreeNode) -> bool:
    return is_ours(type(node)) and all(map(is_fixed, vars(node).values()))


class FieldNames(NamedTuple):
    """The fields that hold leaves, and the static ones."""

    leaves: tuple[str, ...]
    static: tuple[str, ...]


_declared: dict[type, FieldNames] = {}


def declared_fields(cls: type) -> FieldNames:
    """The names of a class's fields."""
    if cls not in _declared:
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        static = tuple(f.name for f in fields if f.metadata.get("static"))
        _declared[cls] = FieldNames(tuple(f.name for f in fields if f.name not in static), static)
    return _declared[cls]


def assign(node: FrozenPyTreeNode, /, **values: Any) -> None:
    """Set fields while a node is being built."""
    for name, value in values.items():
        object.__setattr__(node, name, value)


def copy_with(node: NodeT, /, **changes: Any) -> NodeT:
    """`replace` without validation."""
    copy = object.__new__(type(node))
    copy.__dict__.update(node.__getstate__())
    assign(copy, **changes)
    return copy


class _HoldsArrays(ByValue):
    """A static value whose own `==` gives an array, which JAX cannot use."""


def _comparable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        parts = jax.tree.leaves(value)
        parts += [x for part in parts for x in getattr(part, "__dict__", {}).values()]
        if any(isinstance(part, np.ndarray | jax.Array) for part in parts):
            return _HoldsArrays(value)
    return value


def _names(node: FrozenPyTreeNode) -> FieldNames:
    leaves, static = declared = declared_fields(type(node))
    if not isinstance(node, Container):
        return FieldNames(leaves, (*static, NOTE)) if NOTE in node.__dict__ else declared
    return FieldNames(leaves + tuple(sorted(node.__dict__.keys() - {*leaves, *static})), static)


def _flatten_with_keys(node: FrozenPyTreeNode) -> tuple[list[Any], Any]:
    children, aux = node.__flatten__()
    return list(zip(map(jax.tree_util.GetAttrKey, aux[0]), children, strict=True)), aux


def _same_leaf(a: Any, b: Any) -> bool:
    if a is b or is_traced((a, b)):
        return a is b
    if getattr(a, "dtype", type(a)) != getattr(b, "dtype", type(b)):
        return False
    return np.shape(a) == np.shape(b) and bool(np.all(np.asarray(a == b)))


def _extras(cls: type["Container"], names: Iterable[str]) -> set[str]:
    """Those of `names` that are no declared fields. An extra may not hide a member."""
    extras = set(names).difference(*declared_fields(cls))
    if taken := [name for name in extras if hasattr(cls, name)]:
        raise ValueError(
            f"{taken[0]!r} is a member of {cls.__name__} and cannot be set; "
            "give the extra another name."
        )
    return extras


def _accept_extras(cls: type["Container"]) -> None:
    """Let the generated constructor take keywords beyond the declared fields."""
    construct = cls.__init__

    @functools.wraps(construct)
    def with_extras(self: Container, *args: Any, **values: Any) -> None:
        assign(self, **{name: values.pop(name) for name in sorted(_extras(cls, values))})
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
        """Return a copy with fields changed and extras changed or added.

        Args:
            **changes: New values, by name.

        Returns:
            The copy.
        """
        _extras(type(self), changes)
        copy = copy_with(self, **changes)
        copy.__post_init__()
        return copy

    def without(self, *names: str) -> Self:
        """Return a copy that lacks the named extras.

        Args:
            *names: The extras to leave out. One that is absent is no error.

        Returns:
            The copy.
        """
        copy = copy_with(self)
        for name in names:
            if any(name in names for names in declared_fields(type(self))):
                raise ValueError(f"{name!r} is a fixed field; only extras can be removed.")
            copy.__dict__.pop(name, None)
        return copy

    def items(self) -> Iterator[tuple[str, Any]]:
        """Iterate over names and values: the declared fields, then the extras by name."""
        return iter(self.__getstate__().items())

    def get(self, name: str, default: Any = None) -> Any:
        """Return a field or an extra, or `default` where there is none.

        Args:
            name: A field or an extra.
            default: What stands in for an absent one.

        Returns:
            The value.
        """
        return self.__dict__.get(name, default)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"This {type(self).__name__} has no field {name!r}; it has {', '.join(self.__dict__)}."
        )


_accept_extras(Container)
