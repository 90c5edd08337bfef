# The same problems, written right to left.
base: router_lookup.yaml
output: runs/router_lookup_backward

data:
  train: {direction: backward}
  eval:
    depth_6_8: {direction: backward}
    depth_9_10: {direction: backward}
