"""enfold environments as Gymnasium's, and two wrappers for any Gymnasium environment.

Importing this registers the built-in environments, such as `enfold/CartPole-v1`.
"""

from enfold.bridges.gymnasium._conversion import JaxToNumpy
from enfold.bridges.gymnasium._env import to_env
from enfold.bridges.gymnasium._registration import register
from enfold.bridges.gymnasium._rescale import RescaleAction
from enfold.bridges.gymnasium._vector import to_vector_env

__all__ = ["JaxToNumpy", "RescaleAction", "register", "to_env", "to_vector_env"]
