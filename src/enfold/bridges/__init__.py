"""Other libraries' interfaces: `gymnasium`, `pettingzoo` and `sb3`. Each is an extra."""
