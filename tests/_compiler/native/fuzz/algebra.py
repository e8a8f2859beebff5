"""Rules for products, factorisations, solves and searches, of sizes up to 50.

Each takes the writer, and gives an expression for some arrays. No float in them is ever rounded.
"""

import string


def _size(w):
    return w.pick([w.rng.randint(1, 8), w.rng.randint(1, 20), w.rng.randint(9, 50)])


def _batch(w):
    return w.pick([(), (), (), (2,), (3, 1)])


def _matrix(w, rows, columns, dtype="float32"):
    """Often one with constant zeros, built in one of the ways that physics engines use."""
    cut, seed = w.rng.randint(1, rows), w.rng.randrange(99)
    match w.rng.randrange(9):
        case 0:
            wide = w.rng.randint(1, columns)
            sides = (rows - cut, 0), w.pick([(0, columns - wide), (columns - wide, 0)])
            return f"jnp.pad({w.operand((cut, wide), dtype)}, {sides})"
        case 1:
            zeros = f"jnp.zeros({(rows - cut, columns)}, '{dtype}')"
            parts = w.rng.sample([w.operand((cut, columns), dtype), zeros], 2)
            return f"jnp.concatenate([{', '.join(parts)}])"
        case 2:
            places, name = w.rng.sample(range(rows), cut), w.pick(["set", "add"])
            zeros = f"jnp.zeros({(rows, columns)}, '{dtype}')"
            return f"{zeros}.at[np.array({places})].{name}({w.operand((cut, columns), dtype)})"
        case 3:
            whole = w.operand((rows, columns), dtype)
            return f"jnp.{w.pick(['tril', 'triu'])}({whole}, {w.rng.randint(-2, 2)})"
        case 4:
            mask = f"(noise({seed}, 'int32', {w.pick([(rows, 1), (rows, columns)])}) > 2)"
            whole = w.operand((rows, columns), dtype)
            return w.pick([f"({whole} * {mask})", f"jnp.where({mask}, {whole}, 0)"])
        case 5:
            return f"{w.operand((columns, rows), dtype)}.T"
    return w.operand((rows, columns), dtype)


def product(w):
    rows, inner, columns = (_size(w) for _ in range(3))
    dtype = w.pick(["float32"] * 5 + ["int32"])
    a = w.define(_matrix(w, rows, inner, dtype), (rows, inner), dtype)
    w.scope.pop()
    match w.rng.randrange(6):
        case 0:
            return w.pick([f"{a}.T @ {a}", f"{a} @ {a}.T"])
        case 1:
            return f"({a}.T * {w.operand((rows,), dtype)}) @ {a}"
        case 2:
            return f"({a} @ {w.operand((inner,), dtype)}, {w.operand((rows,), dtype)} @ {a})"
    return f"{a} @ {_matrix(w, inner, columns, dtype)}"


def general_product(w):
    """Any number of axes of each kind, in any order."""
    letters = iter(string.ascii_lowercase)
    batch, summed, left, right = (
        [next(letters) for _ in range(w.pick([0, 1, 1, 2]))] for _ in range(4)
    )
    sizes = {x: w.pick([1, 2, 3, 4]) for x in batch + summed + left + right}
    sizes |= {x: w.rng.randint(1, 14) for x in w.rng.sample(list(sizes), min(len(sizes), 2))}
    sides = [
        w.rng.sample(axes, len(axes)) for axes in (batch + summed + left, batch + summed + right)
    ]
    numbers = tuple(tuple([x.index(y) for y in kind] for x in sides) for kind in (summed, batch))
    dtype, wide = w.pick([("float32", None)] * 3 + [("int8", "int32"), ("int32", None)])
    a, b = (w.operand(tuple(map(sizes.get, axes)), dtype) for axes in sides)
    return f"lax.dot_general({a}, {b}, {numbers}, preferred_element_type={wide!r})"


def _square(w, batch, size):
    return w.operand((*batch, size, size)) if batch else _matrix(w, size, size)


def cholesky(w):
    if w.is_differentiated:  # Its derivative would lose all its digits.
        return system(w)
    is_spoilt = w.flag() if w.chance(0.2) else False
    matrix = f"definite({_square(w, _batch(w), _size(w))}, {is_spoilt})"
    return f"jnp.nan_to_num(jnp.linalg.cholesky({matrix}), nan=5)"


def triangular_solve(w):
    if w.is_differentiated:
        return system(w)
    how = {x: w.chance(0.5) for x in ("left_side", "lower", "transpose_a", "unit_diagonal")}
    batch, size, others = _batch(w), _size(w), w.pick([1, 1, _size(w)])
    solution = w.operand((*batch, *(size, others)[:: 1 if how["left_side"] else -1]))
    return f"solve_triangle({_square(w, batch, size)}, {solution}, **{how})"


def system(w):
    batch, size = _batch(w), _size(w)
    solution = w.operand((*batch, size, w.pick([1, 1, 3, size])))
    return f"solve_system({_square(w, batch, size)}, {solution}, {w.index(size)})"


def top_k(w):
    """With many ties, of which the first must come first."""
    length, dtype = w.pick([_size(w), w.rng.randint(51, 400)]), w.pick(["float32", "int32", "int8"])
    x = w.operand((*_batch(w), length), dtype)
    return f"lax.top_k({x} * 2 + 1, {w.pick([1, min(length, 5), w.rng.randint(1, length)])})"


RULES = {product: 1.2, general_product: 0.4, top_k: 0.3}
RULES |= {cholesky: 0.3, triangular_solve: 0.3, system: 0.3}
