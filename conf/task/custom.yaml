# Your own rows: task=custom task.train=tickets.csv. What is null or auto here is inferred, and printed.
name: custom
kind: auto
text: null
label: null
metric: auto
standardize: true
epochs: 6
