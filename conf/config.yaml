# These are the keys that all jobs share, with their defaults. A file in a group overrides only what it needs to.
defaults:
  - _self_
  - task: demo
  - peft_method: lora
  - model: roberta-base
  - optimizer: adamw
  - hardware: auto
  - experiment: null
  - override hydra/help: pet
  - override hydra/sweeper: pet
  - override hydra/launcher: pet

seed: 0  # The seed decides the head's initial weights, the order of rows and dropout. It never changes the splits.
budget: null  # The method is sized to this many trainable parameters: a count, or a share of the backbone's, such as 0.5%.
init_from: null  # Training starts from the weights of this earlier run, or of this peft adapter folder.
init_head: auto  # Under init_from, keep reuses the earlier head and fresh makes a new one; auto keeps it for the same task.
method_lrs: {}  # These learning rates replace the methods' defaults, as in {sam: 1.0e-4}, unless optimizer.lr is set.
tune: null  # A sweep tunes each method's learning rate, starting from this many candidates, a factor of 3 apart.
max_seeds: null  # A sweep adds seeds, up to this many in all, for the methods that validation can't tell apart.
time_limit: null  # A sweep ends within this time, such as 30m or 1h30m, and reports the seeds that are complete.
jobs: 1  # A sweep runs this many jobs at a time, each on its own GPUs or its share of the cores.
jobs_per_gpu: 1  # This many of a sweep's jobs may share one GPU.
baseline: null  # A sweep's report compares each method with this one; null compares all pairs.
margin: 1.0  # A sweep's report calls two methods equivalent if they are shown to differ by at most this many points.
study: default  # Runs are grouped under this name, as a subfolder of output_dir and as a wandb group.
output_dir: multirun  # Runs and reports are saved under this folder.
dry_run: false  # If true, pet prints the plan (rows, token lengths and parameter counts) and trains nothing.
force: false  # If true, a run that has already finished is trained again.
write_submission: false  # If true, the run also predicts the unlabelled official test set, in the benchmark's format.
tracker: null  # Runs are also logged to tensorboard or mlflow, beside wandb.

task:
  name: ???  # This name appears in the run's name, and is the task's subfolder of data.dir.
  about: null  # This line describes the task.
  # Words are marked by token_classification and question_answering. The generative kinds are seq2seq, causal, autoencoder and facts.
  kind: classification  # The kind is classification, multilabel, regression, multiple_choice, aspect, spans or auto (inferred)
  _target_: null  # This import path names a Task class of your own, which replaces task.kind.
  options: {}  # These options go to the class in task._target_, as in task.options.margin=2.
  train: null  # The training data is a file, [two,parallel] files, a folder or a hub name; null reads data.dir or task.source.hub.
  validation: null  # This is the validation data that goes with task.train; null splits it off the training data.
  test: null  # This is the test data that goes with task.train; null splits it off the training data.
  text: text  # This column holds the input text, or [several,columns] are joined; null infers the column.
  text_pair: null  # This column holds the second text of a pair, or the aspect, if rows have one.
  label: label  # This column holds the label; multilabel also takes [one,column,per,class] of 0 and 1. Null infers the column.
  labels: null  # These are the names of the classes, in order; null takes those found in task.train.
  spellings: {}  # This maps other spellings of a class in the data to its name, as in {pos: positive}.
  group: null  # Rows with the same value in this column stay in the same split.
  time: null  # Rows are split by this column of dates: the latest become the test set, and those before them validation.
  split_by: content  # With content, a row keeps its split as your file changes; position splits by order, as for benchmarks.
  choices: null  # In multiple choice, the choices are in [one,column,each], or in one column that holds a list.
  connectives: {}  # In multiple choice, these words replace the values of task.text_pair, as in {cause: because}.
  spans: []  # Under task.kind=spans, these columns locate each marked span, as in wic.yaml and wsc.yaml.
  separator: null  # In a multilabel task, this string separates the labels within a cell; null infers it.
  standardize: false  # If true, a regression head trains on labels scaled to mean 0 and standard deviation 1.
  prompt: null  # In seq2seq and causal tasks, this template wraps each {text}; null uses T5's task prefix, or no template.
  chat: auto  # If true, a causal task uses the model's chat template; auto does for chats, and for prompts if the model has one.
  # A decoder answers a multiple choice by writing its letter under choice, or without generating under likelihood.
  answer: null  # The final answer of a generated text is its last number, its choice, or this regular expression's last match
  retain: null  # A generative run records the rise in its loss on this file of general text or chats.
  teacher_forcing: 1.0  # In training, model=lstm gets this share of the true target tokens, and its own choices for the rest.
  label_smoothing: 0.0  # In generative tasks, the training loss spreads this share of each label over the vocabulary.
  beams: 1  # Generation uses beam search with this many beams; 1 is greedy decoding.
  length_penalty: 1.0  # Beam search divides a beam's log-probability by its length to this power.
  max_new_tokens: null  # Generation stops after this many tokens; null uses data.max_length.
  bottleneck: true  # If true, an autoencoder's decoder sees one vector; if false, it sees every hidden state of the encoder.
  noise: 0.0  # Training an autoencoder masks this share of the input's tokens.
  added_tokens: []  # The task adds these tokens to the vocabulary, ahead of those in model.added_tokens.
  encoding: null  # Text files are read in this encoding, such as cp1250; null infers it.
  delimiter: null  # This character separates the fields of CSV files; null infers it.
  decimal: null  # The decimal mark in numbers such as 1,234 is point or comma; null infers it.
  sheet: null  # This sheet of an xlsx file is read; null takes the only one with rows.
  tasks: []  # A multi-task run trains on these tasks; task=[rte,mrpc] sets them.
  mixing: proportional  # A multi-task run shares its steps among the tasks: proportional (to size), uniform or temperature.
  temperature: null  # Under task.mixing=temperature, a task is sampled by its size to the power 1 / temperature; null is 2.
  weights: null  # A multi-task run selects its checkpoint by the tasks' mean score under these weights; null weights them equally.
  metric: accuracy  # This is the main metric, which selects the best checkpoint; auto takes the default for task.kind.
  metrics: []  # These metrics are reported besides the main one.
  epochs: 3  # The task trains for this many epochs, unless train.epochs or train.max_steps is set; auto is 6 to 24.
  variants: []  # These further evaluation sets are scored too, each as test_<variant>.
  source:
    hub: null  # This is the data set's name on the Hugging Face hub.
    subset: null  # This is the configuration of the hub data set, such as en.
    diagnostic: null  # This configuration of the hub data set holds the benchmark's diagnostic set.
    homepage: null  # The original data can be downloaded from this address.
    folder: null  # This is the task's folder in the original download.
    header: null  # These are the column names for files that have no header line.
    generated: false  # If true, the rows are made from pet's demo templates.
  submission:
    files: {}  # This maps each unlabelled split to the name of its submission file.
    labels: numbers  # A submission gives classes as names, lower_case names or numbers.
    range: null  # A submission's regression scores are clipped to this interval.

