"""Train PPO on any single-agent environment, then evaluate it and record it.

python examples/ppo.py enfold::Pendulum-v1 --seeds 3 --video runs/pendulum.gif
"""

import argparse
import dataclasses
import math
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import tqdm

import enfold

REPORTS = 50  # how often a run adds a point to its curve and saves itself


def option(default, text, least=1, most=2**31 - 1):
    return dataclasses.field(default=default, metadata={"help": text, "range": (least, most)})


@dataclasses.dataclass(frozen=True)
class Config:
    steps: int = option(500_000, "environment steps for each seed", most=10**12)
    seeds: int = option(1, "how many agents to train at once")
    seed: int = option(0, "the first seed", least=0)
    num_envs: int = option(32, "instances of the environment for each seed")
    horizon: int = option(64, "steps of each instance between updates")
    epochs: int = option(4, "passes over each rollout")
    minibatches: int = option(8, "gradient steps in each pass")
    hidden: int = option(64, "units in each of the two hidden layers")
    learning_rate: float = option(2e-3, "Adam's step size, which falls linearly to 0", 0, 1)
    gamma: float = option(0.985, "the discount", 0, 1)
    gae_lambda: float = option(0.95, "the decay of the advantage estimate", 0, 1)
    clip: float = option(0.2, "how far a probability ratio may move from 1", 0, 1)
    entropy: float = option(0.003, "the weight of the entropy bonus", 0, 1)

    def __post_init__(self):
        for field in dataclasses.fields(self):
            value, (least, most) = getattr(self, field.name), field.metadata["range"]
            if not least <= value <= most:
                raise ValueError(f"{field.name} must be from {least} to {most:,}, got {value}.")
        if self.num_envs * self.horizon % self.minibatches:
            raise ValueError("minibatches must divide num_envs * horizon.")

    @property
    def updates(self):
        return math.ceil(self.steps / (self.num_envs * self.horizon))


class Categorical(NamedTuple):
    """One row of log-probabilities for each choice, whose values start at `start`."""

    log_p: jax.Array
    start: np.ndarray

    def sample(self, key):
        return self.start + jax.random.categorical(key, self.log_p)

    def mode(self):
        return self.start + self.log_p.argmax(-1)

    def log_prob(self, action):
        return (nn.one_hot(action - self.start, self.log_p.shape[-1]) * self.log_p).sum((-2, -1))

    def entropy(self):
        return -(jnp.exp(self.log_p) * self.log_p).sum((-2, -1))


class Gaussian(NamedTuple):
    mean: jax.Array
    log_std: jax.Array

    def sample(self, key):
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self):
        return self.mean

    def log_prob(self, action):
        return jax.scipy.stats.norm.logpdf(action, self.mean, jnp.exp(self.log_std)).sum(-1)

    def entropy(self):
        return (self.log_std + 0.5 * math.log(math.tau * math.e)).sum(-1)


class Mixed(NamedTuple):
    """Independent distributions, for an action that is a dict of `choices` and `reals`."""

    parts: dict

    def sample(self, key):
        keys = dict(zip(self.parts, jax.random.split(key), strict=True))
        return {name: part.sample(keys[name]) for name, part in self.parts.items()}

    def mode(self):
        return {name: part.mode() for name, part in self.parts.items()}

    def log_prob(self, action):
        return sum(part.log_prob(action[name]) for name, part in self.parts.items())

    def entropy(self):
        return sum(part.entropy() for part in self.parts.values())


