# Hold the lower tank at a wanted level, with a pump that fills only the upper one.
step: 5
horizon: 120

act:
  - {variable: pump, min: 0, max: 1}

observe:
  - {variable: [upper, lower, wanted], from: 0.4, scale: 4}
  - {variable: lower, from: wanted, scale: 10}

option:
  levels: [0.15, 0.65]

set_point:
  wanted: {value: $levels, every: 60}

reset:
  upper: [0.1, 0.7]
  lower: [0.1, 0.7]
  valve: [0.9, 1]

reward:
  - {variable: lower, target: wanted, shape: abs, weight: -2}