model:
  name: ???  # The pretrained model is this name on the Hugging Face hub, or this folder.
  revision: null  # The model is pinned to this branch, tag or commit on the hub; null takes the cached copy, or else the latest.
  trust_remote_code: false  # If true, the Python files that come with the model may run.
  dtype: auto  # Frozen layers are stored as fp32, bf16 or fp16; auto follows hardware.precision.
  quantize: null  # Frozen linear layers are quantized to 4bit or 8bit with bitsandbytes; null does not quantize.
  added_tokens: []  # These tokens, such as [<sep>], join the vocabulary and are never split; every method trains their embeddings.
  config: {}  # These entries override the model's config.json, as in model.config.d_model=256.
  pretrained: true  # If false, the model is built from its config with random weights, to train from scratch.
  uniform_init: null  # From scratch, every matrix starts uniform between minus and plus this bound; null keeps the model's init.
  bpe: null  # From scratch, a byte-level BPE tokenizer with this vocabulary size is trained on the training text.
  dropout: null  # This probability replaces every dropout in the backbone and the head; null keeps the model's own.
  # A probe is a linear model fitted to the frozen embeddings. Null keeps the model's own initialization.
  head_init: auto  # The head starts as a probe, or by xavier, kaiming, orthogonal or normal; auto is probe where there is one.
  pooling: auto  # The head reads the first, mean or last hidden state; auto follows the checkpoint, and null the architecture.

optimizer:
  name: ???  # The choice of optimizer, as in optimizer=sgd, sets this name.
  lr: null  # This is the peak learning rate; null takes the method's default, scaled by 768 / the model's hidden size.
  head_lr: null  # This is the head's learning rate; null is one value for all parameter-efficient methods, else optimizer.lr.
  weight_decay: 0.01  # This weight decay applies to all trainable parameters except biases and norms.