class ActorCritic(nn.Module):
    """Two perceptrons, which give a distribution over `space` and a value.

    With `pixels`, both read the features of one convolutional network.
    """

    space: enfold.Space
    hidden: int
    pixels: bool = False

    @nn.compact
    def __call__(self, obs, mask=None):
        if self.pixels:
            x = obs.astype(float) / (255 if obs.dtype == np.uint8 else 1)
            for features, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
                x = nn.relu(nn.Conv(features, (size, size), stride)(x))
            obs = nn.relu(nn.Dense(256)(x.reshape(*x.shape[:-3], -1)))

        def perceptron(outputs, gain):
            x = obs
            for _ in range(2):
                x = nn.tanh(nn.Dense(self.hidden)(x))
            init = nn.initializers.normal(gain / self.hidden**0.5)
            return nn.Dense(outputs, kernel_init=init)(x)

        def distribution(space, mask):
            size = space.shape[-1]
            if isinstance(space, enfold.Continuous):
                log_std = self.param("log_std", nn.initializers.constant(-0.5), (size,))
                return Gaussian(perceptron(size, 0.01), log_std)
            width = int(space.n.max())
            logits = perceptron(size * width, 0.01).reshape(*value.shape, size, width)
            legal = np.arange(width) < space.n[..., None] if mask is None else mask
            log_p = nn.log_softmax(jnp.where(legal, logits, -1e9))
            return Categorical(log_p, space.start.astype(np.int32))

        value = perceptron(1, 1.0)[..., 0]
        if not isinstance(self.space, enfold.PyTreeSpace):
            return distribution(self.space, mask), value
        return Mixed(
            {name: distribution(self.space[name], mask) for name in self.space.tree}
        ), value


def is_image(space):
    return (
        isinstance(space, enfold.Continuous | enfold.Discrete)
        and len(space.shape) == 3
        and sorted(space.shape)[1] >= 32
    )


def flatten(env):
    """Make the observation an image or a vector of floats, and the action vectors."""
    seen = env.observation_space.unbatched
    if not is_image(seen):
        env = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(env))
    elif seen.shape[0] < seen.shape[2]:  # a stack of frames, which become the channels
        turned = seen.replace(low=channels_last(seen.low), high=channels_last(seen.high))
        env = enfold.MapObservationWrapper(env, channels_last, turned)
    parts = jax.tree.leaves(
        env.action_space.unbatched, lambda x: isinstance(x, enfold.Continuous | enfold.Discrete)
    )
    if len(set(map(type, parts))) > 1:
        return split_by_kind(enfold.ClipActionWrapper(env), parts)
    env = enfold.FlattenActionWrapper(env)
    space = env.action_space.unbatched
    if isinstance(space, enfold.Continuous):
        bounded = np.isfinite([space.low, space.high]).all()
        return enfold.RescaleActionWrapper(env, -1, 1) if bounded else enfold.ClipActionWrapper(env)
    if space.shape != (1,):
        mask = jax.eval_shape(env.init, jax.random.key(0))[1].get("action_mask")
        if mask is not None and space.mask_is_joint(mask.shape[len(env.batch_shape) :]):
            return enfold.FlattenActionWrapper(enfold.FlattenActionWrapper(env, joint=True))
    return env


def channels_last(frames):
    return frames.transpose(1, 2, 0)


def split_by_kind(env, parts):
    """Take a mixed action as one vector of `choices` and one of `reals`."""
    structure = jax.tree.structure(env.action_space.unbatched.template)
    kinds = ["reals" if isinstance(part, enfold.Continuous) else "choices" for part in parts]

    def vector(name, bound):
        return np.concatenate(
            [
                np.ravel(getattr(x, bound))
                for x, kind in zip(parts, kinds, strict=True)
                if kind == name
            ]
        )

    def join(action):
        rest, leaves = dict(action), []
        for part, kind in zip(parts, kinds, strict=True):
            own, rest[kind] = jnp.split(rest[kind], [math.prod(part.shape)])
            leaves.append(own.reshape(part.shape))
        return structure.unflatten(leaves)

    choices = enfold.Discrete.from_bounds(vector("choices", "low"), vector("choices", "high"))
    reals = enfold.Continuous(vector("reals", "low"), vector("reals", "high"))

    def rows(mask):
        own = [
            (x, m)
            for x, m, kind in zip(parts, structure.flatten_up_to(mask), kinds, strict=True)
            if kind == "choices"
        ]
        width = int(choices.n.max())
        full = [np.arange(x.n.max()) < x.n[..., None] if m is None else m for x, m in own]
        return jnp.concatenate(
            [jnp.pad(m.reshape(-1, m.shape[-1]), ((0, 0), (0, width - m.shape[-1]))) for m in full]
        )

    env = enfold.MapActionWrapper(
        env, join, enfold.PyTreeSpace({"choices": choices, "reals": reals}), mask_fn=rows
    )
    return (
        enfold.RescaleActionWrapper(env, -1, 1)
        if np.isfinite([reals.low, reals.high]).all()
        else env
    )


