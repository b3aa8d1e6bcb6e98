# Hold the lower tank at a wanted level, with a pump that fills only the upper one.
step: 5
horizon: 120

act:
  - {variable: pump, min: 0, max: 1}

observe:
  - {action: last}
  - {variable: [upper, lower, wanted], from: 0.4, scale: 4}
  - {variable: lower, from: wanted, scale: 10}

set_point:
  wanted: {file: shift.csv}
  demand: {file: shift.csv, between: linear}

reset:
  time: [0, 13800]
  upper: [0.1, 0.7]
  lower: [0.1, 0.7]
  valve: [0.9, 1]

reward:
  - {name: level, variable: lower, target: wanted, shape: abs, weight: -2}
  - {name: smooth, action_rate: square, weight: -0.2}