hardware:
  device: ???  # The choice of hardware, as in hardware=gpu, sets this kind of device.
  strategy: auto  # Each process holds the whole model (ddp), a shard of it (fsdp) or a stage (pipeline); auto is ddp.
  processes: null  # A job has this many processes; null follows torchrun, or is 1 under auto, else one per GPU or 2 on a CPU.
  devices: null  # Only these GPUs are used, such as [2,3]; null allows any.
  threads: null  # Each process uses this many CPU threads; null divides the cores among the processes.
  precision: auto  # The model computes in fp32, bf16 or fp16; auto is bf16 on a GPU that has it, fp16 on others, fp32 on a CPU.
  packing: auto  # If true, batches run without padding or the job fails; false pads; auto drops padding where that is exact.
  compile: false  # If true, the model runs through torch.compile, which compiles once for all batch shapes.
  schedule: 1f1b  # The pipeline schedule is 1f1b (one forward, one backward) or gpipe (all forward, then all backward).
  virtual_stages: auto  # Each process of a pipeline holds this many stages; auto is what the plan finds fastest, or 1 with given cuts.
  partition: null  # A pipeline takes its stages from this partition.json of `pet partition`; null plans them at start-up.
  cuts: null  # To cut a pipeline by hand, name the first block of each stage but the first: [layer.4,layer.8], or decoder.
  bandwidth: 12.0  # Pipeline planning assumes this bandwidth between two stages, in GB/s.
  max_memory_mb: null  # Pipeline planning allows each process this many MB, not counting the libraries.

data:
  dir: ${oc.env:PET_DATA_DIR,null}  # Tasks are read from this folder, which has one subfolder per task; null reads the hub.
  cache_dir: null  # The token cache, which is safe to delete, is kept in this folder; null is ~/.cache/pet.
  max_length: auto  # Rows are truncated to this many tokens; auto fits nearly all rows, and every target.
  max_train_rows: null  # Training uses a fixed random sample of this many rows; null uses all.
  max_eval_rows: null  # Evaluation uses a fixed random sample of this many rows per split; null uses all.
  drop: 0.0  # This share of the training rows, chosen by the seed, is left out to measure how stable a method is.
  skip_invalid: false  # If true, invalid rows are skipped and counted; if false, the first one stops the run.
  folds: null  # Cross-validation uses this many folds, each a run of its own; null does not cross-validate.
  fold: null  # Cross-validation runs only this fold, counted from 0; null runs them all.

train:
  epochs: null  # Training lasts this many epochs; null takes task.epochs, and 0 evaluates without training.
  max_steps: null  # Training lasts this many optimizer steps, which overrides the number of epochs.
  batch_size: 16  # Each optimizer step sees this many rows, summed over all processes.
  sampler: random  # Rows are drawn in random or sequential order, or balanced, which draws every class equally often.
  micro_batch_size: null  # A forward pass takes this many rows; null is the whole batch, and auto halves it when out of memory.
  max_tokens: null  # A forward pass takes at most this many tokens, padding included; a longer row goes alone.
  duplicates: 1  # Each row appears this many times in its batch, with different dropout masks.
  activation_checkpointing: false  # If true, each block is recomputed in the backward pass, which saves memory.
  schedule: linear  # After warm-up, the learning rate schedule is linear, cosine, inverse_sqrt or constant.
  warmup: 0.06  # The learning rate warms up over this share of the steps if it is below 1, or else this many steps.
  max_grad_norm: 1.0  # The gradient is clipped to this norm; null never clips.
  max_grad_norms:  # These parts of the model can have their gradients clipped separately.
    encoder: null  # The encoder's gradient, with what a method adds to it, is clipped to this norm; null clips it with the rest.
    decoder: null  # The decoder's gradient, with what a method adds to it, is clipped to this norm; null clips it with the rest.
    embeddings: null  # The gradient of embeddings, added tokens and output layer is clipped to this norm; null clips it with the rest.
  # An entry has the epoch or step after which it applies, and any of optimizer, lr, head_lr, momentum, betas,
  # eps, weight_decay, schedule and warmup.
  regime: []  # These entries change the optimizer's settings during training, as in [{epoch: 2, optimizer: sgd, lr: 0.1}]
  log_every: 10  # The loss and the learning rate are logged at intervals of this many steps.
  eval_every: null  # The model is validated at intervals of this many steps; null validates once per epoch.
  checkpoint_seconds: 120  # A checkpoint is saved at intervals of this many seconds; null saves none by the clock.
  checkpoint_every: null  # A checkpoint is saved at intervals of this many steps, besides those of train.checkpoint_seconds.
  checkpoint_count: 2  # This many of the newest checkpoints are kept while the run lasts.
  keep_checkpoints: false  # If true, checkpoints stay in the run's folder after it finishes.
  patience: null  # Training stops early after this many validations without improvement; null never stops early.
  min_steps: 0  # Early stopping never ends training before this step.
  select: best  # The weights to test and save are chosen by the validation metric (best) or loss (loss), or are the last (last).
  eval_train: false  # If true, the run also reports metrics and predictions on the training set.

wandb:
  mode: auto  # Logging to wandb is online, offline or disabled; auto is online if you are logged in, and else offline.
  project: pet  # Runs are logged to this wandb project.
  entity: null  # Runs are logged under this wandb team or user; null is your default.
  artifacts: false  # If true, each run's trained weights are uploaded to wandb too.
