"""The parameters of JAX's primitives: which are honoured, and which cannot change a result.

Any other parameter that is set makes the compiler refuse its operation. So a new version of JAX
cannot give a primitive a meaning that its rule does not know.
"""

from collections.abc import Collection
from typing import Any

from jax import lax

_WINDOWS = "window_dimensions window_strides padding base_dilation window_dilation"
_SCATTERS = [f"scatter{s}{name}" for name in ("add", "sub", "mul", "min", "max") for s in "-_"]
_REDUCTIONS = [f"reduce_{name}" for name in ("sum", "prod", "max", "min", "and", "or", "xor")]
_NAMES = {
    **dict.fromkeys([*_REDUCTIONS, "argmax", "argmin", "psum", "pmax", "pmin"], "axes"),
    **dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"], "axis reverse"),
    **dict.fromkeys(["reduce_window_sum", "reduce_window_max", "reduce_window_min"], _WINDOWS),
    **dict.fromkeys(["select_and_gather_add", "select_and_scatter_add"], f"select_prim {_WINDOWS}"),
    **dict.fromkeys(["scatter", *_SCATTERS], "dimension_numbers mode"),
    **dict.fromkeys(["concatenate", "iota"], "dimension"),
    **dict.fromkeys(["reshape", "rev", "squeeze"], "dimensions"),
    **dict.fromkeys(["stack", "unstack"], "axis"),
    "broadcast_in_dim": "broadcast_dimensions",
    "conv_general_dilated": "window_strides padding lhs_dilation rhs_dilation dimension_numbers "
    "feature_group_count batch_group_count preferred_element_type",
    "dot_general": "dimension_numbers preferred_element_type",
    "dynamic_slice": "slice_sizes",
    "gather": "dimension_numbers slice_sizes mode fill_value",
    "integer_pow": "y",
    "lu_pivots_to_permutation": "permutation_size",
    "mul": "out_dtype",
    "pad": "padding_config",
    "qr": "pivoting full_matrices",
    "random_bits": "num_streams",
    "random_gamma": "log_space",
    "reduce": "jaxpr dimensions",
    "reduce_precision": "exponent_bits mantissa_bits",
    "round": "rounding_method",
    "scan": "length reverse",
    "slice": "start_indices limit_indices strides",
    "sort": "dimension num_keys",
    "split": "sizes axis",
    "symmetric_product": "alpha beta",
    "tile": "reps",
    "top_k": "k axis",
    "transpose": "permutation",
    "triangular_solve": "left_side lower transpose_a unit_diagonal",
}
# For each primitive, those that its rule or its expansion honours.
_HONOURED = {name: frozenset(names.split()) for name, names in _NAMES.items()}
# The type of the result says the same. A rule reads that, and an expansion gets these.
_IN_THE_TYPE = {"shape", "new_sizes", "dtype", "new_dtype", "index_dtype", "bit_width", "impl"}
# Flattening makes regions of these.
_IN_REGIONS = {
    "cond": {"branches", "branches_platforms"},
    "while": {"cond_jaxpr", "cond_nconsts", "body_jaxpr", "body_nconsts"},
    "scan": {"jaxpr", "num_consts", "num_carry", "ft_in", "ft_out", "linear", "_split_transpose"},
}
# For real numbers on a CPU, these change only rounding, or permit what a kernel need not do.
_HINTS = {
    *("sharding", "out_sharding", "weak_type", "accuracy", "unroll", "use_magma", "conjugate_a"),
    *("indices_are_sorted", "unique_indices", "is_stable", "computation", "update_consts"),
    "memory_space",
}


def _honoured(eqn: Any) -> Collection[str]:
    name = eqn.primitive.name
    return eqn.params if name.startswith("enfold_") else _HONOURED.get(name, ())


def for_rule(eqn: Any) -> dict[str, Any]:
    """The parameters of the equation's operation. Their text is part of a kernel's name."""
    honoured = _honoured(eqn)
    return {k: x for k, x in sorted(eqn.params.items()) if k in honoured} if honoured else {}


def for_expansion(eqn: Any) -> dict[str, Any]:
    """The keyword arguments of the equation's expansion."""
    others = _IN_THE_TYPE.union(_IN_REGIONS.get(eqn.primitive.name, ()))
    return for_rule(eqn) | {k: x for k, x in eqn.params.items() if k in others}


def unhonoured(eqn: Any) -> str | None:
    """A phrase for what the equation's parameters ask for and a kernel would not do."""
    name, honoured = eqn.primitive.name, _honoured(eqn)
    for key, x in eqn.params.items():
        if x is None or key in honoured or key in _HINTS or key in _IN_THE_TYPE:
            continue
        if key == "update_jaxpr":  # That of the other scatters is what their name says.
            if name == "scatter":
                return "a function, as from x.at[i].apply"
        elif key == "precision":
            if not _keeps_operands(x, eqn):
                return f"the precision {x}"
        elif key not in _IN_REGIONS.get(name, ()):
            return f"the parameter {key}"
    return None


def _keeps_operands(precision: Any, eqn: Any) -> bool:
    """A CPU ignores a `Precision`, but an algorithm has the operands converted."""
    if isinstance(precision, lax.DotAlgorithmPreset) and precision.name == "F32_F32_F32":
        return all(x.aval.dtype == "float32" for x in eqn.invars)
    is_algorithm = isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset)
    return not is_algorithm or precision is lax.DotAlgorithmPreset.DEFAULT
