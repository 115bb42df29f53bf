# Several tasks share one backbone and one method's parameters. task=[rte,mrpc] is short for task=multi task.tasks=[rte,mrpc].
name: multi
kind: multi
text: null
label: null
metric: mean
epochs: 6
