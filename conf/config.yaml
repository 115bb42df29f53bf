# Every key that all jobs share, with its default. A file in a group changes only what it needs to.
defaults:
  - _self_
  - task: demo
  - model: roberta-base
  - peft_method: lora
  - optimizer: adamw
  - hardware: auto
  - experiment: null
  - override hydra/help: pet
  - override hydra/sweeper: pet
  - override hydra/launcher: pet

seed: 0  # decides the head, the order of rows and dropout; never the splits
budget: null  # sizes the method: a share of the backbone's parameters, such as 0.5%, or a count
init_from: null  # start from the weights of an earlier run, or from a peft adapter folder
init_head: auto  # with init_from: keep the earlier head, or start fresh; auto keeps it for the same task
method_lrs: {}  # without optimizer.lr: rates for single methods in place of their own, as in {sam: 1.0e-4}
tune: null  # in a sweep: how many learning rates, a factor of 3 apart, each method's search starts with
max_seeds: null  # in a sweep: add seeds, up to this many in all, to the methods that validation can't tell apart
time_limit: null  # in a sweep: end within this time, such as 30m or 1h30m, and report the complete rounds
jobs: 1  # in a sweep: how many jobs run side by side, each on its own GPUs or its share of the cores
jobs_per_gpu: 1  # how many of those may share a GPU
baseline: null  # in a sweep's report: compare each method with this one, and not all pairs
margin: 1.0  # in a sweep's report: methods shown to differ by no more points than this are equivalent
study: default  # the subfolder of output_dir, and the wandb group
output_dir: multirun  # where runs land
dry_run: false  # show rows, token lengths and parameters, and train nothing
force: false  # repeat a finished run
write_submission: false  # also predict the unlabelled official test set, in the benchmark's format

task:
  name: ???  # names the run, and the task's subfolder of data.dir
  about: null  # one line that says what the task is
  # The kinds that write text are seq2seq, causal, autoencoder and facts.
  kind: classification  # or multilabel, regression, multiple_choice, aspect, spans; auto tells from the rows
  _target_: null  # a Task class of your own, in place of kind
  options: {}  # the keys of that class, as in task.options.margin=2
  train: null  # your own rows: a file, [two,parallel] ones, a folder or a hub name; null reads data.dir or source.hub
  validation: null  # with train, the validation rows; null cuts them from train
  test: null  # with train, the test rows; null cuts them from train
  text: text  # the column with the text, or [several,columns] to join; null infers it
  text_pair: null  # the column with the second text or the aspect, if rows have one
  label: label  # the column with the label, or for multilabel [a,column,each] of 0 and 1; null infers it
  labels: null  # the names of the classes, in order; null takes those in task.train
  spellings: {}  # what a source may write for a class, as in {pos: positive}
  group: null  # rows that agree in this column stay in one split
  time: null  # a column of dates: the latest rows become the test set, and those before them validation
  split_by: content  # your own rows stay in their split as the file changes; position cuts as for a benchmark
  choices: null  # multiple_choice: [a,column,each], or one column that holds a list
  connectives: {}  # multiple_choice: the words that stand for values of text_pair
  spans: []  # spans: the columns that say where each is, as in wic.yaml and wsc.yaml
  separator: null  # multilabel: what stands between the labels in a cell; null infers it
  standardize: false  # regression: the head learns the labels less their mean, over their spread
  prompt: null  # seq2seq, causal: the words around each {text}; null is T5's task prefix, or none
  chat: auto  # causal: go through the model's chat template; auto does for chats, and for prompts if there is one
  label_smoothing: 0.0  # kinds that write: the share of each token's label that training spreads over all tokens
  beams: 1  # kinds that write: the width of beam search; 1 is greedy
  length_penalty: 1.0  # a beam's score is its log-probability over its length to this power
  max_new_tokens: null  # kinds that write: where a prediction is cut off; null is data.max_length
  bottleneck: true  # autoencoder, facts: the decoder sees one vector; false shows it every state of the encoder
  noise: 0.0  # autoencoder, facts: the share of the input's tokens that training hides
  added_tokens: []  # the task's own, which come before those of model.added_tokens
  encoding: null  # of text files, such as cp1250; null infers it
  delimiter: null  # of CSV files; null infers it
  decimal: null  # point or comma, for numbers such as 1,234; null infers it
  sheet: null  # of xlsx files; null is the only one with rows
  tasks: []  # those of a multi-task run, which task=[rte,mrpc] sets
  mixing: proportional  # how often each of them has a step: proportional to its size, uniform, or temperature
  temperature: null  # under mixing=temperature, a task's share goes as its size to the power 1 / this; null is 2
  weights: null  # of each of them in the mean that chooses the checkpoint; null is equal
  metric: accuracy  # the main metric, which chooses the checkpoint; auto is the kind's own
  metrics: []  # further metrics to report
  epochs: 3  # the default length of training
  variants: []  # further evaluation sets, each reported as test_<variant>
  source:
    hub: null  # the data set on the Hugging Face hub
    subset: null  # its subset
    diagnostic: null  # the subset with the diagnostic rows
    homepage: null  # where the original download is
    folder: null  # the task's folder in the original download
    header: null  # the columns of files that have no header line
    generated: false  # the rows come from pet's demo templates
  submission:
    files: {}  # the submission file of each unlabelled split
    labels: numbers  # how classes are submitted: as names, lower_case names or numbers
    range: null  # scores are clipped to this interval

