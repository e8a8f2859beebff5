"""Random programs, as Python source, for the fuzzer.

A program is written from its results backwards, so little of it is dead. Rounding cannot show in
it: a float is a whole number from -15 to 15, or not finite, and `a * b + c` on those is exact in
every dtype. A rule that leaves this range comes back to it with `_small`.
"""

import functools
import math

from tests._compiler.native.fuzz import algebra, parameters
from tests._compiler.native.fuzz.writer import LARGE_SHAPES, Variable, Writer, cast


def _small(text, dtype):
    return f"lax.rem({text}, jnp.{dtype}(16))" if "float" in dtype else text


class Program(Writer):
    """Each rule takes a shape and a dtype, and gives an expression."""

    def __init__(self, rng, is_wide, is_differentiated):
        super().__init__(rng, is_wide, is_differentiated)
        rules = {self.arithmetic: 3, self.layout: 2, self.reduction: 2, self.gather: 2}
        rules |= {self.update: 3, self.masked_update: 2, self.select: 2, self.shared_select: 2}
        rules |= {self.draw: 0.5, self.folded: 1, self.branch: 1.5, self.loop: 2, self.mapped: 0.5}
        rules |= {self.versions: 2}
        for rule, weight in (algebra.RULES | parameters.RULES).items():
            rules[functools.partial(self.digested, rule)] = weight
        # Each program has its favourites, so that some are full of one kind of operation.
        self.rules = {rule: weight * self.pick([0.1, 1, 1, 3]) for rule, weight in rules.items()}

    def expression(self, shape, dtype):
        rule = self.rng.choices(list(self.rules), list(self.rules.values()))[0]
        if dtype == "key":
            rule = self.pick([self.new_key, self.new_key, self.select, self.branch])
        return rule(shape, dtype)

    def digested(self, rule, shape, dtype):
        """Those rules choose the shapes of their results themselves."""
        return f"digest({rule(self)}, {shape}, '{dtype}')"

    def arithmetic(self, shape, dtype):
        if dtype == "bool" and self.chance(0.6):
            own = self.pick(self.dtypes)
            sign = self.pick(["<", "<=", "==", "!=", ">"])
            return f"{self.get(shape, own)} {sign} {self.get(self.pick([shape, ()]), own)}"
        forms = ["A + B", "A - B", "A * B + C", "jnp.maximum(A, B)", "jnp.clip(A, B, C)", "-A"]
        forms += ["A * 0 + B", "A * 1 - 0", "A - A", "abs(A)"]
        if dtype == "bool":
            forms = ["A & B", "A | B", "A ^ B", "~A", "A & ~B & C"]
        elif "int" in dtype:
            forms += ["A // B", "A % B", "A << B", "A >> B", "A ^ B", "A & B | C", "A // 3"]
            hidden = "lax.optimization_barrier(B)"  # XLA crashes on a constant over a constant 0.
            forms += [f"lax.div(A, {hidden})", f"lax.rem(A, {hidden})", "lax.clz(A)"]
        elif dtype in ("float32", "float64") and self.chance(0.5):  # None comes near to a tie.
            calls = ["sin(A) * 9", "cos(A) * 9", "exp(A / 4)", "tanh(A / 4) * 9", "sqrt(A * 7)"]
            calls += ["log(abs(A) + 1) * 5", "power(abs(A), 0.75)", "floor(A / 4)"]
            forms = [f"jnp.round(jnp.{call})" for call in calls]
        text = self.pick(forms)
        for letter in "ABC":
            own = shape if letter == "A" else self.pick([shape, shape, shape[-1:], ()])
            if letter in text:
                is_only = letter == "B" and "lax" in text  # lax broadcasts only scalars.
                text = text.replace(letter, self.get(shape if is_only else own, dtype))
        return _small(text, dtype)

    def layout(self, shape, dtype):
        if not shape:
            return self.gather(shape, dtype)
        axis, (first, *rest) = self.rng.randrange(len(shape)), shape
        match self.rng.randrange(8):
            case 0:
                return f"{self.get(shape[::-1], dtype)}.T"
            case 1:
                return f"jnp.flip({self.get(shape, dtype)}, {axis})"
            case 2:
                return f"{self.get(shape, dtype)}.T.reshape{shape}"
            case 3:
                cut, a, b = self.rng.randint(0, first), *(self.get(shape, dtype) for _ in "ab")
                return f"jnp.concatenate([{a}[{cut}:], {b}[:{cut}]])"
            case 4:
                low, gap = self.rng.randint(-1, 2), self.pick([0, 0, 1])
                sides = [(low, -low - gap * (first - 1), gap)] + [(0, 0, 0)] * len(rest)
                return f"lax.pad({self.get(shape, dtype)}, {self.get((), dtype)}, {sides})"
            case 5:
                return f"{self.get((2 * first, *rest), dtype)}[{self.pick('01')}::2]"
            case 6:
                return f"jnp.broadcast_to({self.get(shape[1:], dtype)}, {shape})"
        return f"jnp.roll({self.get(shape, dtype)}, {self.pick([1, self.index(first)])}, {axis})"

    def reduction(self, shape, dtype):
        wide = "float32" if "float" in dtype else dtype
        if shape and (len(shape) > 2 or self.chance(0.4)):
            x, axis = self.get(shape, dtype), self.rng.randrange(len(shape))
            if dtype == "bool" or self.chance(0.2):
                return f"jnp.sort({x}, {axis})"
            total = f"lax.{self.pick(['cumsum', 'cummax'])}({cast(x, dtype, wide)}, {axis})"
            return cast(_small(total, wide), wide, dtype)
        count, axis = self.pick([2, 5, 34][: 3 - len(shape)]), self.rng.randint(0, len(shape))
        source = (*shape[:axis], count, *shape[axis:])
        if not shape:
            source, axis = self.pick(self.shapes[1:]), None
        if dtype == "int32" and self.chance(0.4):
            x = self.get(source, self.pick(self.dtypes))
            return f"{x}.{self.pick(['argmax', 'argmin'])}({axis}).astype('int32')"
        x = self.get(source, dtype)
        if dtype == "bool" or self.chance(0.4):
            return f"{x}.{self.pick(['max', 'min'])}({axis})"
        total = f"{x}.sum({axis}, '{wide}')"
        if shape and self.chance(0.5):
            sides = (f"finite({cast(y, dtype, wide)})" for y in (x, self.get((count,), dtype)))
            total = f"jnp.tensordot({', '.join(sides)}, ({axis}, 0))"
        return cast(_small(total, wide), wide, dtype)

    def gather(self, shape, dtype):
        mode = self.pick(["", "mode='clip'", "mode='fill', fill_value=1"])
        if not shape:
            source = self.pick(self.shapes[1:])
            return f"{self.get(source, dtype)}.at[{', '.join(map(self.index, source))}].get({mode})"
        match self.rng.randrange(4):
            case 0:
                source = self.pick([x for x in self.shapes if x[1:] == shape] or [(3, *shape)])
                return f"{self.get(source, dtype)}.at[{self.index(source[0])}].get({mode})"
            case 1:
                source = tuple(n + self.pick([0, 2]) for n in shape)
                corner = self.corner(source)
                return f"lax.dynamic_slice({self.get(source, dtype)}, {corner}, {shape})"
            case 2:
                length = self.pick([4, 40])
                return f"{self.get((length,), dtype)}.at[{self.index(length, shape)}].get({mode})"
        return f"{self.get(shape, dtype)}.at[{self.index(shape[0], shape[:1])}].get({mode})"

    def corner(self, shape):
        return f"[{', '.join(f'jnp.int32({self.index(n)})' for n in shape)}]"

    def update(self, shape, dtype, x=None):
        if not shape:
            return self.arithmetic(shape, dtype)
        x = x or self.get(shape, dtype)
        name = self.pick(["set", "set", "max", *["add", "add", "multiply"] * ("int" in dtype)])
        match self.rng.randrange(6):
            case 0:
                window = tuple(self.pick([1, min(n, 2), max(n - 1, 1), n]) for n in shape)
                new = self.get(window, dtype)
                return f"lax.dynamic_update_slice({x}, {new}, {self.corner(shape)})"
            case 1:
                at, part = self.index(shape[0]), shape[1:]
            case 2:
                at, part = f"..., {self.index(shape[-1])}", shape[:-1]
            case 3:  # Where two writes meet, XLA promises no order.
                many = self.pick([(3,), (35,)])
                at = ", ".join(self.index(n, many) for n in shape)
                part = () if name == "set" else many
            case _:
                at, part = ", ".join(map(self.index, shape)), ()
        new = self.get(part, dtype)
        return f"{x}.at[{at}].{name}({new}{self.pick(['', '', ', mode=' + repr('clip')])})"

    def masked_update(self, shape, dtype):
        """A change of a cell or a row, written as one of the whole array."""
        if not shape:
            return self.select(shape, dtype)
        x = self.get(shape, dtype)
        if self.chance(0.5):
            for _ in range(self.pick([1, 1, 2])):
                new = self.define(self.update(shape, dtype, x), shape, dtype)
                self.read.add(new)
                sides = self.pick([(new, x), (new, x), (x, new)])
                x = f"jnp.where({self.flag()}, {', '.join(sides)})"
            return x
        masks = [self.flag()] * self.chance(0.3)
        for axis in self.rng.sample(range(len(shape)), self.rng.randint(1, len(shape))):
            places = f"jnp.arange({shape[axis]})[:{', None' * (len(shape) - 1 - axis)}]"
            places = self.pick([places, f"lax.broadcasted_iota('int32', {shape}, {axis})"])
            sign = self.pick(["=="] * 6 + ["!=", "<"])
            masks.append(f"({places} {sign} {self.index(shape[axis])})")
        mask = self.pick([" & "] * 5 + [" | "]).join(masks)
        new = self.get(self.pick([(), (), shape]), dtype)
        forms = [f"jnp.where({mask}, {new}, {x})"] * 3 + [f"jnp.where({mask}, {x}, {new})"]
        return self.pick([*forms, _small(f"{x} + ({mask}) * {new}", dtype)])

    def versions(self, shape, dtype):
        """Small changes to one array, selects between its versions, and reads of old ones."""
        own = shape if math.prod(shape) > 32 else self.pick(LARGE_SHAPES)
        names, cells = [self.get(own, dtype, reuse=0.8)], []
        places = [[self.index(n) for n in own] for _ in range(2)]

        def version():
            return self.pick(names) if self.chance(0.25) else names[-1]

        def changed(x):
            first, *rest = place = self.pick(places)
            new = self.pick(cells) if cells and self.chance(0.6) else self.get((), dtype)
            name = self.pick(["set", "set", "max", *["add"] * ("int" in dtype)])
            forms = [f"{x}.at[{', '.join(place)}].{name}({new})"] * 3
            corner = ", ".join(f"jnp.int32({i})" for i in place)
            cell = f"jnp.full({(1,) * len(own)}, {new})"
            forms.append(f"lax.dynamic_update_slice({x}, {cell}, [{corner}])")
            row = f"{version()}[{self.pick([first, first, places[0][0]])}]"
            forms += [f"{x}.at[{first}].set({row}.at[{', '.join(rest)}].{name}({new}))"] * len(rest)
            return self.pick(forms)

        for _ in range(self.rng.randint(1, 4)):
            if self.chance(0.5):
                cells.append(self.define(f"{version()}[{', '.join(self.pick(places))}]", (), dtype))
            x = version()
            text = changed(x)
            if self.chance(0.7):
                sides = self.rng.sample([text, changed(x) if self.chance(0.3) else x], 2)
                text = f"jnp.where({self.flag()}, {', '.join(sides)})"
            names.append(self.define(text, own, dtype))
            self.read.add(x)
        if self.chance(0.7):  # An array is changed in place only if nothing reads it later.
            self.scope = [x for x in self.scope if x.name not in names[1:-1]]
        if own == shape:
            self.read.add(names[-1])
            return names[-1]
        return self.get(shape, dtype)

    def select(self, shape, dtype):
        if self.chance(0.2):
            cases = ", ".join(self.get(shape, dtype) for _ in range(3))
            return f"lax.select_n({self.get((), 'int32')} % 3, {cases})"
        flag = self.flag() if self.chance(0.7) else self.get(shape, "bool")
        return f"jnp.where({flag}, {self.get(shape, dtype, reuse=0)}, {self.get(shape, dtype)})"

    def shared_select(self, shape, dtype):
        """Several selects on one flag, of costly work that others may read as well."""
        flag, own, kind = self.flag(), self.pick(LARGE_SHAPES), self.pick(["int32", "uint32"])
        x = self.get(own, kind)
        forms = [f"({x} * {x} // ({x} | 1) % 77 + {x}).cumsum(0, '{kind}')", f"jnp.sort({x} * 37)"]
        forms.append(f"lax.fori_loop(0, 9, lambda _, x: x[::-1] * 3 + x // 5, {x})")
        work = self.define(self.pick(forms), own, kind)
        self.read.add(work)
        texts = []
        for like in [(shape, dtype), *(self.any_type() for _ in range(self.pick([0, 1, 2])))]:
            outer, self.scope = self.scope, [Variable(work, own, kind)]
            new, self.scope = self.adapted(*like), outer
            if like == ((), "bool"):
                text = self.pick([f"{flag} & ({new})", f"{flag} | ({new})"])
            else:
                old, other = self.get(*like, reuse=0.8), f"{flag} & {self.flag()}"
                forms = [f"{flag}, {new}, {old}"] * 3 + [f"~{flag}, {old}, {new}"]
                forms += [f"{flag}, {old}, {new}", f"{other}, {new}, {old}"]
                text = f"jnp.where({self.pick(forms)})"
            texts.append(self.define(text, *like) if texts else text)
        if self.chance(0.7):
            self.scope = [x for x in self.scope if x.name != work]
        return texts[0]

    def new_key(self, shape, dtype):
        key = self.get((), "key")
        if self.chance(0.5):
            return f"jax.random.fold_in({key}, {self.get((), 'int32')})"
        return f"jax.random.split({key}, {self.pick([2, 40])})[{self.index(2)}]"

    def draw(self, shape, dtype):
        key = self.get((), "key")
        if dtype == "bool":
            return f"jax.random.bernoulli({key}, 0.3, {shape})"
        if "float" in dtype:
            return f"jnp.floor(jax.random.uniform({key}, {shape}) * 16).astype('{dtype}')"
        return f"jax.random.bits({key}, {shape}).astype('{dtype}')"

    def folded(self, shape, dtype):
        """Work on constants alone."""
        outer, self.scope = self.scope, []
        (name,) = self.results([(shape, dtype)], 2)
        self.scope = outer
        return name

    def carried(self, shape, dtype):
        """The types and the values that go into a branch or a loop, and come out again."""
        others = [(shape, dtype), self.any_type(), self.pick([((), "key"), self.any_type()])]
        types = [(shape, dtype), *self.rng.sample(others, self.pick([0, 1, 1, 2]))]
        return types, "".join(f"{self.get(*like, reuse=0.7)}, " for like in types)

    def branch(self, shape, dtype):
        types, args = self.carried(shape, dtype)
        if self.chance(0.15):
            return self.unpack(f"restart({self.flag()}, {self.body(types, types)}, {args})", types)
        count = self.pick([2, 2, 3])
        which = self.flag() if count == 2 else f"jnp.int32({self.index(count)})"
        bodies = ", ".join(self.body(types, types) for _ in range(count))
        call = f"cond({which}, {bodies}" if count == 2 else f"switch({which}, [{bodies}]"
        return self.unpack(f"lax.{call}, {args})", types)

    def loop(self, shape, dtype):
        types, args = self.carried(shape, dtype)
        if self.chance(0.5) and not self.is_differentiated:
            count, given = f"{self.get((), 'int32')} % 4", [((), "int32"), *types]
            call = f"repeat({count}, {self.condition(given)}, {self.body(given, types)}, {args})"
            return self.unpack(call, types)
        length, row = self.pick([1, 3, 4, 33]), (self.pick(self.shapes[:2]), dtype)
        if is_stacked := bool(shape) and self.chance(0.4):
            length, row = shape[0], (shape[1:], dtype)
        stack = ((length, *row[0]), dtype)
        rows, body = self.get(*stack), self.body([row, *types], [row, *types])
        call = f"scan({body}, {self.chance(0.3)}, {rows}, {args})"
        return self.unpack(call, [stack, *types], 0 if is_stacked else 1)

    def mapped(self, shape, dtype):
        """A `vmap` inside the instance, which makes selects of branches and gathers of slices."""
        if not shape or math.prod(shape) > 100:
            return self.select(shape, dtype)
        rows, places = self.get(shape, dtype), self.get(shape[:1], "int32")
        body = self.body([(shape[1:], dtype), ((), "int32")], [(shape[1:], dtype)])
        return f"jax.vmap({body})({rows}, {places})[0]"
