# @package peft
_target_: pet.methods.adalora.AdaLoRA
name: adalora
default_lr: 1.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
r: null  # This is the mean rank after pruning; null derives it from budget, or else uses peft.default_r.
default_r: 8  # This rank is used when neither peft.r nor budget is set.
start_ratio: 1.5  # Every layer starts with a rank of this many times peft.r.
alpha: null  # Updates are scaled by alpha / the starting rank; null is twice peft.r.
dropout: 0.0  # This dropout probability applies to the input of each low-rank update.
prune_from: 0.1  # Rank pruning starts after this share of the steps.
prune_until: 0.6  # The ranks are final after this share of the steps.
prune_every: 10  # Ranks are pruned at intervals of this many steps.
orthogonality: 0.1  # This weights the penalty that keeps the low-rank factors orthogonal.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