class Step(NamedTuple):
    obs: jax.Array
    mask: jax.Array | None
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array  # what the value of `next_obs` counts for
    done: jax.Array


class Run(NamedTuple):
    """All that one seed's training depends on."""

    params: Any
    optimizer_state: Any
    state: Any
    info: enfold.Info
    key: jax.Array


@dataclasses.dataclass(frozen=True)
class PPO:
    """The algorithm, for one seed. `task` is a flattened instance, or a batch on the host."""

    task: enfold.Environment
    config: Config = Config()

    @property
    def env(self):
        env = enfold.EpisodeStatisticsWrapper(self.task)
        if not env.batch_shape:
            env = enfold.VmapWrapper(enfold.AutoResetWrapper(env), self.config.num_envs)
        return enfold.RewardNormalizationWrapper(
            enfold.ObservationNormalizationWrapper(env), self.config.gamma
        )

    @property
    def network(self):
        return ActorCritic(
            self.task.action_space.unbatched,
            self.config.hidden,
            is_image(self.task.observation_space.unbatched),
        )

    @property
    def optimizer(self):
        c = self.config
        rate = optax.linear_schedule(c.learning_rate, 0, c.updates * c.epochs * c.minibatches)
        return optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate)))

    def act(self, params, key, info, greedy=False):
        actions, _ = self.network.apply(params, info.obs, info.get("action_mask"))
        return actions.mode() if greedy else actions.sample(key)

    def act_greedily(self, params, key, info):
        return self.act(params, key, info, greedy=True)

    def trained(self, run, greedy=True):
        """The task with the run's statistics frozen and rewards unscaled, and the policy."""
        env = enfold.freeze(enfold.ObservationNormalizationWrapper(self.task), run.state)
        return env, jax.tree_util.Partial(self.act_greedily if greedy else self.act, run.params)

    def last_returns(self, info):
        """The return of each instance's last finished episode."""
        return info.final.stats.reward

    def init(self, seed):
        env_key, network_key, key = jax.random.split(jax.random.key(seed), 3)
        state, info = self.env.init(env_key)
        params = self.network.init(network_key, info.obs)
        return Run(params, self.optimizer.init(params), state, info, key)

    def advance(self, run, updates):
        """Collect and learn, `updates` times, in one loop that compiles whole."""

        def update(_, run):
            key, collect_key, learn_key = jax.random.split(run.key, 3)
            state, info, steps = self.collect(run, collect_key)
            return Run(*self.learn(run, steps, learn_key), state, info, key)

        return jax.lax.fori_loop(0, updates, update, run)

    def collect(self, run, key):
        policy, start = jax.tree_util.Partial(self.act, run.params), (run.state, run.info)
        out = enfold.rollout(
            self.env, policy, key, self.config.horizon, keep=self.keep, start=start
        )
        return out.state, out.info, out.steps

    def keep(self, info, action, result):
        # A time limit is no termination, so the value of the last observation still counts. That
        # is `next_obs`; after an episode end, `result.obs` already belongs to the next episode.
        discount = jnp.where(result.terminated, 0.0, self.config.gamma)
        mask = info.get("action_mask")
        return Step(info.obs, mask, action, result.reward, result.next_obs, discount, result.done)

    def advantages(self, steps, value, next_value):
        """Generalised advantage estimates, which stop at either kind of episode end."""

        def back(later, now):
            advantage = now[0] + now[1] * later
            return advantage, advantage

        error = steps.reward + steps.discount * next_value - value
        decay = jnp.where(steps.done, 0.0, steps.discount * self.config.gae_lambda)
        return jax.lax.scan(back, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]

    def loss(self, params, obs, mask, action, old_log_prob, advantage, target):
        actions, value = self.network.apply(params, obs, mask)
        ratio = jnp.exp(actions.log_prob(action) - old_log_prob)
        clipped = jnp.clip(ratio, 1 - self.config.clip, 1 + self.config.clip)
        gain = jnp.minimum(ratio * advantage, clipped * advantage)
        bonus = self.config.entropy * actions.entropy()
        return jnp.mean(0.5 * (value - target) ** 2 - gain - bonus)

    def learn(self, run, steps, key):
        c = self.config
        actions, value = self.network.apply(run.params, steps.obs, steps.mask)
        advantage = self.advantages(steps, value, self.network.apply(run.params, steps.next_obs)[1])
        scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        data = (*steps[:3], actions.log_prob(steps.action), scaled, value + advantage)
        data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)

        def descend(learner, rows):
            params, optimizer_state = learner
            gradient = jax.grad(self.loss)(params, *jax.tree.map(lambda x: x[rows], data))
            change, optimizer_state = self.optimizer.update(gradient, optimizer_state)
            return (optax.apply_updates(params, change), optimizer_state), None

        rows = jnp.tile(jnp.arange(c.horizon * c.num_envs), (c.epochs, 1))
        rows = jax.random.permutation(key, rows, axis=1, independent=True)
        minibatches = rows.reshape(c.epochs * c.minibatches, -1)
        return jax.lax.scan(descend, (run.params, run.optimizer_state), minibatches)[0]