model:
  name: ???  # a model on the Hugging Face hub, or a folder
  revision: null  # a branch, tag or commit on the hub; null is the copy in the cache, or else the latest
  trust_remote_code: false  # run the Python files that come with the model
  dtype: auto  # the type that frozen layers are held in: fp32, bf16 or fp16; auto is hardware.precision
  quantize: null  # 4bit or 8bit holds the frozen linear layers in that, through bitsandbytes
  added_tokens: []  # new tokens that are never split, such as [<sep>]; their embeddings train under any method
  config: {}  # values that replace those in the model's config.json, as in model.config.d_model=256
  pretrained: true  # false builds the architecture from its config, with random weights
  uniform_init: null  # from scratch: draw every matrix evenly from minus to plus this; null is the model's own way
  bpe: null  # from scratch: train a byte-level BPE tokenizer with this many tokens on the training text
  dropout: null  # one value for every dropout in backbone and head; null keeps the model's own
  head_init: null  # the head's new layers: xavier, kaiming, orthogonal or normal; null is the model's own way

optimizer:
  name: ???  # set by the choice of optimizer
  lr: null  # null takes the method's own rate, scaled by 768 / the model's width
  head_lr: null  # null is one rate for all parameter-efficient methods, and lr under full and head
  weight_decay: 0.01  # never applied to biases and norms

hardware:
  device: ???  # set by the choice of hardware
  strategy: auto  # each process has the whole model (ddp), a slice (fsdp) or a stage (pipeline); auto is ddp
  processes: null  # of one job; null is what torchrun started, 1 under auto, else one per GPU or 2 on a CPU
  devices: null  # the GPUs to use, such as [2,3]; null is any
  threads: null  # of each process; null shares out the cores
  precision: auto  # fp32, bf16 or fp16; auto is bf16 on a GPU that has it, fp16 on another, and fp32 on a CPU
  packing: auto  # true: no padding, or an error; false: pad; auto: no padding where it is exact
  compile: false  # run the model through torch.compile, once for all batch shapes
  schedule: 1f1b  # of a pipeline: one forward, one backward; or gpipe, all forward and then all backward
  partition: null  # the partition.json that `pet partition` wrote; null plans the stages on the spot
  cuts: null  # or by hand, the first block of each stage but the first: [layer.4,layer.8], or decoder
  bandwidth: 12.0  # between two stages, in GB/s, for planning them
  max_memory_mb: null  # the most that a stage may take, besides the libraries

data:
  dir: ${oc.env:PET_DATA_DIR,null}  # a folder with one subfolder per task; null reads the hub
  cache_dir: null  # the token cache, safe to delete; null is ~/.cache/pet
  max_length: auto  # tokens per row, beyond which rows are truncated; auto fits nearly all rows, and every target
  max_train_rows: null  # train on a fixed random sample of this many rows
  max_eval_rows: null  # evaluate on a fixed random sample of this many rows per split
  drop: 0.0  # leave out this share of the training rows, chosen by the seed, to see how stable a method is
  skip_invalid: false  # leave out and count the rows that can't be used, in place of stopping at the first
  folds: null  # cross-validate in this many folds, each a run of its own
  fold: null  # the one to hold out, from 0; null runs them all

train:
  epochs: null  # null takes the task's own; 0 evaluates without training
  max_steps: null  # optimizer steps; overrides epochs
  batch_size: 16  # rows per optimizer step, over all processes
  sampler: random  # the order of rows: random, sequential, or balanced, which draws every class equally often
  micro_batch_size: null  # rows per forward pass; null is the whole batch; auto halves it when memory runs out
  max_tokens: null  # tokens per forward pass, with any padding; a longer row goes alone
  duplicates: 1  # how often each row is in its batch, under different dropout
  activation_checkpointing: false  # save memory by computing each block again in the backward pass
  schedule: linear  # after warm-up: linear, cosine, inverse_sqrt or constant
  warmup: 0.06  # a share of the steps if below 1, else a number of steps
  max_grad_norm: 1.0  # clip the gradient to this norm; null never clips
  max_grad_norms:  # clip a part apart, to a norm of its own; null leaves it with the rest
    encoder: null  # its layers, and what a method adds to them
    decoder: null  # the same
    embeddings: null  # the tables, the output layer and added tokens
  # An entry has the epoch or the step after which it holds, and any of optimizer, lr, head_lr, momentum, betas,
  # eps, weight_decay, schedule and warmup.
  regime: []  # changes along the way, as in [{epoch: 2, optimizer: sgd, lr: 0.1}]
  log_every: 10  # steps between lines of history
  eval_every: null  # steps between validations; null is once per epoch
  checkpoint_seconds: 120  # seconds between checkpoints; null saves none by the clock
  checkpoint_every: null  # steps between checkpoints, besides those
  checkpoint_count: 2  # how many of the newest are kept while the run lasts
  keep_checkpoints: false  # leave them in the folder of the finished run
  patience: null  # stop after this many validations without a better one; null never stops
  min_steps: 0  # never stop early before this step
  select: best  # the weights to test and keep: best by the validation metric, by its loss, or last
  eval_train: false  # also report metrics and predictions on the training set

wandb:
  mode: auto  # online, offline or disabled; auto is online if logged in, else offline
  project: pet  # the wandb project
  entity: null  # the wandb team or user; null is your default
  artifacts: false  # upload each run's trained weights too
