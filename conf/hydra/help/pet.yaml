app_name: pet
template: |
  pet: fair, fast experiments in parameter-efficient fine-tuning.

  Usage: pet [FLAGS] [KEY=VALUE ...]          train
         pet -m [KEY=A,B ...]                 train every combination, and compare them
         pet report DIR                       compare the runs under a folder
         pet dashboard DIR                    save wandb workspaces for the runs under a folder
         pet status [DIR] [KEY=VALUE ...]     list runs, with their state, date, size and settings
         pet clean [DIR] [--yes]              list failed runs, losing trials' weights and caches; --yes deletes
         pet resume RUN [KEY=VALUE ...]       resume an unfinished run
         pet fetch [KEY=A,B ...]              download a sweep's models and data, for nodes with no network
         pet partition [KEY=VALUE ...]        profile a model, and plan its stages for hardware=pipeline
         pet methods [KEY=VALUE ...]          list the methods, with their sizes on a model
         pet predict RUN [FILE]               predict labels or generate text for new rows
         pet chat RUN                         talk to a run that generates text
         pet evaluate RUN [FILE]              print the metrics, for the test split or a file
         pet embed RUN FILE -o F.npy          save an embedding per row; --decode turns embeddings into text
         pet export RUN DIR [--merge|--onnx]  save a peft adapter, a plain transformers model or an ONNX graph
         pet completion bash|zsh              print the code that sets up completion in a shell

  Examples:
    pet experiment=demo                                 a small study that needs no data
    pet task=custom task.train=tickets.csv              your own data; columns and kind are inferred
    pet task=rte peft=lora peft.r=16                    LoRA on RTE with roberta-base
    pet task=mrpc model=minilm peft=bitfit seed=1       a small model, for a CPU
    pet task=mrpc model=minilm peft=sam budget=0.5%     any method, at a given size
    pet task=cola model=org/name dry_run=true           any model; show the plan only
    pet task=multi30k model=t5-small                    translation, scored by BLEU
    pet task=custom task.train=chats.jsonl model=smollm2 model.quantize=4bit
                                                        QLoRA on your own chats
    pet task=stsb data.dir=glue_data train.epochs=2     data from a folder
    pet experiment=choose task=mrpc time_limit=1h       which method should I take?
    pet -m task=mrpc model=minilm peft=lora,sam budget=0.5% seed=0,1,2 tune=3
                                                        which of these is better?
    pet -m task=cb peft=lora,bitfit data.folds=5        compare methods by cross-validation
    pet task=[rte,mrpc]                                 multi-task training, with a head for each task
    pet -m peft=lora,sam seed=0,1,2 jobs=4              four jobs at a time, each on its own GPU or cores
    pet task=rte hardware=ddp hardware.processes=4      one job on four devices

  Choices (peft= is short for peft_method=):

  $APP_CONFIG_GROUPS
  Flags:
    -m, --multirun      run every combination of the comma-separated values
    --config-dir DIR    add your own tasks, models, methods and experiments
    --cfg job           print the config and stop
    --hydra-help        list Hydra's other flags

  Keys, with the values that this command would use:

  $CONFIG
