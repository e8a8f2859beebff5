"""Rules that vary every parameter of a primitive, or a setting, and rules for long chains.

Each takes the writer, and gives an expression for some arrays.
"""

import math


def _shape(w, rank=None):
    """Arrays of up to 32 elements are compiled in another way than larger ones."""
    lengths = w.pick([[1, 2, 3], [1, 3, 4, 5, 7]])
    return tuple(w.pick(lengths) for _ in range(rank or w.rng.randint(1, 3)))


def _dtype(w):
    return w.pick(["float32", "float32", "int32", "int8"])


def _order(w, count):
    return w.rng.sample(range(count), count)


def _some(w, count):
    """Some of the axes, in any order."""
    return _order(w, count)[: w.rng.randint(1, count)]


def broadcast(w):
    shape = _shape(w, w.pick([2, 3]))
    axes = _order(w, rank := len(shape) + w.pick([0, 0, 1]))[: len(shape)]
    kept = {axis: n for axis, n in zip(axes, shape, strict=True) if n > 1}
    wanted = [kept.get(axis) or w.pick([1, 1, 3]) for axis in range(rank)]
    return f"broadcast({w.operand(shape, _dtype(w))}, {wanted}, {axes})"


def layout(w):
    shape, dtype = _shape(w), _dtype(w)
    x, rank = w.operand(shape, dtype), len(shape)
    match w.rng.randrange(4):
        case 0:
            return f"lax.reshape({x}, {shape[::-1]}, {_order(w, rank)})"
        case 1:
            starts = [w.rng.randrange(n) for n in shape]
            limits = [w.rng.randint(i + 1, n) for i, n in zip(starts, shape, strict=True)]
            strides = [w.pick([1, 2, 3]) for _ in shape]
            return f"lax.rev(lax.slice({x}, {starts}, {limits}, {strides}), {_some(w, rank)})"
        case 2:
            sides = [
                (w.rng.randint(-1, 2), w.rng.randint(-(n > 2), 2), w.pick([0, 1, 2])) for n in shape
            ]
            return f"lax.pad({x}, {w.operand((), dtype)}, {sides})"
    axis = w.rng.randrange(rank)
    cut = w.rng.randint(0, shape[axis])
    parts = f"lax.split({x}, {(cut, shape[axis] - cut)}, {axis})[::-1]"
    return f"jnp.tile(lax.concatenate({parts}, {axis}), {[w.pick([1, 2]) for _ in shape]})"


def along_axes(w):
    shape, dtype = _shape(w), _dtype(w)
    x, axis, axes = w.operand(shape, dtype), w.rng.randrange(len(shape)), _some(w, len(shape))
    others = ", ".join(w.operand(shape, _dtype(w)) for _ in range(w.pick([1, 2])))
    forms = [
        f"lax.cum{w.pick(['sum', 'max', 'min'])}({x}, {axis}, reverse={w.chance(0.5)})",
        f"lax.reduce_{w.pick(['sum', 'max', 'min'])}({x}, {tuple(axes)})",
        f"lax.arg{w.pick(['max', 'min'])}({x}, {axis}, '{w.pick(['int8', 'uint16', 'int32'])}')",
        f"lax.sort(({x} // 4, {others}), {axis}, num_keys={w.pick([1, 2])})",
        f"{x} + lax.broadcasted_iota('{dtype}', {shape}, {axis})",
        f"lax.round({w.operand(shape)} / 2, lax.RoundingMethod({w.pick([0, 1])}))",
        f"lax.integer_pow({x}, {w.rng.randint(0, 4)})",
        f"lax.select_n(abs({w.operand(shape, 'int32')}) * 4, *[{x} + n for n in range(70)])",
    ]
    return w.pick(forms[:-1] if w.chance(0.7) else forms)


def _windows(w):
    """Any way to pick windows of an array: the fields of a gather's or a scatter's numbers."""
    shape = _shape(w)
    order = _order(w, len(shape))
    batched = order[: w.rng.randrange(len(shape)) * w.chance(0.4)]
    indexed = order[len(batched) :][: w.rng.randint(1, len(shape))]
    dropped = sorted(axis for axis in order if axis not in batched and w.chance(0.4))
    sizes = [1 if i in batched + dropped else w.rng.randint(1, n) for i, n in enumerate(shape)]
    rows = [*batched, *[None] * w.pick([0, 1, 1, 2])]
    w.rng.shuffle(rows)
    counts = [w.pick([1, 2, 5]) if axis is None else shape[axis] for axis in rows]
    inner = [n for axis, n in enumerate(sizes) if axis not in batched + dropped]
    places = sorted(_order(w, len(inner) + len(rows))[: len(inner)])
    batched.sort()
    numbers = tuple(map(tuple, (places, dropped, indexed, batched, map(rows.index, batched))))
    indices = f"{w.operand((*counts, len(indexed)), 'int32')} // 4"
    indices = w.pick([indices, indices, f"({indices}).astype('{w.pick(['int8', 'uint16'])}')"])
    inside, outside = iter(inner), iter(counts)
    windows = [next(inside if i in places else outside) for i in range(len(inner) + len(rows))]
    return shape, indices, numbers, sizes, tuple(windows)


def gather(w):
    (shape, indices, numbers, sizes, _), dtype = _windows(w), _dtype(w)
    mode = w.pick(["'clip'", "'fill', fill_value=3", "'fill', fill_value=-2"])
    numbers = f"lax.GatherDimensionNumbers{numbers}"
    return f"lax.gather({w.operand(shape, dtype)}, {indices}, {numbers}, {sizes}, mode={mode})"