def for_each_seed(ppo, fn, seeds):
    """An environment on the host has one state, which vmap cannot copy."""
    return jax.lax.map(fn, seeds) if ppo.task.batch_shape else jax.vmap(fn)(seeds)


@jax.jit(static_argnums=0)
def init_seeds(ppo):
    return for_each_seed(
        ppo, ppo.init, ppo.config.seed + jnp.arange(ppo.config.seeds, dtype=jnp.uint32)
    )


def storable(ppo, runs):
    """A file cannot hold the state of an environment on the host, only the statistics around it."""

    def strip(state):
        return (
            state.replace(inner_state=strip(state.inner_state))
            if isinstance(state, enfold.WrappedState)
            else None
        )

    return runs._replace(state=strip(runs.state)) if ppo.task.batch_shape else runs


def restart(ppo, run):
    state, info = ppo.env.reset(run.key, run.state)
    return run._replace(state=state, info=info)


@jax.jit(static_argnums=0)
def advance_seeds(ppo, runs, updates):
    return for_each_seed(ppo, lambda run: ppo.advance(run, updates), runs)


def train(ppo, checkpoint=None):
    """Train all seeds at once, going on from `checkpoint` if that file exists.

    Returns a `Run` for each seed, and the curve: rows of a step count and each seed's return.
    """
    c, settings = ppo.config, f"{ppo.task.unwrapped!r} with {ppo.config}"
    marks = np.linspace(0, c.updates, min(REPORTS, c.updates) + 1).astype(int)
    steps = marks * c.num_envs * c.horizon
    runs = init_seeds.eval_shape(ppo)
    advance_seeds.eval_shape(ppo, runs, marks[0])  # a rollout too large for memory is refused here
    curve, done = np.full((len(marks) - 1, 1 + c.seeds), np.nan), 0
    if checkpoint and checkpoint.exists():
        runs, curve, done, saved = enfold.load(
            checkpoint, like=(storable(ppo, runs), curve, done, settings)
        )
        if saved != settings:
            raise ValueError(f"{checkpoint} is a run of {saved}. Resume it with those options.")
        if ppo.task.batch_shape:
            runs = for_each_seed(ppo, lambda run: restart(ppo, run), runs)
    else:
        runs = init_seeds(ppo)
    with tqdm(total=steps[-1], initial=steps[done], unit="step", unit_scale=True) as bar:
        for i in range(done, len(curve)):
            runs = advance_seeds(ppo, runs, marks[i + 1] - marks[i])
            last = jax.device_get(runs.info)
            pairs = zip(ppo.last_returns(last), last.final.done, strict=True)
            curve[i] = steps[i + 1], *(r[had].mean() if had.any() else np.nan for r, had in pairs)
            if checkpoint:
                enfold.save(checkpoint, (storable(ppo, runs), curve, i + 1, settings))
            bar.set_postfix_str(f"return {curve[i, 1:].mean():.4g}", refresh=False)
            bar.update(steps[i + 1] - steps[i])
    return [jax.tree.map(lambda x, i=i: x[i], runs) for i in range(c.seeds)], curve


