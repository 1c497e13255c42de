"""What tests in several folders share.

- Training and preparing without Ray: `runs`, on the real ranks of `ranks`.
- Real processes: `commands`, Ray nodes in `clusters`, hosts in `network_namespaces`, and an S3 server in `s3`.
- Data and models: `corpus_files`, `noisy_pairs`, `model_shapes`.
- What results are checked against: `reference_model`, `exports`, `nccl_rules`, `rayjob_schema`, `tensor_memory`.
- Fakes of what a test cannot have: `fake_cuda`, `ec2_metadata`, `refusing_mlflow`, `object_store`, `windows_emulation`.
- The order of the tests, and the Ray that they share: `scheduling`.
"""