def scatter(w):
    """Not the plain one: where two of its writes meet, XLA promises no order."""
    (shape, indices, numbers, _, windows), dtype = _windows(w), _dtype(w)
    name = w.pick(["add", "sub", *["max", "min"] * (not w.is_differentiated)])
    args = w.operand(shape, dtype), indices, w.operand(windows, dtype)
    how = f"lax.ScatterDimensionNumbers{numbers}, mode='{w.pick(['clip', 'drop'])}'"
    return f"lax.scatter_{name}({', '.join(args)}, {how})"


def _geometry(w, rank):
    """The strides, the padding, the spread of the elements, and that of a window's places."""
    strides, spread, gaps = ([w.pick([1, 1, 2, 3]) for _ in range(rank)] for _ in range(3))
    return strides, [(w.pick([0, 1, 3]), w.pick([0, 2, 4])) for _ in range(rank)], spread, gaps


def window(w):
    shape = _shape(w, w.pick([1, 2]))
    strides, padding, spread, gaps = _geometry(w, len(shape))
    if w.is_differentiated:  # JAX has no derivative for the others.
        spread = gaps = [1] * len(shape)
    start, name = w.pick([("0", "add"), ("'-inf'", "max"), ("'inf'", "min")])
    sizes = [w.rng.randint(1, min(n, 3)) for n in shape]
    gaps = [
        gap if (size - 1) * gap < n else 1 for gap, size, n in zip(gaps, sizes, shape, strict=True)
    ]
    x = w.operand(shape)
    if w.is_differentiated:  # Where the best are equal, XLA may follow any of them.
        x = f"({x} * {math.prod(shape)} + jnp.arange({math.prod(shape)}.0).reshape{shape})"
    how = f"{sizes}, {strides}, {padding}, {spread}, {gaps}"
    return f"lax.reduce_window({x}, np.float32({start}), lax.{name}, {how})"


def convolution(w):
    space = _shape(w, w.pick([1, 1, 2]))
    strides, padding, spread, gaps = _geometry(w, len(space))
    features, batches = w.pick([(1, 1), (1, 1), (2, 1), (1, 2)])
    inputs, outputs = w.pick([1, 3]), features * batches * w.pick([1, 2])
    shapes = [(batches * w.pick([1, 2]), features * inputs, *space)]
    shapes.append((outputs, inputs, *(w.rng.randint(1, min(n, 3)) for n in space)))
    specs = [tuple(_order(w, len(space) + 2)) for _ in range(3)]
    x, weights = (
        w.operand(tuple(shape[spec.index(axis)] for axis in range(len(shape))))
        for shape, spec in zip(shapes, specs, strict=False)
    )
    padding = [(low, high + 2 * gap) for (low, high), gap in zip(padding, gaps, strict=True)]
    how = f"{strides}, {padding}, {spread}, {gaps}, lax.ConvDimensionNumbers{tuple(specs)}"
    return f"lax.conv_general_dilated({x}, {weights}, {how}, {features}, {batches})"


def setting(w):
    """JAX's own transformations fail in a block of 64 bits, so none may be round it."""
    if w.chance(0.5) or w.nesting > 1 or w.is_differentiated:
        draws = [f"jax.random.bits(key, {_shape(w)}, '{w.pick(['uint8', 'uint16'])}')"]
        draws.append(f"jax.random.bits(key, {_shape(w)}, 'uint32') >> 20")
        draws.append(f"jax.random.key_data(jax.random.split(key, {_shape(w, 2)})) >> 20")
        return f"with_older_layout(lambda key: {w.pick(draws)}, {w.get((), 'key')})"
    forms = ["x @ (x % 4)", "jnp.isfinite(x * 1e300) + x", "x.cumsum()", "jnp.sort(x)"]
    forms += ["jnp.clip(x, 0, 2**30 + 3)", "jnp.sign(x - 2**30)"]
    return f"in_64_bits(lambda x: {w.pick(forms)}, {w.operand((w.pick([3, 40]),))})"


def chain(w):
    """Each link reads the one before it twice."""
    shape, count = w.pick([(), (40,)]), w.pick([25, 25, 120])
    x, other = (w.define(w.operand(shape, "int32"), shape, "int32") for _ in range(2))
    w.read.update((x, other))
    mask = f"jnp.arange(40) == {w.index(40)}" if shape else w.flag()
    masks = f"chain({count}, lambda m, c={other} > -9: m & (m {w.pick('&|')} c), {mask})"
    links = [f"(x ^ {other}) + (x >> 1)", f"jnp.where(x > {other}, x - 3, x * 2)"]
    forms = [f"chain({count}, lambda x: {link}, {x})" for link in links]
    return w.pick([*forms, f"jnp.where({masks}, 7, {x})"])


def underflow(w):
    x = w.operand(w.pick([(), (3,), (40,)]))
    return f"turns_until_zero(lax.stop_gradient({x}), {w.pick([0.5, 0.25, 2**-9])})"


RULES = {broadcast: 0.4, layout: 0.8}
RULES |= {along_axes: 0.8, gather: 0.6, scatter: 0.6, window: 0.3, convolution: 0.3}
RULES |= {setting: 0.4, chain: 0.25, underflow: 0.3}
