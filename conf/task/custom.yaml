# This task reads your own data: task=custom task.train=tickets.csv. Keys left null or auto are inferred and printed.
name: custom
kind: auto
text: null
label: null
metric: auto
standardize: true
epochs: auto
