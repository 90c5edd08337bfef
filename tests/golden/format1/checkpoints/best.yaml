step: 20
metric: top1
value: 0.9
basis: 36188cb90275c91d