def plot(curve, title, first_seed, path):
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"title": title, "xlabel": "steps", "ylabel": "return"})
    for seed, returns in enumerate(curve.T[1:], first_seed):
        axes.plot(curve[:, 0], returns, label=f"seed {seed}")
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(path)


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.error = lambda message: sys.exit(f"error: {message}. See --help.")
    add = parser.add_argument
    add("env_id", nargs="?", default="enfold::CartPole-v1", help="an id from `enfold list`")
    add("--out", type=Path, help="the folder for the checkpoint and the curve (runs/ID)")
    add("--resume", action="store_true", help="go on from the checkpoint in that folder")
    add("--video", type=Path, help="record the first seed to this .gif or .mp4 file")
    add("--episodes", type=int, default=100, help="how many to evaluate (%(default)s)")
    add("--sample", action="store_true", help="evaluate sampled actions, not the likeliest")
    add("--backend", default="auto", help="xla, native or auto (%(default)s)")
    for field in dataclasses.fields(Config):
        flag, text = "--" + field.name.replace("_", "-"), field.metadata["help"]
        add(flag, type=field.type, default=field.default, help=f"{text} (%(default)s)")
    args = parser.parse_args(argv)
    if args.video and args.video.suffix.lower() not in (".gif", ".mp4"):
        parser.error("--video must end in .gif or .mp4")
    return args, Config(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Config)})


def main(argv=None):
    """Train, plot, evaluate and record. Returns each seed's mean return."""
    args, config = parse(argv)
    on_host = enfold.runs_on_host(args.env_id)
    if on_host and config.seeds > 1:
        raise ValueError(f"{args.env_id} runs on the host, one seed at a time. Use --seed in turn.")
    options = {"batch_size": config.num_envs} if on_host else {}
    env = enfold.create(args.env_id, backend=args.backend, **options)
    if env.agents:
        raise ValueError(f"{env.id} has several agents. See ippo.py and self_play.py in examples/.")
    out = args.out.expanduser() if args.out else Path("runs", re.sub(r"[^\w.-]+", "-", args.env_id))
    checkpoint = out / "checkpoint.safetensors"
    if checkpoint.exists() and not args.resume:
        raise ValueError(f"{out} holds a run. Pass --resume, or another folder as --out.")
    if args.resume and not checkpoint.exists():
        raise ValueError(f"There is no {checkpoint} to resume. Check --out, or drop --resume.")
    out.mkdir(parents=True, exist_ok=True)

    ppo = PPO(flatten(env), config)
    runs, curve = train(ppo, checkpoint)
    plot(curve, args.env_id, config.seed, out / "curve.png")
    print(f"Wrote {checkpoint} and {out / 'curve.png'}")

    scores, key = [], jax.random.key(2**31 - 1)
    for seed, run in enumerate(runs, config.seed):
        returns = np.asarray(
            enfold.evaluate(*ppo.trained(run, not args.sample), key, args.episodes).returns
        )
        scores.append(returns.mean())
        print(
            f"seed {seed}: return {scores[-1]:.4g} (sd {returns.std():.3g}) over {args.episodes} "
            "episodes"
        )
    if args.video:
        enfold.record(*ppo.trained(runs[0], not args.sample), key, args.video)
        print(f"Wrote {args.video}")
    return scores


if __name__ == "__main__":
    try:
        main()
    except (ValueError, ImportError, OSError, MemoryError, NotImplementedError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. To go on, repeat the command with --resume.")
