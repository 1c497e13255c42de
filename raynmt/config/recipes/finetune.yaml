# Fine-tunes the model in train.init_from on a corpus of a few hundred pairs or more. See docs/measurements.md.
# A language model changes some of these: see training/planning/finetune.py.
lora: {rank: auto}
model: {dropout: 0.1}
curriculum: {competence: none}
balance: {by: temperature}
train:
  optimizer: adam
  learning_rate: auto
  warmup_steps: 5
  label_smoothing: 0.0
  batch_tokens: 1024
  micro_batch_tokens: 4096
  max_epochs: 4
  validate_first: true
  validate_every: 150
  patience: 3
  log_every: 10
  checkpoint_every: null
decode: {valid_beam: 1}
