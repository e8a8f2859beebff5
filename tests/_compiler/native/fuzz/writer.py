"""Writing a random function as Python source: its variables, their scopes, and inner functions."""

import contextlib
from typing import NamedTuple

SMALL_SHAPES = [(1,), (3,), (7,), (32,), (2, 3), (4, 4), (5, 1), (2, 2, 3)]
LARGE_SHAPES = [(33,), (70,), (6, 6), (9, 9), (3, 17), (20, 4), (3, 4, 6)]
INTEGERS = ["int32", "int32", "uint32", "int8", "uint8", "int16"]
FLOATS = ["float32", "float32", "float32", "float16", "bfloat16"]


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


def cast(text, old, new):
    if old == new:
        return text
    if "float" in new and "int" in old:
        text = f"({text} % 16)"
    return f"{text}.astype('{new}')"


def _names(variables):
    return "".join(f"{x.name}, " for x in variables)


class Writer:
    """Writes one function, by the rules of a subclass."""

    def __init__(self, rng, is_wide, is_differentiated):
        self.rng, self.pick, self.is_differentiated = rng, rng.choice, is_differentiated
        self.shapes = [(), self.pick(SMALL_SHAPES), self.pick(LARGE_SHAPES)]
        self.shapes.append(self.pick(self.shapes[1:]))
        self.dtypes = [self.pick(INTEGERS), self.pick(FLOATS), self.pick(["int32", "bool"])]
        self.dtypes += ["int64", self.pick(["uint64", "float64"])] * is_wide
        if is_differentiated:
            self.dtypes = ["float32", "float32", "float32", "int32"]
        self.lines, self.scope, self.read = [], [], set()
        self.count = self.fuel = self.depth = self.nesting = 0

    def function(self, own, shared, fuel, form):
        """The source of `program`, whose first results are like its `own` arguments.

        With the form "restart", it is a step with an auto-reset. With "loop", it is one loop whose
        count differs between instances, like a whole episode.
        """
        self.scope = [*own, *shared]
        self.lines.append(f"def program({_names(self.scope)}*, chain, restart):")
        self.nesting = 1
        types = [x[1:] for x in own] + [self.any_type() for _ in range(self.pick([0, 1]))]
        results = self.results(types, {"restart": fuel // 2, "loop": fuel // 4}.get(form, fuel))
        if form != "plain":
            results = self.all_in_one(form, types, results, own, fuel)
        unread = [x.name for x in self.scope[len(own) + len(shared) :] if x.name not in self.read]
        self.write(f"return {', '.join(results + unread)},")
        return "\n".join(self.lines)

    def all_in_one(self, form, types, state, own, fuel):
        """Put the state through a restart or a loop, and perhaps through some more work."""
        count = self.define(f"digest({own[0].name}, (), 'int32') % 13", (), "int32")
        self.read.add(count)
        if form == "restart":
            is_done = self.pick([self.flag(), f"{count} < {self.pick([2, 6, 12])}"])
            call = f"restart({is_done}, {self.new_state(types, own, fuel // 2)}"
        else:
            given = [((), "int32"), *types]
            call = f"repeat({count}, {self.condition(given)}, {self.body(given, types, fuel)}"
        results = [self.variable(*like) for like in types]
        self.write(f"{_names(results)}= {call}, {', '.join(state)})")
        self.scope += results
        self.read.update(x.name for x in results)
        if self.chance(0.5):
            return [x.name for x in results] + self.later(results)
        return [x.name for x in results]

    def new_state(self, types, own, fuel):
        """A function for a restart. Some of its results are the state from before the step."""
        with self.block(types) as name:
            results = self.results(types, self.rng.randint(1, fuel))
            for i, x in enumerate(own):
                results[i] = x.name if self.chance(0.25) else results[i]
            self.write(f"return {', '.join(results)},")
        return name

    def later(self, results):
        """Work on these variables, and on some of the earlier ones."""
        outer, self.scope = self.scope, [x for x in self.scope if x in results or self.chance(0.2)]
        names = self.results([self.any_type()], 2)
        self.scope = outer
        return names

    def any_type(self):
        return self.pick(self.shapes), self.pick(self.dtypes)

    def variable(self, shape, dtype):
        self.count += 1
        return Variable(f"v{self.count}", tuple(shape), dtype)

    def chance(self, probability):
        return self.rng.random() < probability

    def write(self, line):
        self.lines.append("    " * self.nesting + line)

    def define(self, text, shape, dtype):
        self.scope.append(new := self.variable(shape, dtype))
        self.write(f"{new.name} = {text}")
        return new.name

    def results(self, types, fuel):
        """An expression of each type. They share `fuel` rules."""
        outer, names, shares = self.fuel, {}, self.rng.choices(range(len(types)), k=fuel)
        for i in self.rng.sample(range(len(types)), len(types)):
            self.fuel = shares.count(i)
            names[i] = self.get(*types[i], reuse=0)
        self.fuel = outer
        return [names[i] for i in range(len(types))]

    def get(self, shape, dtype, reuse=0.45):
        """An expression of this type: an old variable, or a new one while there is fuel."""
        alike = [x.name for x in self.scope if x[1:] == (shape, dtype)]
        if self.fuel > 0 and self.depth < 6 and not (alike and self.chance(reuse)):
            self.fuel, self.depth = self.fuel - 1, self.depth + 1
            name = self.define(self.expression(shape, dtype), shape, dtype)
            self.depth -= 1
        elif alike and self.chance(0.85):
            name = self.pick([x for x in alike if x not in self.read] or alike)
        else:
            name = self.define(self.adapted(shape, dtype), shape, dtype)
        self.read.add(name)
        return name

    def adapted(self, shape, dtype):
        """Another variable in this type, or a constant."""
        others = [x for x in self.scope if x.dtype != "key"]
        if dtype == "key":
            return f"jax.random.key({self.get((), 'int32')})"
        if not others or self.chance(0.15):
            return self.constant(shape, dtype)
        x = self.pick([x for x in others if x.shape == shape and self.chance(0.8)] or others)
        self.read.add(x.name)
        if x.shape == shape:
            text = x.name
        elif not shape:
            text = f"{x.name}[{', '.join(str(self.rng.randrange(n)) for n in x.shape)}]"
        elif not x.shape:
            text = f"jnp.full({shape}, {x.name})"
        else:
            text = f"jnp.resize({x.name}, {shape})"
        if dtype == "bool" != x.dtype:
            return f"{text} > {self.pick([0, 1, 5])}"
        return cast(text, x.dtype, dtype)

    def constant(self, shape, dtype):
        if self.chance(0.4):
            return f"jnp.full({shape}, {self.pick([0, 0, 1, 1, 2, 7])}, '{dtype}')"
        return f"jnp.asarray(values({self.rng.randrange(99)}, '{dtype}', {shape}))"

    def flag(self):
        return self.get((), "bool", reuse=0.6)

    def index(self, length, shape=()):
        """Some are out of range by a little, and some by all that the dtype allows."""
        if not shape and self.chance(0.15):
            return f"jnp.int32({self.rng.randint(-1, length)})"
        i = self.get(shape, self.pick(["int32"] * 5 + ["uint8", "uint32"]), reuse=0.7)
        near = f"({i}.astype('int32') % {length + 4} - 2)"
        return self.pick([i, near, near, f"({i} % {length})"])

    @contextlib.contextmanager
    def block(self, types):
        """Write an inner function. It gives its name, and sees some of the outer variables."""
        self.count += 1
        name, outer, own = f"f{self.count}", self.scope, [self.variable(*x) for x in types]
        self.write(f"def {name}({_names(own)}):")
        self.scope, self.nesting = [x for x in outer if self.chance(0.3)] + own, self.nesting + 1
        yield name
        self.scope, self.nesting = outer, self.nesting - 1

    def body(self, given, wanted, fuel=3):
        with self.block(given) as name:
            fuel = self.rng.randint(0, fuel) if self.nesting < 4 else 0
            self.write(f"return {', '.join(self.results(wanted, fuel))},")
        self.fuel -= 1
        return name

    def condition(self, given):
        """A function that says whether a loop goes on."""
        if self.chance(0.6):
            return "lambda *_: True"
        return f"lambda *xs: {self.body(given, [((), 'bool')])}(*xs)[0]"

    def operand(self, shape, dtype="float32"):
        """An array of small whole numbers, of any shape, that costs no fuel."""
        seed = self.rng.randrange(99)
        if self.chance(0.1):
            return f"jnp.asarray(noise({seed}, '{dtype}', {shape}))"
        return f"mixed({self.get(*self.any_type(), reuse=0.9)}, {seed}, '{dtype}', {shape})"

    def unpack(self, call, types, wanted=0):
        """Name the results of a call, and give one of them."""
        results = [self.variable(*like) for like in types]
        self.write(f"{_names(results)}= {call}")
        self.scope += [x for i, x in enumerate(results) if i != wanted]
        return results[wanted].name
