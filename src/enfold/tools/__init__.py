"""Rollouts, evaluation, videos, checkpoints and `check_env`."""
