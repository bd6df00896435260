"""Ways to deal a dataset to clients. Each returns one index array per client."""

from oneshot_fl.partition.by_chance import iid
from oneshot_fl.partition.by_dirichlet import dirichlet
from oneshot_fl.partition.by_owner import natural
from oneshot_fl.partition.by_quantity import quantity
from oneshot_fl.partition.by_shards import shards
from oneshot_fl.partition.holdout import hold_out

__all__ = ["dirichlet", "hold_out", "iid", "natural", "quantity", "shards"]
