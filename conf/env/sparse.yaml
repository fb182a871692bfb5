defaults:
  - random
  - _self_

successors: 3
