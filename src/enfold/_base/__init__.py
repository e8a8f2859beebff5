"""Arrays, keys, trees, files and optional imports: helpers that know nothing of environments."""

from enfold._base.arrays import Shape, default_float, fix_dtype, fix_dtypes, select, zeros_like
from enfold._base.checks import check_count, is_default
from enfold._base.extras import needs_package
from enfold._base.keys import Key, as_key, instance_keys, is_key, is_legacy_key
from enfold._base.memory import check_fits, size_of
from enfold._base.trees import PyTree, is_traced, mismatch, named_leaves, same_structure, summarize
