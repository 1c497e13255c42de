# Liu, Lai, Wong and Chao 2020, on WMT'17 Zh-En.
recipe: liu2020-en-de
data:
  train: {dataset: wmt/wmt17, config: zh-en, split: train}
  valid: {dataset: wmt/wmt17, config: zh-en, split: validation}
  test: {dataset: wmt/wmt17, config: zh-en, split: test}
  source_lang: zh
  target_lang: en
train: {max_steps: 150000}
decode: {beam: 12, length_penalty: 1.0}
