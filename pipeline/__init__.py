"""The command line, recipes, stage graph and cache."""

from capsteer.common.moved import keep_old_paths
from capsteer.common.threads import limit_gnu_spinning

keep_old_paths()
limit_gnu_spinning()  # here, because every command passes this point before it loads PyTorch
